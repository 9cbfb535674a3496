"""The earlier interface of `Curves` and `Tally`, until delivery and verify have moved to those."""

from __future__ import annotations

from typing import Any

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
