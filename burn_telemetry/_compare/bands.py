"""The curves of a sweep against any clock, each the mean of a group of runs with its spread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._compare.criterion import Criterion, matching, metric_names
from burn_telemetry._compare.entry import Entry, grouped
from burn_telemetry._compare.jobs import RankedJob
from burn_telemetry._compare.keys import text_of, value_order
from burn_telemetry._compare.points import known_clock
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.ranking import Ranking, provisional_budget
from burn_telemetry._compare.statistics import t_quantile
from burn_telemetry._compare.tables import key_title
from burn_telemetry._compare.thinning import thin
from burn_telemetry._compare.wording import counted, listed
from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.errors import TelemetryError

# A mean is taken wherever any run has a point, as long as that makes no more values than this.
_MOST_VALUES = 20_000_000
_NUMBERS = ("value", "std", "n", "ci_low", "ci_high")


class Band(NamedTuple):
    """At each `x`, the mean and sample standard deviation of the `n` curves that reach it."""

    x: Array
    value: Array
    std: Array
    n: Array

    def interval(self) -> tuple[Array, Array]:
        """Student's 95% interval of the mean. Like `std`, it is NaN where there is one curve."""
        sizes, places = np.unique(self.n, return_inverse=True)
        factors = [t_quantile(n - 1) / n**0.5 if n > 1 else np.nan for n in sizes.tolist()]
        half = np.array(factors)[places] * self.std
        return self.value - half, self.value + half


class Line(NamedTuple):
    #: Its value for each key that tells the lines apart.
    values: dict[str, Any]
    band: Band
    #: How many curves it would be the mean of, if all had finished.
    planned: int


class Curves(NamedTuple):
    metric: str
    clock: str
    #: The keys that were averaged over, and those that tell the lines apart.
    over: list[str]
    keys: list[str]
    lines: list[Line]
    #: What was left out, and why.
    notes: list[str]

    def table(self) -> dict[str, Any]:
        """A row for each point of each line, with NumPy arrays for the numbers."""
        bands = [line.band for line in self.lines]
        table: dict[str, Any] = {}
        taken = (self.clock, *_NUMBERS)
        for key in self.keys:
            cells = (line.values.get(key) for line in self.lines)
            repeated = zip(cells, bands, strict=True)
            table[key_title(key, taken)] = [
                cell for cell, band in repeated for _ in range(len(band.x))
            ]
        columns = zip(*((*band, *band.interval()) for band in bands), strict=True)
        titles = (f"counters/{self.clock}" if self.clock in _NUMBERS else self.clock, *_NUMBERS)
        return table | dict(zip(titles, map(np.concatenate, columns), strict=True))


def curves_of(entries: Sequence[Entry], metric: str, x: str, over: Sequence[str]) -> Curves:
    """A line for each job, or for each group of jobs that differ only in the keys of `over`.

    A group has the jobs that its ranking counts, so that figure and table agree. A group that has
    none, as when it was stopped early, is drawn as far as its runs got.
    """
    found = matching([metric], metric_names(entries))
    if len(found) > 1:
        raise TelemetryError(f"{metric!r} matches several metrics: choose one of {listed(found)}")
    (metric,) = found
    clock = known_clock(x, {name for entry in entries for name in entry.summary.counters})
    criteria = [Criterion(metric, "min", by="last")]  # which way is better makes no difference here
    ranking = Ranking(entries, criteria, over, budget=provisional_budget(entries, criteria))
    jobs = [job for job in ranking.contenders if _drawable(job, metric)]
    groups = grouped(jobs, lambda job: text_of(ranking.shared(job)) if ranking.over else job)

    planned = {text_of(group.values): group.planned for group in ranking.groups}
    lines, names, left_out, without_clock = [], [], [], []
    for alike in track(groups, "reading curves"):
        chosen = [job for job in alike if job.counted] or alike
        left_out += [job.name for job in alike if job not in chosen]
        samples = []
        for job in chosen:
            own = [_own_curve(entry, metric, clock) for entry in _drawable(job, metric)]
            own = [curve for curve in own if len(curve.x)]
            without_clock += [] if own else [job.name]
            # Over seeds, a job with children is one sample, as it is in a ranking.
            samples += [mean_of(own)] if own and not ranking.of_children else own
        if samples:
            values = ranking.shared(alike[0])
            lines.append(Line(values, mean_of(samples), planned.get(text_of(values), len(samples))))
            names.append(alike[0].name)
    if not lines:
        raise TelemetryError(f"no run has a curve of {metric} against {clock}")

    keys = [key for key in ranking.keys if any(key in line.values for line in lines)]
    if len({text_of(line.values) for line in lines}) < len(lines):
        keys.append("run")
        for line, name in zip(lines, names, strict=True):
            line.values["run"] = name
    notes = []
    if left_out:
        runs = counted(len(left_out), "run")
        notes.append(f"Not ranked, and so in no mean: {runs} ({listed(left_out, 5)}).")
    if without_clock:
        notes.append(f"Without {clock}, and so not drawn: {listed(without_clock, 5)}.")
    lines.sort(key=lambda line: [value_order(line.values.get(key)) for key in keys])
    averaged = ranking.over or ranking.child_keys
    return Curves(metric, clock, list(averaged), keys, lines, notes)


