"""One alert for each incident, when several ranks or a watchdog have told of it."""

from __future__ import annotations

from collections.abc import Iterable

from burn_telemetry._model.records import Alert

# Ranks share their gradients, so a NaN on one soon shows on all.
_SAME_INCIDENT = 60.0
_COMPARED = 50


def is_repeat(alert: Alert, earlier: Alert) -> bool:
    """Whether `earlier` tells of the same incident, from as early a step."""
    if alert.kind != earlier.kind:
        return False
    near = abs(alert.time - earlier.time) < _SAME_INCIDENT
    if alert.rank == earlier.rank:
        twice_seen = alert.kind in ("stall", "died") and alert.step == earlier.step and near
        return twice_seen or (alert.time, alert.name) == (earlier.time, earlier.name)
    same = alert.kind == "non_finite" or alert.text == earlier.text
    return same and near and (earlier.step or 0) <= (alert.step or 0)


def distinct(alerts: Iterable[Alert]) -> list[Alert]:
    """Without repeats, oldest first."""
    kept: list[Alert] = []
    for alert in sorted(alerts, key=lambda a: (a.step or 0, a.time, -len(a.text))):
        if not any(is_repeat(alert, earlier) for earlier in kept[-_COMPARED:]):
            kept.append(alert)
    return sorted(kept, key=lambda alert: alert.time)
