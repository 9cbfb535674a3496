"""The earlier interface of `Curves` and `Tally`, until delivery and verify have moved to those."""

from __future__ import annotations

import math
from typing import Any

from burn_telemetry._read.curves import Curves
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.tally import Tally, freshest


class Progress:
    def __init__(self, tally: Tally | None = None) -> None:
        self.highest = {n: r.highest for n, r in tally.rule.reaches.items()} if tally else {}
        self.facts = tally.facts if tally else Facts()


class Resumed:
    def __init__(self, folder: Any, rank: int, sources: Any) -> None:
        self._tally = freshest(folder, rank, sources)
        self.advance = self._tally.advance

    @property
    def progress(self) -> Progress:
        return Progress(self._tally)


class CurvesAt:
    def __init__(self, folder: Any, sources: Any, until: Any, attached: Any) -> None:
        self._place, self._attempt = (folder, 0, sources), until[0]
        self._ends = {until[0]: until[1], **(attached or {})}
        self._curves = Curves(*self._place, self._ends)

    def voided(self, since: Any, below: float = math.inf) -> int | None:
        changes = Curves(*self._place, {since[0]: since[1]}).advance(self._ends)
        return min((change.low for change in changes if change.low < below), default=None)

    def inherited(self, step: int) -> int | None:
        return min((change.low for change in self._curves.inherited(step)), default=None)

    def records(self, step: int, inherited_below: float = math.inf) -> Any:
        from burn_telemetry._read.curves import _records

        for columns in self._curves._windows().read(None, step, (1 << 63) - 1):
            yield from _records(columns, self._attempt, inherited_below)
