"""Whether a run has got as far as `run.expect` said that it would."""

from __future__ import annotations

import contextlib
import statistics
from collections import Counter

from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.tally import sources_of


def reaches_steps(planned: int, step: int, stride: int) -> bool:
    """`step` is the last that was logged, by a run that logs every `stride` steps."""
    # A run that logs 990 and would next log 1,000 has done 1,000 steps, or all but a hundredth.
    slack = stride if stride <= planned / 100 else 1
    # Steps far beyond the plan count something else, such as samples, and are no evidence.
    return planned - slack <= step <= planned + max(1, planned // 20)


def reaches_epochs(planned: int, epoch: int, folder: RunFolder, rank: int) -> bool:
    """`epoch` is the present one. Only the points can show whether it is complete."""
    if not planned - 1 <= epoch <= planned + 1:
        return False
    counts = _points_by_epoch(folder, rank)
    last = planned - 1 if 0 in counts or not counts else planned  # some count from 1
    if epoch != last:
        return epoch == last + 1  # `end_epoch` has ended the last one
    earlier = [count for number, count in counts.items() if number < last]
    return bool(earlier) and counts.get(last, 0) >= statistics.median_low(earlier)


def _points_by_epoch(folder: RunFolder, rank: int) -> dict[int, int]:
    """Those of the curve that is logged most often."""
    with contextlib.suppress(OSError):  # what cannot be read is no evidence
        sources = sources_of(folder.segments(rank))
        curves = Curves(folder, rank, sources, {a: each.size() for a, each in sources.items()})
        points = {n: s.points for n, s in curves.stats().items() if not n.startswith("system/")}
        counts: Counter[int] = Counter()
        for rows in curves.rows(max(points, key=points.__getitem__)) if points else ():
            counts.update(rows.epoch.tolist())
        return counts
    return {}
