"""Choosing which of the runs' media fit the page."""

from __future__ import annotations

import heapq
import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._capture.kinds import kind_of, preview
from burn_telemetry._model.values import Image, Text
from burn_telemetry._read.columns import Columns

_BUDGET = 3_000_000
_MOST_NAMES, _MOST_VALUES, _MOST_STEPS = 100, 3000, 64
_MOST_AT_A_STEP, _MOST_LINES = 16, 200
# After its last step, a run this many places further down gets a half, then a third, of the
# leader's steps.
_LEADING_RUNS = 8
# Pictures that were shrunk also go in at this size, as long as these bytes last.
_LARGE_SIDE, _LARGE_BUDGET = 1400, 2_000_000


class Shown(NamedTuple):
    """All values of one step as the page shows them, and their size there."""

    facts: dict[str, Any]
    size: int


class Reel:
    """One run's values of one name: a few steps of them, the most telling first."""

    def __init__(self, by_step: Mapping[int, list[Any]], resolve: Callable[[Any], Any]) -> None:
        logged = sorted(by_step)
        self.logged = np.array(logged)
        self.steps = [logged[at] for at in _spread(len(logged), _MOST_STEPS)]
        #: By step, how many values were logged, and the last of them.
        self.stored = {s: (len(by_step[s]), by_step[s][-_MOST_LINES:]) for s in self.steps}
        self._resolve = resolve
        self._shown: dict[int, Shown] = {}
        self._large: dict[int, list[str | None]] = {}

    def shown(self, step: int) -> Shown:
        if step not in self._shown:
            count, stored = self.stored[step]
            values = self._values(step)
            if all(isinstance(value, str) for value in values):  # such as the lines of `logging`
                lines = [line for line in map(self._resolve, stored) if isinstance(line, str)]
                values, left_out = [Text("\n".join(lines))], count - len(lines)
            else:
                left_out = count - len(values)
            previews = list(map(preview, values))
            text = json.dumps(previews).encode()
            facts = {"step": step, "values": previews, "leftOut": left_out}
            self._shown[step] = Shown(facts | {"digest": zlib.crc32(text)}, len(text) + 60)
        return self._shown[step]

    def large(self, step: int) -> list[str | None]:
        """For each value at `step`, a larger picture than its preview if there is one."""
        if step not in self._large:
            previews = self.shown(step).facts["values"]
            has_pictures = any("image" in each for each in previews)
            pairs = zip(self._values(step), previews, strict=True) if has_pictures else ()
            self._large[step] = [_larger(value, small.get("image")) for value, small in pairs]
        return self._large[step]

    def reuse(self, earlier: Reel) -> None:
        same = {step for step in earlier._shown if self.stored.get(step) == earlier.stored[step]}
        self._shown.update({step: earlier._shown[step] for step in same})
        self._large.update({step: earlier._large[step] for step in same & earlier._large.keys()})

    def _values(self, step: int) -> list[Any]:
        return list(map(self._resolve, self.stored[step][1][-_MOST_AT_A_STEP:]))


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
            chosen[name][run] = {"logged": len(reels[name].logged), "shown": []}
            queue.append((0, place, name, run))  # every run gets its last step before any gets two
    heapq.heapify(queue)

    room, room_for_large = _BUDGET, _LARGE_BUDGET
    for _ in range(_MOST_VALUES):
        if not queue or room < _BUDGET // 100:
            break
        turn, place, name, run = heapq.heappop(queue)
        reel, taken = runs[run][name], chosen[name][run]["shown"]
        step = reel.steps[len(taken)]
        facts, size = reel.shown(step)
        if size > room:
            continue
        room -= size
        large = reel.large(step) if room_for_large > 0 else []
        room_for_large -= sum(len(each or "") for each in large)
        taken.append(facts | {"large": large if room_for_large >= 0 else []})
        if len(taken) < len(reel.steps):
            heapq.heappush(queue, (turn + 1 + place // _LEADING_RUNS, place, name, run))

    for name, by_run in chosen.items():
        offered = sorted({shown["step"] for each in by_run.values() for shown in each["shown"]})
        for run, each in by_run.items():
            each["shown"].sort(key=lambda shown: shown["step"])
            own = [shown["step"] for shown in each["shown"]]
            missing = np.setdiff1d(np.intersect1d(runs[run][name].logged, offered), own)
            each["missing"] = missing.tolist()
    return {
        "reels": [{"name": name, "runs": by_run} for name, by_run in chosen.items()],
        "reelsLeftOut": len(every) - len(chosen),
    }


def _larger(value: Any, small: str | None) -> str | None:
    if not isinstance(value, Image) or small is None:
        return None
    picture: str = kind_of(value).preview(value, _LARGE_SIDE)["image"]  # type: ignore[call-arg]
    return None if picture == small else picture


def _spread(count: int, most: int) -> list[int]:
    """Indices below `count`: the last, the first, then multiples of ever smaller powers of 2.

    So runs that log on one schedule keep the same steps, however far each has got.
    """
    between = sorted(range(1, count - 1), key=lambda index: (-(index & -index), -index))
    return list(dict.fromkeys([count - 1, 0, *between]))[:most]
