"""Phrases that the terminal, Markdown and the report share."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from burn_telemetry._compare.entry import STATUSES, Entry
from burn_telemetry._model.formatting import clock


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f", and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def census(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.status for entry in entries)
    parts = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    diverged = sum(bool(entry.diverged) for entry in entries)
    text = counted(len(entries), "run") + (f": {parts}" if parts else "")
    return text + (f"; {diverged} of them diverged" if diverged else "")


def last_step(entry: Entry) -> str:
    """How long a running run has been silent, as one that hangs looks alive in every other way."""
    since = entry.last_time or entry.started
    if entry.status != "running" or not entry.live or since is None:
        return ""
    seconds = max(0.0, time.time() - since)
    # Coarse, so that a watch in a log file prints a line a minute and not one each time.
    ago = "under a minute" if seconds < 60 else f"{seconds // 60:.0f} min"
    ago = ago if seconds < 7200 else clock(seconds)
    return f"{ago} ago" if entry.last_time else f"none yet, after {ago}"


def unit_of(entries: Iterable[Entry], metric: str) -> str | None:
    definitions = (entry.summary.definitions.get(metric) for entry in entries)
    return next((str(d.unit) for d in definitions if d and d.unit), None)


def format_of(entries: Iterable[Entry], metric: str) -> str | None:
    """The format spec that was declared for `metric`."""
    definitions = (entry.summary.definitions.get(metric) for entry in entries)
    return next((d.format for d in definitions if d and d.format), None)
