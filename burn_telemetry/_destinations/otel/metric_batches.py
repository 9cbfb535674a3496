"""A batch of records as metrics: its points, its histograms, and our own gauges about the run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from opentelemetry.proto.metrics.v1 import metrics_pb2

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.otel import metric_names, wire
from burn_telemetry._destinations.otel.attributes import attributes
from burn_telemetry._destinations.otel.gauges import (
    NANOSECONDS,
    GaugePoints,
    Gauges,
    PointClock,
    ScalarColumns,
    milliseconds,
)
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import length_of
from burn_telemetry._model.values import Histogram, Number
from burn_telemetry.records import (
    Alert,
    Definition,
    Media,
    Plan,
    Scalars,
    ScalarTable,
    SpanTotals,
)

_FAR_AHEAD = 600.0
_MOST_CLOCKS = 1000
# The step of system samples. They go on during a hang, when `run.step` must go quiet.
_NO_STEP = -1


class Stamped(NamedTuple):
    """A serialised `Metric` whose points all have one timestamp."""

    stamp: int
    part: str
    message: bytes


class Timeline:
    """The points of rows and the other metrics of a batch, in one order by time.

    `order` holds their numbers. The points have the lower numbers, and the `others` the rest.
    """

    def __init__(self, points: GaugePoints | None, others: Sequence[Stamped]) -> None:
        self._points, self._others = points, others
        stamps = np.array([other.stamp for other in others], np.int64)
        if points is not None:
            stamps = np.concatenate([points.stamps, stamps])
        self._first_other = len(stamps) - len(others)
        self.order = np.argsort(stamps, kind="stable")
        self.latest = int(stamps.max(initial=0))

    def encode(self, chosen: NDArray[np.intp]) -> bytes:
        """The `metrics` fields of a `ScopeMetrics`, for a stretch of `order`."""
        points, others = self._split(chosen)
        first = self._points.encode(points) if self._points and len(points) else b""
        return first + b"".join(self._others[at - self._first_other].message for at in others)

    def parts(self, chosen: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
        points, others = self._split(chosen)
        by_part = defaultdict(list)
        for at in others:
            by_part[self._others[at - self._first_other].part].append(at)
        found = {"gauges": points} if len(points) else {}
        return found | {part: np.array(numbers, np.intp) for part, numbers in by_part.items()}

    def _split(self, chosen: NDArray[np.intp]) -> tuple[NDArray[np.intp], list[int]]:
        if not self._others:
            return chosen, []
        is_point = chosen < self._first_other
        return chosen[is_point], chosen[~is_point].tolist()


class Batches:
    """Turns each batch of one run's records into metrics."""

    def __init__(self, run: RunInfo, *, delta: bool) -> None:
        self._run, self._delta = run, delta
        self._names = metric_names.Names(run.state)
        self._gauges = Gauges(self._describe, self._names.of)
        self.clock = PointClock(run.state.get("clock", {}))
        self._resending_clock = PointClock({})
        #: The latest batch's key (its first row's time and step), and the clock's state before it.
        self._latest: tuple[str, dict[str, Any]] | None = None
        self._was_refused = False
        self._shares_stamp = 0
        self._once = Once()

    def encode(
        self, records: Sequence[Any], others: Sequence[Any]
    ) -> tuple[GaugePoints | None, list[Stamped]]:
        """`others` are those of the `records` that are neither plain `Scalars` nor tables."""
        if any(isinstance(record, Definition) for record in others):
            self._gauges.forget()
        gauges = list(filter(None, map(self._gauge, others)))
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
            return None, gauges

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
            gauges.append(_run_gauge(metric_names.NON_FINITE, stamp, [({"name": series}, step)]))
        at = len(steps) - 1
        for record in reversed(kept):
            is_side = isinstance(record, Scalars) and record.side
            if not is_side and steps[at] != _NO_STEP:
                gauges += self._progress(int(stamps[at]), int(steps[at]), int(rows.epochs[at]))
                break
            at -= length_of(record)
        histograms = [self._histogram(int(stamps[at]), *each) for at, each in values.items()]
        return points, gauges + histograms

    def settle(self, *, refused: bool) -> None:
        """Notes where the clock stood, so that refused rows get the same timestamps again."""
        state = self._run.state
        self._names.store()
        if self._latest is not None:
            key, before = self._latest
            if refused and not self._was_refused and len(state.get("clocks", ())) < _MOST_CLOCKS:
                state.setdefault("clocks", {})[key] = before
            self._was_refused = refused

    def _stamp(self, rows: ScalarColumns) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        key, clock = f"{float(rows.times[0])!r} {rows.steps[0]}", self.clock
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

    def _gauge(self, record: Any) -> Stamped | None:
        if not isinstance(record, Plan | Alert | SpanTotals):
            return None
        stamp = int(milliseconds(record.time))
        if self._run.resending is None:
            stamp = max(stamp, self.clock.newest)
        match record:
            case Plan():
                self._run.state["plan"] = [record.steps, record.epochs]
            case Alert():
                about = {"kind": record.kind, "level": record.level}
                return _run_gauge(metric_names.ALERT, stamp, [(about, 1)])
            case SpanTotals() if record.seconds > 0 and record.totals:
                shares = [
                    ({"phase": name}, seconds / record.seconds)
                    for name, (_, seconds) in record.totals.items()
                ]
                # Two sets of shares must not get one timestamp by being moved up.
                self._shares_stamp = max(stamp, self._shares_stamp + 1)
                return _run_gauge(metric_names.PHASE_SHARE, self._shares_stamp, shares)
        return None

    def _progress(self, stamp: int, step: int, epoch: int) -> list[Stamped]:
        steps, epochs = self._run.state.get("plan", (None, None))
        if not steps and not epochs:
            return []
        share = (step + 1) / steps if steps else epoch / epochs
        return [_run_gauge(metric_names.PROGRESS, stamp, [({}, min(share, 1.0))])]

    def _histogram(self, stamp: int, logged: str, value: Histogram) -> Stamped:
        metric = _described(self._run, self._names.of(logged, False), logged)
        message = _histogram_message(metric, stamp, value, delta=self._delta)
        return Stamped(stamp, "histograms", message)

    def _describe(self, name: str, logged: str | None) -> bytes:
        return _described(self._run, name, logged).SerializeToString()


