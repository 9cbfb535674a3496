"""An equal budget at which to compare runs, whether they are live, finished or were stopped."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from burn_telemetry._compare.entry import Entry, grouped
from burn_telemetry._compare.points import highest_step, known_clock
from burn_telemetry._compare.spelling import parse_amount, parse_duration
from burn_telemetry._model import formatting
from burn_telemetry._model.errors import TelemetryError

COMMON = "common"
_FORMS = "write step=1000, epoch=3, a counter such as token=1e9, elapsed=2h, or common"


class Budget(NamedTuple):
    """Points count up to and including `limit` on `clock`."""

    clock: str
    limit: float
    #: Whether it is as far as all the live and finished runs have got.
    is_common: bool = False

    def __str__(self) -> str:
        return self.describe(self.limit)

    def describe(self, position: float) -> str:
        if self.clock == "elapsed":
            return f"{formatting.clock(position)} of running time"
        return f"{self.clock} {int(position) if position % 1 == 0 else position:,}"


def budget_of(typed: str, entries: Sequence[Entry], names: Sequence[str]) -> Budget:
    """For `step=1000`, `elapsed=2h`, `common` or `token=common`.

    `names` are the metrics that will be read, the one to rank by first.
    """
    if not isinstance(typed, str):
        raise TelemetryError(f"cannot compare at {typed!r}: {_FORMS}")
    text = f"step={COMMON}" if typed.strip().lower() == COMMON else typed
    word, _, amount = (part.strip() for part in text.rpartition("="))
    if not word or not amount:
        raise TelemetryError(f"cannot compare at {typed!r}: {_FORMS}")
    clock = known_clock(word, {name for entry in entries for name in entry.summary.counters})
    if amount.lower() == COMMON:
        return Budget(clock, _common_limit(entries, names, clock), True)
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", amount):  # as a ranking's heading writes it
        amount = amount.replace(",", "")
    limit = parse_duration(amount) if clock == "elapsed" else parse_amount(amount)
    if limit is None or not 0 <= limit < math.inf:
        example = "90s, 45m or 2h" if clock == "elapsed" else "1000, 20k or 1e9"
        raise TelemetryError(f"cannot compare at {typed!r}: give an amount such as {example}")
    return Budget(clock, limit)


def reach_of(entry: Entry, names: Sequence[str], clock: str) -> float:
    """How far the run has got. NaN if it has logged nothing by that clock."""
    if clock == "step":
        return highest_step(entry.summary)
    reading = entry.read(names, clock)
    curve = reading.curves.get(names[0])
    if clock == "epoch" and not entry.ran_to_its_end and curve and len(curve.x):
        # An epoch counts once its score is in, and not as soon as it has begun.
        return float(max(reading.reach - 1, curve.x.max()))
    return reading.reach


def is_going(entries: Sequence[Entry]) -> bool:
    """Whether some job is running or yet to start. A copy from before a run ended is neither."""
    twins = grouped((e for e in entries if not e.excluded), lambda entry: entry.id or entry)
    return any(all(e.status == "running" or e.more_to_come for e in same) for same in twins)


def _common_limit(entries: Sequence[Entry], names: Sequence[str], clock: str) -> float:
    """A run counts from its first score on, or each job that starts would set the limit to 0."""
    scored = [e for e in entries if names[0] in e.values and not (e.excluded or e.diverged)]
    standing = [entry for entry in scored if entry.status == "running" or entry.ran_to_its_end]
    reaches = []
    for copies in grouped(standing or scored, lambda entry: entry.id):
        known = [r for entry in copies if not math.isnan(r := reach_of(entry, names, clock))]
        reaches += [max(known)] if known else []
    return min(reaches, default=0)
