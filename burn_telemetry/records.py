"""The records that `Destination.write` receives, for authors of destinations."""

from burn_telemetry._model.records import (
    Alert,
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
    Span,
    SpanTotals,
)

__all__ = [
    "Alert",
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
    "Span",
    "SpanTotals",
]
