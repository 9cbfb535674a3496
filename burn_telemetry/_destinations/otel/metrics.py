"""All metrics but the points of logged numbers: descriptions, histograms and our own gauges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from opentelemetry.proto.metrics.v1 import metrics_pb2

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.otel import wire
from burn_telemetry._destinations.otel.attributes import attributes
from burn_telemetry._destinations.otel.clock import NANOSECONDS
from burn_telemetry._model.values import Histogram, Number


def described(run: RunInfo, name: str, logged: str | None) -> metrics_pb2.Metric:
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


def gauge(name: str, stamp: int, points: Iterable[tuple[Mapping[str, str], Number]]) -> bytes:
    """Each point is its attributes and its value."""
    metric = metrics_pb2.Metric(name=name)
    for about, value in points:
        point = metric.gauge.data_points.add(
            time_unix_nano=stamp * NANOSECONDS, attributes=attributes(about)
        )
        setattr(point, "as_int" if isinstance(value, int) else "as_double", value)
    return wire.item(metric.SerializeToString())


def histogram(metric: metrics_pb2.Metric, stamp: int, value: Histogram, *, delta: bool) -> bytes:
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
