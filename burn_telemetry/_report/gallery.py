"""Choosing which of the runs' media fit the page."""

from __future__ import annotations

import heapq
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from burn_telemetry._capture.kinds import preview
from burn_telemetry._model.values import Text
from burn_telemetry._read.columns import Columns

_BUDGET = 3_000_000
_MOST_NAMES, _MOST_VALUES, _MOST_STEPS, _MOST_LINES = 100, 3000, 64, 200
# A run this many places further down gets a half, then a third, of the leader's steps.
_LEADING_RUNS = 8


class Reel:
    """One run's values of one name: a few steps of them, the most telling first."""

    def __init__(self, by_step: Mapping[int, list[Any]], resolve: Callable[[Any], Any]) -> None:
        steps = sorted(by_step)
        self.logged = len(steps)
        self.steps = [steps[at] for at in _spread(len(steps), _MOST_STEPS)]
        self.stored = {step: by_step[step][-_MOST_LINES:] for step in self.steps}
        self._resolve = resolve
        self._shown: dict[int, tuple[dict[str, Any], int]] = {}

    def shown(self, step: int) -> tuple[dict[str, Any], int]:
        """The value at `step` as the page shows it, and its size there."""
        if step not in self._shown:
            *earlier, last = self.stored[step]
            value = self._resolve(last)
            if isinstance(value, str) and earlier:  # such as the lines of Python's `logging`
                lines = [line for line in map(self._resolve, earlier) if isinstance(line, str)]
                value = Text("\n".join([*lines, value]))
            shown = {"step": step, **preview(value)}
            self._shown[step] = shown, len(json.dumps(shown))
        return self._shown[step]

    def reuse(self, earlier: Reel) -> None:
        same = [step for step in earlier._shown if self.stored.get(step) == earlier.stored[step]]
        self._shown.update({step: earlier._shown[step] for step in same})


def reels_of(columns: Columns, names: Iterable[str]) -> dict[str, Reel]:
    reels = {}
    for name in names:
        series, by_step = columns.unresolved(name), dict[int, list[Any]]()
        for step, value in zip(series.step.tolist(), series.value, strict=True):
            if not isinstance(value, int | float):
                by_step.setdefault(step, []).append(value)
        if by_step:
            reels[name] = Reel(by_step, columns.resolve)
    return reels


def gallery(runs: Mapping[str, Mapping[str, Reel]]) -> dict[str, Any]:
    """The `reels` and `reelsLeftOut` of the page, from each run's reels, the best run first."""
    every = list(dict.fromkeys(name for reels in runs.values() for name in reels))
    chosen: dict[str, dict[str, Any]] = {name: {} for name in every[:_MOST_NAMES]}
    queue = []
    for place, (run, reels) in enumerate(runs.items()):
        for name in filter(chosen.__contains__, reels):
            chosen[name][run] = {"logged": reels[name].logged, "shown": []}
            queue.append((1 + place // _LEADING_RUNS, place, name, run))
    heapq.heapify(queue)

    room = _BUDGET
    for _ in range(_MOST_VALUES):
        if not queue or room < _BUDGET // 100:
            break
        turn, place, name, run = heapq.heappop(queue)
        reel, taken = runs[run][name], chosen[name][run]["shown"]
        shown, size = reel.shown(reel.steps[len(taken)])
        if size <= room:
            room -= size
            taken.append(shown)
            if len(taken) < len(reel.steps):
                heapq.heappush(queue, (turn + 1 + place // _LEADING_RUNS, place, name, run))
    for by_run in chosen.values():
        for each in by_run.values():
            each["shown"].sort(key=lambda shown: shown["step"])
    return {
        "reels": [{"name": name, "runs": by_run} for name, by_run in chosen.items()],
        "reelsLeftOut": len(every) - len(chosen),
    }


def _spread(count: int, most: int) -> Iterator[int]:
    """Indices below `count`: the last, the first, and then ever closer ones between them."""
    yield from dict.fromkeys((count - 1, 0))
    gaps, left = deque([(0, count - 1)]), most - 2
    while gaps and left:
        low, high = gaps.popleft()
        if high - low > 1:
            yield (middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]
            left -= 1
