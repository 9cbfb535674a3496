"""Averages over seeds, their 95% intervals, and whether two of them differ by more than noise."""

from __future__ import annotations

import functools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.values import Number

STATS = {"mean": "mean", "median": "median", "iqm": "interquartile mean"}
ALPHA = 0.05
#: With fewer values, not even the least and the greatest enclose the median 95% of the time.
_FEWEST_FOR_RANKS = 6


class Estimate(NamedTuple):
    """`std` is the sample standard deviation. One value has neither that nor an interval."""

    value: float
    std: float | None = None
    ci: tuple[float, float] | None = None


class Difference(NamedTuple):
    """The two-sided p-value of `test`."""

    test: str
    p: float


class _Trimmed(NamedTuple):
    """The mean of the `kept` middle values, and the sum of squares of the winsorized sample."""

    mean: float
    kept: int
    root_squares: float


def check_stat(stat: str) -> str:
    if stat not in STATS:
        raise TelemetryError(f"the statistic must be one of {', '.join(STATS)}, not {stat!r}")
    return stat


def estimate(values: Sequence[Number], stat: str = "mean") -> Estimate:
    if not values or not all(map(math.isfinite, values)):
        return Estimate(math.nan)
    ordered, count = sorted(map(float, values)), len(values)
    if count == 1:
        return Estimate(ordered[0])
    middle = _trimmed(ordered, stat)
    value = statistics.mean(ordered[(count - 1) // 2 : count // 2 + 1])
    if stat == "median" and count >= _FEWEST_FOR_RANKS:
        outside = _outside_median_interval(count)
        return Estimate(value, _std(ordered), (ordered[outside], ordered[-1 - outside]))
    # Tukey and McLaughlin's interval, which is Student's when nothing is trimmed.
    error = middle.root_squares * math.sqrt(count / (count - 1)) / middle.kept
    half = t_quantile(middle.kept - 1) * error
    ci = (middle.mean - half, middle.mean + half)
    return Estimate(value if stat == "median" else middle.mean, _std(ordered), ci)


def difference(one: Sequence[Number], other: Sequence[Number], stat: str) -> Difference | None:
    """Tests two independent samples. None if either has a single value."""
    if min(len(one), len(other)) < 2:
        return None
    if stat == "median" and min(len(one), len(other)) >= _FEWEST_FOR_RANKS:
        return Difference("Mann-Whitney test", _mann_whitney(one, other))
    a, b = (_trimmed(sorted(map(float, values)), stat) for values in (one, other))
    name = "Welch's t-test" if a.kept + b.kept == len(one) + len(other) else "Yuen's t-test"
    errors = [each.root_squares / math.sqrt(each.kept * (each.kept - 1)) for each in (a, b)]
    error = math.hypot(*errors)
    if not 0 < error < math.inf:
        return Difference(name, float(error > 0 or a.mean == b.mean))
    shares = [(each / error) ** 2 for each in errors]
    freedom = 1 / (shares[0] ** 2 / (a.kept - 1) + shares[1] ** 2 / (b.kept - 1))
    return Difference(name, _t_tails(abs(a.mean - b.mean) / error, freedom))


def _std(values: Sequence[float]) -> float:
    try:
        return statistics.stdev(values)
    except OverflowError:
        return math.inf


def _trimmed(ordered: Sequence[float], stat: str) -> _Trimmed:
    cut = len(ordered) // 4 if stat == "iqm" else 0
    kept = ordered[cut : len(ordered) - cut]
    winsorized = [*[kept[0]] * cut, *kept, *[kept[-1]] * cut]
    root_squares = _std(winsorized) * math.sqrt(len(ordered) - 1)
    return _Trimmed(statistics.mean(kept), len(kept), root_squares)


@functools.cache
def _outside_median_interval(count: int) -> int:
    """How many values the interval leaves out at each end, by the binomial distribution."""
    ways = total = 1
    outside = 0
    while True:
        ways = ways * (count - outside) // (outside + 1)
        total += ways
        if total / 2**count > ALPHA / 2:
            return outside
        outside += 1


def _mann_whitney(one: Sequence[Number], other: Sequence[Number]) -> float:
    """By the normal approximation, corrected for ties and continuity."""
    ordered, pairs, count = np.sort(other), len(one) * len(other), len(one) + len(other)
    wins = (ordered.searchsorted(one, "left") + ordered.searchsorted(one, "right")).sum() / 2
    ties = sum(size**3 - size for size in Counter([*one, *other]).values())
    variance = pairs / 12 * (count + 1 - ties / (count * (count - 1)))
    excess = abs(float(wins) - pairs / 2) - 0.5
    return math.erfc(excess / math.sqrt(2 * variance)) if excess > 0 else 1.0


@functools.cache
def _quadrature() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(96)
    return (nodes + 1) / 2, weights / 2


def _t_tails(t: float, freedom: float) -> float:
    """Student's P(|T| > t). With T = sqrt(freedom) tan(x), x has density cos(x)^(freedom-1)."""
    nodes, weights = _quadrature()
    start = math.atan(t / math.sqrt(freedom))
    # The density is below 1e-31 of its peak 12 standard deviations further out.
    width = min(math.pi / 2 - start, 12 / math.sqrt(freedom))
    area = width * float(weights @ np.cos(start + width * nodes) ** (freedom - 1))
    whole = math.exp(math.lgamma(freedom / 2) - math.lgamma((freedom + 1) / 2)) * math.sqrt(math.pi)
    return min(1.0, 2 * area / whole)


@functools.cache
def t_quantile(freedom: int) -> float:
    """The t that leaves `ALPHA` in the two tails, by bisection."""
    low, high = 1.9, 12.8
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_tails(middle, freedom) > ALPHA else (low, middle)
    return low
