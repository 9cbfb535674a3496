"""The records that `Destination.write` receives, for authors of destinations."""

from burn_telemetry._model.records import (
    Alias,
    Artifact,
    Definition,
    EpochEnd,
    Media,
    Params,
    Plan,
    Record,
    Resumed,
    Rewind,
    Scalars,
)

__all__ = [
    "Alias",
    "Artifact",
    "Definition",
    "EpochEnd",
    "Media",
    "Params",
    "Plan",
    "Record",
    "Resumed",
    "Rewind",
    "Scalars",
]
