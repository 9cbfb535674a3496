"""Reads runs back from a real OTLP receiver, or from any decoded requests."""

import json
import math
import re
from dataclasses import dataclass, field

import burn_telemetry as bt
from burn_telemetry.testing import Readback
from examples.digits import receiver

_COMPANIONS = re.compile(
    r"run\.(step|epoch|status|heartbeat|progress|non_finite|alert|phase\.share|counter\..*)"
)


class Receiver(receiver.Receiver):
    """Rotel on loopback: `.http_endpoint`, `.grpc_endpoint` and `.read(run_id)`."""

    def read(self, run_id, rank=0):
        return self.received(run_id, rank).readback()

    def received(self, run_id, rank=0):
        return Received.of(self.metrics(), self.logs(), run_id, rank, self.traces())


@dataclass
class Received:
    """All that arrived for one rank of one run, as it arrived and with any repeats."""

    resource: dict = field(default_factory=dict)
    #: By name in OTLP: the latest `Metric`, and all data points.
    metrics: dict = field(default_factory=dict)
    points: dict = field(default_factory=dict)
    logs: list = field(default_factory=list)
    spans: list = field(default_factory=list)

    @classmethod
    def of(cls, metrics, logs, run_id, rank=0, traces=()):
        self = cls()
        for group in (*metrics, *logs, *traces):
            resource = attributes(group.resource.attributes)
            if (resource.get("run.id"), resource.get("run.rank")) != (run_id, rank):
                continue
            self.resource = resource
            for scope in getattr(group, "scope_logs", ()):
                self.logs += scope.log_records
            for scope in getattr(group, "scope_spans", ()):
                self.spans += scope.spans
            for scope in getattr(group, "scope_metrics", ()):
                for metric in scope.metrics:
                    self.metrics[metric.name] = metric
                    data = getattr(metric, metric.WhichOneof("data"))
                    self.points.setdefault(metric.name, []).extend(data.data_points)
        return self

    def series(self, name):
        """A gauge's `(timestamp, value)` pairs."""
        return [(point.time_unix_nano, number(point)) for point in self.points.get(name, ())]

    def events(self, name):
        """The `(body, attributes)` of each log record of that kind."""
        logs = sorted(self.logs, key=_time)
        found = [(log.body.string_value, attributes(log.attributes)) for log in logs]
        return [(body, rest) for body, rest in found if rest.pop("event.name") == name]

    def statuses(self):
        """Each status that the gauge has shown, by time."""
        points = sorted(self.points.get("run.status", ()), key=_time)
        return [attributes(point.attributes)["status"] for point in points if number(point)]

    def readback(self):
        """By timestamp, which also finds the step. A point that was sent twice is in it twice."""
        held = Readback(name=self.resource.get("run.name"), status=[None, *self.statuses()][-1])
        steps = dict(self.series("run.step"))
        for name, metric in self.metrics.items():
            logged = metric.description or name
            if not metric.description and _COMPANIONS.fullmatch(name):
                continue
            for point in sorted(self.points[name], key=_time):
                step = None if logged.startswith("system/") else steps[point.time_unix_nano]
                if metric.HasField("histogram"):
                    held.values.setdefault(logged, []).append((step, _histogram(point)))
                else:
                    held.points.setdefault(logged, []).append((step, number(point)))
        for body, where in self.events("run.text"):
            held.values.setdefault(where["name"], []).append((where["step"], bt.Text(body)))
        for body, _ in self.events("run.config"):
            held.config = json.loads(body)
        return held


def attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


def number(point):
    return getattr(point, point.WhichOneof("value"))


def _time(point):
    return point.time_unix_nano


def _histogram(point):
    # An inner bound is the last number below the edge, which belongs to the next bin.
    inner = [math.nextafter(bound, math.inf) for bound in point.explicit_bounds[:-1]]
    edges = (point.min, *inner, point.max) if point.explicit_bounds else ()
    return bt.Histogram(counts=tuple(point.bucket_counts[:-1]), edges=edges, sum=point.sum)
