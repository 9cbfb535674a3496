"""Telling a stall from a long evaluation, and the rank that hangs from those that wait for it."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping

from burn_telemetry._health import stacks
from burn_telemetry._health.black_box import Reading

# A pause is a stall after this many seconds, and this many times the longest pause so far.
_STUCK, _WORKING = (180.0, 4), (1800.0, 10)
_WINDOW = 240
# A loop that polls is now and then found outside its sleep.
_SAME_PLACE = 0.98
_BUSY = 0.5
#: A rank writes its black box every second. One this much older is not running Python.
SILENT_AFTER = 5.0


class Pace:
    """Learns how long one rank may go without a step. Times are monotonic."""

    def __init__(self, now: float) -> None:
        self.has_stepped = False
        self._last = now
        self._longest = 0.0
        self._places: deque[tuple[Hashable, bool]] = deque(maxlen=_WINDOW)

    def step(self, now: float) -> None:
        if self.has_stepped:  # the start-up says nothing of later pauses
            self._longest = max(self._longest, now - self._last)
        self.has_stepped, self._last = True, now
        self._places.clear()

    def look(self, place: Hashable, cpu: float, *, waiting: bool) -> None:
        """Notes where the training is, and its share of a core. A collective call may spin."""
        self._places.append((hash(place), cpu > _BUSY and not waiting))

    def idle(self, now: float) -> float:
        return now - self._last

    def patience(self) -> float:
        least, factor = _WORKING if self._is_working() else _STUCK
        return max(least, factor * self._longest)

    def _is_working(self) -> bool:
        """An evaluation moves through its code or computes; a hang does neither."""
        if not self._places:
            return False
        places, busy = zip(*self._places, strict=True)
        stuck = max(Counter(places).values()) >= _SAME_PLACE * len(places)
        return not stuck or sum(busy) > len(busy) / 2


def idle_of(reading: Reading, now: float) -> float:
    return reading.idle + now - reading.time


def gil_timer(stall_after: float | None) -> float:
    """How long the GIL may be held before the stacks are written. A busy machine needs room."""
    return min(max(stall_after or 60.0, 2.0), 60.0)


def stalled_for(readings: Mapping[int, Reading], now: float) -> float | None:
    """How long the job has made no step, if that is too long."""
    stepping = [reading for reading in readings.values() if reading.step is not None]
    if late := [r for r in stepping if not r.learned and idle_of(r, now) > r.patience]:
        return max(idle_of(reading, now) for reading in late)
    if not readings or not all(reading.learned for reading in readings.values()):
        return None
    # While one rank evaluates or saves, the others wait for it, and that is no stall.
    idle = min(idle_of(reading, now) for reading in stepping or readings.values())
    patience = max(reading.patience for reading in readings.values())
    if not stepping:  # it is starting up, or never logs steps
        patience = _WORKING[0] if patience < _WORKING[0] else math.inf
    return idle if idle > patience else None


def culprits(readings: Mapping[int, Reading]) -> tuple[list[int], list[str]]:
    """The ranks that hold up the others, and why. All of them if nothing tells them apart."""
    latest = max(reading.time for reading in readings.values())
    steps = [reading.step for reading in readings.values() if reading.step is not None]
    places = Counter(map(place_of, readings.values()))
    clues: dict[str, Callable[[Reading], bool]] = {
        "it runs no Python: a call holds the GIL, or the process is stopped": lambda r: (
            r.holds_gil or (not r.closed and latest - r.time > SILENT_AFTER)
        ),
        "the other ranks are waiting, and it is not": lambda r: not r.waiting,
        "it is behind the other ranks": lambda r: r.step == min(steps, default=0),
        "it is not where most ranks are": lambda r: places[place_of(r)] < len(readings) / 2,
    }
    suspects, reasons = sorted(readings), []
    for reason, fits in clues.items():
        found = [rank for rank in suspects if fits(readings[rank])]
        if 0 < len(found) < len(suspects):
            suspects = found
            reasons.append(reason)
    return suspects, reasons


def place_of(reading: Reading) -> str | None:
    text = reading.dump or reading.stack
    return stacks.place(text, reading.thread, crashed=bool(reading.dump and reading.signal))


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600.0), ("min", 60.0), ("s", 1.0)):
        if seconds >= (1.5 * size if size > 1 else size):
            return f"{seconds / size:.3g} {unit}" if seconds < 999 * size else f"over 999 {unit}"
    return f"{max(seconds, 0.0) * 1000:.3g} ms"
