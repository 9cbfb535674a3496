"""What the page takes from one run's folder, read again only when that has changed."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from burn_telemetry._compare.diff import Setting, cell_text, settings_of
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.frames import numbers_of
from burn_telemetry._compare.points import extent_of
from burn_telemetry._health.diagnosis import Diagnosis, diagnose
from burn_telemetry._model.records import Alert
from burn_telemetry._read.history import History
from burn_telemetry._read.journals import ColumnsFollower
from burn_telemetry._read.state import RunState
from burn_telemetry._report import curves
from burn_telemetry._report.gallery import Reel, reels_of
from burn_telemetry._report.trouble import marks_of

_LONGEST_VALUE = 4000
_SECTIONS = {"config": "Config", "logging": "Logging config", "code": "Code"}


class RunReading:
    def __init__(self) -> None:
        self.curves: dict[str, Any] = {}
        self.reels: dict[str, Reel] = {}
        self.marks: list[dict[str, Any]] = []
        self.alerts: list[Alert] = []
        self.details: dict[str, dict[str, list[str]]] = {}
        #: Damage that only a whole read shows.
        self.problems: list[str] = []
        self._read_for: object = None
        self._follower: ColumnsFollower | None = None
        self._diagnosis: tuple[object, Diagnosis] | None = None

    def refresh(self, entry: Entry, state: RunState, names: Sequence[str], most: int) -> None:
        """`names` are the metrics to draw, with at most `most` points each."""
        counts = {n: stats.points for n in names if (stats := entry.summary.metrics.get(n))}
        wanted = (extent_of(state), list(counts), min(most, max(counts.values(), default=0)))
        if wanted == self._read_for:
            return
        follower = self._follower or ColumnsFollower(state.folder)
        columns, self.problems = follower.read(state.segments)
        # The points of a run that has ended are let go, so that memory holds few runs at a time.
        self._read_for, self._follower = wanted, follower if state.live else None

        self.curves = curves.pack(numbers_of(columns, counts), most)
        earlier, self.reels = self.reels, reels_of(columns, sorted(columns.media))
        for name in earlier.keys() & self.reels.keys():
            self.reels[name].reuse(earlier[name])
        self.alerts = History(state.info, state.status, columns, _state=state).alerts
        self.marks = marks_of(entry, columns, self.alerts)
        self.details = _details(entry)

    def diagnosis(self, state: RunState) -> Diagnosis:
        """It reads every rank whole, so a live run is diagnosed again only after an alert."""
        occasion = (state.status, state.live, len(state.segments), len(self.alerts))
        if self._diagnosis is None or self._diagnosis[0] != occasion:
            self._diagnosis = occasion, diagnose(state)
        return self._diagnosis[1]


def _details(entry: Entry) -> dict[str, dict[str, list[str]]]:
    """Each value's text, and after it what it is compared by unless the text says it."""
    sections = settings_of(entry)
    return {
        title: {key: _texts(setting) for key, setting in sections[name].items()}
        for name, title in _SECTIONS.items()
    }


def _texts(setting: Setting) -> list[str]:
    text = cell_text(setting.value)
    identity = setting.identity.removeprefix("[").removesuffix("]")
    return (
        [_bounded(text)]
        if identity in (text, f'"{text}"')
        else [_bounded(text), _bounded(identity)]
    )


def _bounded(text: str) -> str:
    """Two long values still differ if they did."""
    if len(text) <= _LONGEST_VALUE:
        return text
    checksum = zlib.crc32(text.encode(errors="backslashreplace"))
    return f"{text[: _LONGEST_VALUE // 2]}…{text[-_LONGEST_VALUE // 2 :]} (checksum {checksum:08x})"
