"""Keeping each tag's events in order of step.

TensorBoard's default loader drops a tag's events when one comes at the same or a lower step. So a
tag that went back is written again in order, and the texts of one step become one text.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from tensorboard.compat.proto.event_pb2 import Event

from burn_telemetry._destinations.tensorboard.events import (
    EventFile,
    Stored,
    framed,
    summary_record,
)
from burn_telemetry._model.values import Table
from burn_telemetry.records import Media, Scalars

_MOST_NAMES = 200_000
#: Up to this many tags, their events are found by their bytes, which spares decoding the others.
FEW_TAGS = 64


class HighestSteps:
    """The highest step of each name. One that is not known may have been at `overall`."""

    def __init__(self, overall: float) -> None:
        self.overall = self._unknown = overall
        self._by_name: dict[str, int] = {}

    def note(self, points: Sequence[Scalars | Media]) -> dict[str, int]:
        """Returns the names that may be out of order, each with the lowest step where."""
        if len(self._by_name) > _MOST_NAMES:
            self._by_name, self._unknown = {}, self.overall
        steps = [self.overall, *map(itemgetter(0), points)]
        if steps == sorted(steps) and Media not in map(type, points):
            points = sorted({row[5]: row for row in points}.values(), key=itemgetter(0))
        lowest, known = dict[str, int](), self._by_name
        for point in points:
            step, is_row = point.step, isinstance(point, Scalars)
            is_text = not is_row and isinstance(point[6], str | Table)
            for name in point.names if isinstance(point, Scalars) else (point.name,):
                highest = known.get(name, self._unknown)
                if step < highest or (is_text and step == highest):
                    lowest[name] = min(step, lowest.get(name, step))
                else:
                    known[name] = step
        self.overall = max(steps)
        return lowest


class _Located(NamedTuple):
    step: int
    tags: tuple[str, ...]
    is_text: bool
    offset: int


def add_in_order(
    file: EventFile,
    summaries: Callable[[], Iterable[Stored]],
    suspects: Collection[str] | None,
    progress: Callable[[], None],
) -> list[int]:
    """Adds sorted copies of the `summaries` that are out of order. Returns the originals' offsets.

    `suspects` are the only tags that may be, if that is known.
    """
    events, moved = _survey(summaries(), suspects)
    while suspects is not None and not moved.issubset(suspects):
        suspects = {*suspects, *moved} if len(moved) <= FEW_TAGS else None
        events, moved = _survey(summaries(), suspects)
    chosen = [event for event in events if not moved.isdisjoint(event.tags)]
    chosen.sort(key=lambda event: (event.step, event.tags if event.is_text else ()))
    contents = file.events_at(event.offset for event in chosen)
    for (_, _, is_text), group in groupby(chosen, itemgetter(0, 1, 2)):
        progress()
        parts = [next(contents) for _ in group]
        file.add(_joined(parts) if is_text else b"".join(map(framed, parts)))
    return [event.offset for event in chosen]


def _survey(
    summaries: Iterable[Stored], suspects: Collection[str] | None
) -> tuple[list[_Located], set[str]]:
    """The events that hold any of the `suspects`, and the tags that have to move."""
    events: list[_Located] = []
    shapes: dict[tuple[str, ...], tuple[str, ...]] = {}
    highest: dict[str, int] = {}
    moved: set[str] = set()
    holds_one = re.compile(b"|".join(re.escape(tag.encode()) for tag in suspects or ())).search
    for stored in summaries:
        if not holds_one(stored.event):
            continue
        values = Event.FromString(stored.event).summary.value
        tags = tuple([value.tag for value in values])
        is_text = len(tags) == 1 and values[0].metadata.plugin_data.plugin_name == "text"
        events.append(_Located(stored.step, shapes.setdefault(tags, tags), is_text, stored.offset))
        for tag in tags:
            if tag in highest and stored.step - is_text < highest[tag]:
                moved.add(tag)
            else:
                highest[tag] = stored.step
    # An event that moves takes its other tags along.
    while more := {tag for tags in shapes if not moved.isdisjoint(tags) for tag in tags} - moved:
        moved |= more
    return events, moved


def _joined(texts: list[bytes]) -> bytes:
    """The record of one event that holds all these texts."""
    events = [Event.FromString(text) for text in texts]
    summary = events[0].summary
    lines = [event.summary.value[0].tensor.string_val[0] for event in events]
    summary.value[0].tensor.string_val[0] = b"\n\n".join(lines)
    return summary_record(events[0].wall_time, events[0].step, summary.SerializeToString())
