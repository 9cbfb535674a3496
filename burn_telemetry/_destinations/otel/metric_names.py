"""Metric names that OpenTelemetry accepts."""

from __future__ import annotations

import hashlib
import re
from typing import Any

STEP, EPOCH, STATUS = "run.step", "run.epoch", "run.status"
HEARTBEAT, PROGRESS, PHASE_SHARE = "run.heartbeat", "run.progress", "run.phase.share"
NON_FINITE, ALERT = "run.non_finite", "run.alert"

_LONGEST = 255
# A name that looks as if it had been cleaned is cleaned too, so that two never become one.
_VALID = re.compile(
    rf"(?!.*[-_./]x[0-9a-f]{{10}}[-_./]*$)[a-zA-Z][-_./a-zA-Z0-9]{{0,{_LONGEST - 1}}}"
)
_FORBIDDEN = re.compile(r"[^-_./a-zA-Z0-9]+")
# In any spelling, as Prometheus turns all punctuation into "_".
_OURS = re.compile(
    r"run_(step|epoch|status|heartbeat|progress|phase_share|non_finite|alert|counter(_.*)?)",
    re.IGNORECASE,
)
_PUNCTUATION = re.compile(r"[-_./]+")
_MOST_REMEMBERED = 20_000


class Names:
    """Of names that differ only in punctuation, the first is kept and later ones get a digest."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._kept = {_merged(name): name for name in state.get("names", "").split()}
        self._changed = False

    def of(self, logged: str, counter: bool) -> str:
        name = counter_name(logged) if counter else metric_name(logged)
        merged = _merged(name)
        if merged not in self._kept and len(self._kept) < _MOST_REMEMBERED:
            self._kept[merged] = name
            self._changed = True
        if self._kept.get(merged, name) == name:
            return name
        return _clean(name, "counter" if counter else "metric")

    def store(self) -> None:
        if self._changed:  # as one string, since the state is copied at each delivery
            self._state["names"], self._changed = " ".join(self._kept.values()), False


def _merged(name: str) -> str:
    return _PUNCTUATION.sub("_", name).strip("_")


def metric_name(name: str) -> str:
    """`name` itself if it is valid and free; else a likeness with a digest that keeps it apart."""
    return (
        name
        if _VALID.fullmatch(name) and not _OURS.fullmatch(_merged(name))
        else _clean(name, "metric")
    )


def counter_name(counter: str) -> str:
    name = f"run.counter.{counter}"
    return name if _VALID.fullmatch(name) else _clean(name, "counter")


def _clean(name: str, kind: str) -> str:
    digest = hashlib.sha256(f"{kind} {name}".encode(errors="surrogatepass")).hexdigest()[:10]
    stem = _FORBIDDEN.sub("_", name).strip("_")
    stem = stem if stem[:1].isalpha() else f"m_{stem}"
    return f"{stem[: _LONGEST - 12].rstrip('_')}_x{digest}"
