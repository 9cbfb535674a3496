"""What a resumed run needs to know about its earlier attempts, without reading them again."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TypeVar

from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import EpochEnd
from burn_telemetry._read.journals import could_not_read, read_columns
from burn_telemetry._read.progress import EPOCH_ENDS, Progress
from burn_telemetry._read.summary import catch_up

_Kind = TypeVar("_Kind")
_TRIES = 3


class Past:
    """`earlier` are the journals of one rank's earlier attempts."""

    def __init__(self, folder: RunFolder, earlier: list[Segment]) -> None:
        self._folder = folder
        self._earlier = earlier
        progress = self._read()
        #: The trainer's last step and its present epoch.
        self.step, self.epoch = progress.clocks[0] or progress.clocks[1] or (-1, 0)
        #: By name, a step that no point on its curve is beyond.
        self.highest = progress.highest
        self.names = set(progress.highest)
        self.facts = progress.facts
        self._epoch_ends = progress.epoch_ends

    @cached_property
    def artifacts(self) -> dict[str, Path]:
        return self.facts.artifacts()

    def events(self, kind: type[_Kind]) -> list[_Kind]:
        return self.facts.events(kind)

    def epoch_at(self, step: int) -> int:
        """The epoch that `step` was in."""
        ends = self._epoch_ends
        if len(ends) == EPOCH_ENDS and step <= ends[0][1]:
            records = read_columns(self._folder, self._earlier)[0].events(EpochEnd)
            ends = [*map(list, {record.epoch: record.step for record in records}.items())]
        otherwise = max(self.epoch, ends[-1][0] + 1) if ends else self.epoch
        return min((epoch for epoch, last in ends if step <= last), default=otherwise)

    def _read(self) -> Progress:
        sources = {segment.attempt: FileSource(segment.path) for segment in self._earlier}
        for tries_left in reversed(range(_TRIES)):
            try:
                return catch_up(self._folder, self._earlier[0].rank, sources)
            except OSError as error:
                if not tries_left:
                    problem = could_not_read(f"the earlier part of {self._folder.path}", error)
                    warn(f"{problem}. Without step=, counting starts at 0 again.")
        return Progress()