def _run_gauge(
    name: str, stamp: int, points: Sequence[tuple[Mapping[str, str], Number]]
) -> Stamped:
    return Stamped(stamp, "run-gauges", gauge_message(name, stamp, points))


def _is_system_sample(logged: Sequence[str]) -> bool:
    return all(name.startswith("system/") for name in logged)


def _described(run: RunInfo, name: str, logged: str | None) -> metrics_pb2.Metric:
    """A `Metric` without data, for a name in OTLP and the name that was logged."""
    metric = metrics_pb2.Metric(name=name)
    if logged is None:
        return metric
    if logged != name:
        metric.description = utf8(logged)
    if definition := run.definitions.get(logged):
        metric.unit = utf8(definition.unit or "")
        known = {key: getattr(definition, key) for key in ("goal", "stage", "format")}
        metric.metadata.extend(attributes(known))
    return metric


def gauge_message(
    name: str, stamp: int, points: Iterable[tuple[Mapping[str, str], Number]]
) -> bytes:
    """Each point is its attributes and its value."""
    metric = metrics_pb2.Metric(name=name)
    for about, value in points:
        point = metric.gauge.data_points.add(
            time_unix_nano=stamp * NANOSECONDS, attributes=attributes(about)
        )
        setattr(point, "as_int" if isinstance(value, int) else "as_double", value)
    return wire.item(metric.SerializeToString())


def _histogram_message(
    metric: metrics_pb2.Metric, stamp: int, value: Histogram, *, delta: bool
) -> bytes:
    metric.histogram.aggregation_temporality = (
        metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
        if delta
        else metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
    )
    # A start time of its own says that it does not add to the one before.
    point = metric.histogram.data_points.add(
        start_time_unix_nano=(stamp - 1) * NANOSECONDS, time_unix_nano=stamp * NANOSECONDS
    )
    if value.counts:
        # A bucket holds its upper bound, and of our bins only the last one does.
        least, *inner, greatest = value.edges
        bounds = [edge if edge == greatest == least else _just_below(edge) for edge in inner]
        buckets: dict[float, int] = {}  # bounds must rise, and edges may be equal
        for bound, count in zip([*bounds, greatest], value.counts, strict=True):
            buckets[bound] = buckets.get(bound, 0) + count
        point.explicit_bounds.extend(buckets)
        point.bucket_counts.extend([*buckets.values(), 0])
        point.count = sum(buckets.values())
        point.min, point.max = least, greatest
    # The specification leaves the sum out for negative data, as stores take it for a counter.
    if math.isfinite(value.sum) and point.min >= 0:
        point.sum = value.sum
    return wire.item(metric.SerializeToString())


def _just_below(edge: float) -> float:
    return math.nextafter(edge, -math.inf)
