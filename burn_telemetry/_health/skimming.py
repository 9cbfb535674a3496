"""Following a live journal without making a record of each of a flood of finite rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from burn_telemetry._journal.frames import EVENT, KIND_AT
from burn_telemetry._journal.reader import Reader
from burn_telemetry._model.records import Level, Scalars

_FRAMES_AT_ONCE = 2000
_ALERT = b'{"type":"alert"'


def skim(reader: Reader, *, every_row: bool) -> list[Any] | None:
    """The next alerts and rows, or None at the end.

    Unless `every_row` is wanted, rows that are all finite come as one that has all their names.
    """
    frames = reader.scanner.scan(_FRAMES_AT_ONCE, 1 << 18)
    if frames is None:
        return None
    wanted = frames.kinds != EVENT
    for place in np.flatnonzero(~wanted).tolist():
        wanted[place] = frames.data.startswith(_ALERT, frames.starts.item(place) + KIND_AT + 1)
    frames = frames.at(wanted)
    is_row, events = reader.split(frames)
    alerts = [record for _, record in events]
    numbers = reader.numbers(frames.at(is_row))
    if numbers is None:
        return alerts
    names = None if every_row else numbers.finite_names()
    if names is not None:
        _, step, epoch, time, _ = (array.item(-1) for array in numbers.rows)
        return [*alerts, Scalars(step, epoch, time, Level.BATCH, {}, names, (0.0,) * len(names))]
    found: dict[int, Any] = {}
    for places, records in numbers.records(numbers.places, tables=False):
        found.update(zip(places, records, strict=True))
    return [*alerts, *(found[place] for place in sorted(found))]
