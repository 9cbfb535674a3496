"""Progress on stderr, for work on many things that turns out to be long."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TypeVar

from burn_telemetry._model.progress import showing

T = TypeVar("T")


def track(items: Collection[T], label: str, *, quiet: bool = False) -> Iterator[T]:
    """Yields `items`. A thread prints the progress, so one long item does not look like a hang."""
    done = 0
    with showing(lambda: f"{label}: {done} of {len(items)}", quiet=quiet):
        for item in items:
            yield item
            done += 1