def mean_of(curves: Sequence[Band]) -> Band:
    """Each curve counts from its first point to its last, and is a straight line between two.

    So there is no point where no run was going. A value that is not finite counts for nothing.
    """
    if len(curves) == 1:
        return curves[0]
    x = _shared_x(curves)
    # Welford's running mean and sum of squares, which need only one curve in memory at a time.
    count, mean, squares = np.zeros(len(x), np.int64), np.zeros(len(x)), np.zeros(len(x))
    with np.errstate(all="ignore"):
        for curve in curves:
            value = np.interp(x, curve.x, curve.value, np.nan, np.nan)
            usable = np.isfinite(value)
            count += usable
            gap = np.where(usable, value - mean, 0)
            mean += gap / np.maximum(count, 1)
            squares += np.where(usable, gap * (value - mean), 0)
        std = np.where(count > 1, np.sqrt(squares / (count - 1)), np.nan)
    return Band(x, np.where(count > 0, mean, np.nan), std, count)


def _shared_x(curves: Sequence[Band]) -> Array:
    x: Array = curves[0].x
    if all(np.array_equal(x, curve.x) for curve in curves[1:]):
        return x
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    if len(x) * len(curves) <= _MOST_VALUES:
        return x
    most = max(16, _MOST_VALUES // len(curves) ** 2)
    return np.unique(np.concatenate([curve.x[thin(curve.value, most)[0]] for curve in curves]))


def _own_curve(entry: Entry, metric: str, clock: str) -> Band:
    x, value = along_clock(*entry.read([metric], clock).curves[metric][1:])
    return Band(x, value, np.full(len(x), np.nan), np.isfinite(value).astype(np.int64))


def along_clock(x: Array, value: Array) -> tuple[Array, Array]:
    """One run's points in the order of `x`. Several at one x, as in an epoch, are averaged."""
    value = value.astype(float, copy=False)
    if not (known := np.isfinite(x)).all():
        x, value = x[known], value[known]
    if (x[1:] < x[:-1]).any():
        order = np.argsort(x, kind="stable")
        x, value = x[order], value[order]
    if (is_new := x[1:] != x[:-1]).all():
        return x, value
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    with np.errstate(all="ignore"):
        return x[starts], np.add.reduceat(value, starts) / np.diff(starts, append=len(x))


def on_grid(x: Array, value: Array, most: int) -> tuple[Array, Array]:
    """The curve of `along_clock` at its two ends and at up to `most` places between them.

    The places are the multiples of a power of two. So any two runs share the coarser one's places,
    and there a mean of such samples equals `mean_of` the whole curves.
    """
    first, last = float(x[0]), float(x[-1])
    gap = 2.0 ** np.ceil(np.log2(max(last / most - first / most, np.spacing(max(-first, last)))))
    inner = gap * np.arange(first // gap + 1, -(-last // gap))
    places = np.concatenate([[first], inner, [last]])
    return places, np.interp(places, x, value)


def _drawable(job: RankedJob, metric: str) -> list[Entry]:
    entries = [run.entry for run in job.counted or job.runs]
    entries = [entry for entry in entries if metric in entry.values and not entry.excluded]
    return [entry for entry in entries if not entry.child][:1] or entries
