"""A batch of records as metrics: its points, its histograms, and what they say about the run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel import metrics, names
from burn_telemetry._destinations.otel.clock import PointClock, milliseconds
from burn_telemetry._destinations.otel.columns import ScalarColumns
from burn_telemetry._destinations.otel.gauges import GaugePoints, Gauges
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import length_of
from burn_telemetry._model.values import Histogram
from burn_telemetry.records import (
    Alert,
    Definition,
    Media,
    Plan,
    Scalars,
    ScalarTable,
    SideScalars,
    SpanTotals,
)

_FAR_AHEAD = 600.0
_MOST_CLOCKS = 1000
# The step of system samples. They go on during a hang, when `run.step` must go quiet.
_NO_STEP = -1


class Encoded(NamedTuple):
    points: GaugePoints | None
    #: Serialised `Metric` messages.
    gauges: list[bytes]
    histograms: list[bytes]


class Batches:
    def __init__(self, run: RunInfo, *, delta: bool) -> None:
        self._run, self._delta = run, delta
        self._names = names.Names(run.state)
        self._gauges = Gauges(self._describe, self._names.of)
        self._clock = PointClock(run.state.get("clock", {}))
        self._resending_clock = PointClock({})
        #: What names the latest batch, and the clock before it.
        self._latest: tuple[str, dict[str, Any]] | None = None
        self._was_refused = False
        self._once = Once()

    def encode(self, records: Sequence[Any], others: Sequence[Any]) -> Encoded:
        """`others` are those of the `records` that are neither plain `Scalars` nor tables."""
        if any(isinstance(record, Definition) for record in others):
            self._gauges.forget()
        gauges = [gauge for record in others if (gauge := self._gauge(record))]
        values: dict[int, tuple[str, Histogram]] = {}
        kept = [] if others else list(records)
        count = 0
        for record in records if others else ():
            if isinstance(record, Media) and isinstance(record.value, Histogram):
                values[count] = (record.name, record.value)
                record = Scalars(*record[:5], (record.name,), ())
            if isinstance(record, Scalars | ScalarTable):
                kept.append(record)
                count += length_of(record)
        self._latest = None
        if not kept:
            return Encoded(None, gauges, [])

        rows = ScalarColumns.of(kept)
        sampled = {shape for shape in {record.names for record in kept} if _is_system_sample(shape)}
        steps = rows.steps
        if sampled:
            steps = np.where([shape in sampled for shape in rows.names], _NO_STEP, steps)
            rows = rows._replace(steps=steps)
        stamps, first = self._stamp(rows)
        if values:  # they have a timestamp and a step like any row, but no gauge
            rows = rows._replace(
                names=[() if at in values else n for at, n in enumerate(rows.names)]
            )
        points = self._gauges.points(rows, stamps, first[steps[first] != _NO_STEP])
        for series, stamp in points.first_non_finite():
            step = max(int(steps[np.searchsorted(stamps, stamp)]), 0)
            gauges.append(metrics.gauge(names.NON_FINITE, stamp, [({"name": series}, step)]))
        at = len(steps) - 1
        for record in reversed(kept):
            if type(record) is not SideScalars and steps[at] != _NO_STEP:
                gauges += self._progress(int(stamps[at]), int(steps[at]), int(rows.epochs[at]))
                break
            at -= length_of(record)
        histograms = [self._histogram(int(stamps[at]), *each) for at, each in values.items()]
        return Encoded(points, gauges, histograms)

    def settle(self, *, refused: bool) -> None:
        """Notes where the clock stood, so that refused rows get the same timestamps again."""
        state = self._run.state
        state["clock"] = self._clock.state()
        self._names.store()
        if self._latest is not None:
            key, before = self._latest
            if refused and not self._was_refused and len(state.get("clocks", ())) < _MOST_CLOCKS:
                state.setdefault("clocks", {})[key] = before
            self._was_refused = refused

    def _stamp(self, rows: ScalarColumns) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        key, clock = f"{float(rows.times[0])!r} {rows.steps[0]}", self._clock
        if self._run.resending is not None:
            if (before := self._run.state.get("clocks", {}).get(key)) is not None:
                self._resending_clock = PointClock(before)
            clock = self._resending_clock
        self._latest = key, clock.state()
        stamped = clock.stamp(rows)
        if clock.last / 1000 - rows.times[-1] > _FAR_AHEAD:
            self._once.warn(
                "ahead",
                f"{self._run.key} stamps points more than {_FAR_AHEAD / 60:.0f} minutes ahead, as "
                "a series has room for 1,000 a second. The backend may refuse them: log less "
                "often, or set level=epoch.",
            )
        return stamped

    def _gauge(self, record: Any) -> bytes | None:
        if not isinstance(record, Plan | Alert | SpanTotals):
            return None
        stamp = int(milliseconds(record.time))
        match record:
            case Plan():
                self._run.state["plan"] = [record.steps, record.epochs]
            case Alert():
                about = {"kind": record.kind, "level": record.level}
                return metrics.gauge(names.ALERT, stamp, [(about, 1)])
            case SpanTotals() if record.seconds > 0 and record.totals:
                shares = [
                    ({"phase": name}, seconds / record.seconds)
                    for name, (_, seconds) in record.totals.items()
                ]
                return metrics.gauge(names.PHASE_SHARE, stamp, shares)
        return None

    def _progress(self, stamp: int, step: int, epoch: int) -> list[bytes]:
        steps, epochs = self._run.state.get("plan", (None, None))
        if not steps and not epochs:
            return []
        share = (step + 1) / steps if steps else epoch / epochs
        return [metrics.gauge(names.PROGRESS, stamp, [({}, min(share, 1.0))])]

    def _histogram(self, stamp: int, logged: str, value: Histogram) -> bytes:
        metric = metrics.described(self._run, self._names.of(logged, False), logged)
        return metrics.histogram(metric, stamp, value, delta=self._delta)

    def _describe(self, name: str, logged: str | None) -> bytes:
        return metrics.described(self._run, name, logged).SerializeToString()


def _is_system_sample(logged: Sequence[str]) -> bool:
    return all(name.startswith("system/") for name in logged)
