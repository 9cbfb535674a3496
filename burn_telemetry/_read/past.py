"""What a resumed run needs to know about its earlier attempts, without reading them again."""

from __future__ import annotations

import contextlib
from functools import cached_property

from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import EpochEnd
from burn_telemetry._read.journals import could_not_read
from burn_telemetry._read.odometer import EPOCH_ENDS
from burn_telemetry._read.tally import Tally, freshest, sources_of


class Past:
    """`earlier` are the journals of one rank's earlier attempts."""

    def __init__(self, folder: RunFolder, earlier: list[Segment]) -> None:
        self._folder = folder
        self._earlier = earlier
        tally = self._read()
        #: The trainer's last step and its present epoch.
        self.step, self.epoch = tally.odometer.step_and_epoch()
        #: By name, a step that no point on its curve is beyond.
        self.highest = {name: reach.highest for name, reach in tally.rule.reaches.items()}
        self.names = set(self.highest)
        self.counters = tally.counters
        self.facts = tally.facts
        self._epoch_ends = tally.odometer.epoch_ends

    def epoch_at(self, step: int) -> int:
        """The epoch that `step` was in."""
        ends = self._epoch_ends
        if len(ends) == EPOCH_ENDS and step <= ends[0][1]:
            ends = self._all_epoch_ends
        otherwise = max(self.epoch, ends[-1][0] + 1) if ends else self.epoch
        return min((epoch for epoch, last in ends if step <= last), default=otherwise)

    @cached_property
    def _all_epoch_ends(self) -> list[list[int]]:
        lasts: dict[int, int] = {}
        with contextlib.suppress(OSError):  # the latest ends are known without reading
            for attempt, source in sources_of(self._earlier).items():
                for part in Reader(self._folder.now(), source).parts(attempt):
                    lasts |= {r.epoch: r.step for _, r in part.events if isinstance(r, EpochEnd)}
        return [[epoch, last] for epoch, last in lasts.items()] or self._epoch_ends

    def _read(self) -> Tally:
        try:
            return retried(self._catch_up)
        except OSError as error:
            problem = could_not_read(f"the earlier part of {self._folder.path}", error)
            warn(f"{problem}. Without step=, counting starts at 0 again.")
        return Tally(self._folder, self._earlier[0].rank)

    def _catch_up(self) -> Tally:
        """What it has to read is stored, so that the next restart need not read it too."""
        folder, rank, own = self._folder, self._earlier[0].rank, sources_of(self._earlier)
        tally = freshest(folder, rank, own if rank else own | sources_of(folder.attached()))
        if tally.behind(own):
            tally.advance(own)
            with contextlib.suppress(OSError):  # it is only a cache
                tally.store_in_run()
        return tally
