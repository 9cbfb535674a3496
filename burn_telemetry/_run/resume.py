"""What a resumed run needs to know about its earlier attempts."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from burn_telemetry._journal.blocks import Array
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.records import EpochEnd, Rewind
from burn_telemetry._read.load import read_columns

_NOT_TRAINING = re.compile(r"(val|valid|validation|eval|test|system)[/_.]", re.IGNORECASE)


class Past:
    def __init__(self, folder: RunFolder, segments: list[Segment]) -> None:
        columns, _ = read_columns(folder, segments)
        self.artifacts = columns.artifacts
        self.names = set(columns.names())
        self.step, self.epoch = -1, 0
        latest = 0.0
        steps = {}
        for name in self.names:
            series = columns.unresolved(name)
            steps[name] = np.unique(series.step)
            if series.time[-1] >= latest:
                latest, self.step, self.epoch = series[-1].time, series[-1].step, series[-1].epoch
        self._highest = max((int(found[-1]) for found in steps.values()), default=-1)
        self._curves = _training_curves(steps, self._highest)
        self._epoch_ends: dict[int, int] = {}
        for segment in segments:
            reader = Reader(folder, FileSource(segment.path))
            for frames in reader.scanner:
                for record in reader.events(frames):
                    if isinstance(record, EpochEnd):
                        self._epoch_ends[record.epoch] = record.step
                    elif isinstance(record, Rewind):
                        ends = self._epoch_ends.items()
                        self._epoch_ends = {e: last for e, last in ends if last < record.step}
        if self.epoch in self._epoch_ends:
            self.epoch += 1

    def shows_progress(self, names: list[str]) -> bool:
        """Whether a step logged with these names says where training has resumed."""
        return not self._curves.isdisjoint(names)

    def redoes(self, step: int) -> bool:
        return step <= self._highest

    def epoch_at(self, step: int) -> int:
        return min((e for e, last in self._epoch_ends.items() if step <= last), default=self.epoch)


def _training_curves(steps: Mapping[str, Array], highest: int) -> set[str]:
    """The most often logged names. A model's size or a baseline comes at step 0 in every start."""
    counts = {n: len(found) for n, found in steps.items() if len(found) > 1 or found[0] == highest}
    counts = {n: c for n, c in counts.items() if not _NOT_TRAINING.match(n)} or counts
    most = max(counts.values(), default=0)
    return {name for name, count in counts.items() if 2 * count >= most}
