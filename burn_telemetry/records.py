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
    Rollback,
    Scalars,
    ScalarTable,
    SideScalars,
    Span,
    SpanTotals,
)
from burn_telemetry._model.values import Archetype

__all__ = [
    "Alert",
    "Alias",
    "Archetype",
    "Artifact",
    "Definition",
    "EpochEnd",
    "Media",
    "Params",
    "Plan",
    "Record",
    "Resumed",
    "Rewind",
    "Rollback",
    "ScalarTable",
    "Scalars",
    "SideScalars",
    "Span",
    "SpanTotals",
]
