"""Following a live journal without decoding a flood of rows that hold only finite numbers."""

from __future__ import annotations

import math
from operator import itemgetter
from typing import Any

import numpy as np

from burn_telemetry._journal.frames import EVENT, KIND_AT, LOOSE_ROW, ROW, ROW_PREFIX
from burn_telemetry._journal.reader import Reader
from burn_telemetry._model.records import Scalars, ScalarTable

_FRAMES_AT_ONCE, _FEW = 2000, 200
_ALERT = b'{"type":"alert"'
_prefix, _kind = itemgetter(slice(ROW_PREFIX)), itemgetter(KIND_AT)


def skim(reader: Reader, *, every_row: bool) -> list[Any] | None:
    """The next alerts and rows, or None at the end. Of many finite rows, one of each shape."""
    if not (frames := reader.scanner.read(_FRAMES_AT_ONCE, joined=True)):
        return None
    if not set(map(_kind, frames)) <= {ROW, LOOSE_ROW}:
        frames = [f for f in frames if _kind(f) != EVENT or f.startswith(_ALERT, KIND_AT + 1)]
        others = [index for index, f in enumerate(frames) if _kind(f) not in (ROW, LOOSE_ROW)]
    else:
        others = []
    if not every_row:
        chosen = frames
        if len(frames) > _FEW:
            one_of_each = dict(zip(map(_prefix, frames), range(len(frames)), strict=True)).values()
            indices = sorted({*others, *one_of_each, *_may_be_non_finite(frames)})
            chosen = [frames[index] for index in indices]
        records = reader.entries(chosen, tables=True)
        if all(map(_is_finite, records)):
            return [r.rows([0])[0] if isinstance(r, ScalarTable) else r for r in records]
    return reader.entries(frames)


def _is_finite(record: object) -> bool:
    if isinstance(record, ScalarTable):
        return bool(np.isfinite(record.values).all())
    return not isinstance(record, Scalars) or math.isfinite(sum(record.values))


def _may_be_non_finite(frames: list[bytes]) -> list[int]:
    """The frames in which some two bytes could be a float's exponent of all ones."""
    data = np.frombuffer(b"".join(frames), np.uint8)
    found = np.flatnonzero((data[1:] & 0x7F == 0x7F) & (data[:-1] >= 0xF0))
    indices: list[int] = np.searchsorted(np.cumsum([*map(len, frames)]), found, "right").tolist()
    return indices
