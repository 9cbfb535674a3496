"""Short forms of values and times."""

from __future__ import annotations

import functools
import math
from typing import Any

from burn_telemetry._model import formatting
from burn_telemetry._model.values import (
    MEDIA,
    Audio,
    Histogram,
    Image,
    Number,
    Table,
    Tensor,
    Value,
    Video,
)
from burn_telemetry.records import Definition

_TENSOR_IN_FULL = 8

#: A progress line has room for four digits.
number = functools.partial(formatting.number, digits=4, rounds=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(max(seconds, 0)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def short(value: Number | Value | str, definition: Definition | None = None) -> str:
    if isinstance(value, int | float):
        text = number(value, definition.format if definition else None)
        return f"{text} {definition.unit}" if definition and definition.unit else text
    if isinstance(value, Tensor):
        return _tensor(value.data)
    if isinstance(value, Histogram):
        return f"<histogram of {sum(value.counts) + value.non_finite}{_spread(value)}>"
    if isinstance(value, Table):
        columns = clipped(", ".join(value.columns), 40)
        return f"<table {len(value.rows)}x{len(value.columns)}: {columns}>"
    if isinstance(value, MEDIA) and value.file:
        return f"<{value.file.suffix[1:]} file of {len(value.file.content):,} bytes>"
    if isinstance(value, Image):
        return f"<image {_shape(value.data.shape)}>"
    if isinstance(value, Video):
        return f"<video {_shape(value.data.shape)}>"
    if isinstance(value, Audio):
        return f"<audio {number(len(value.data) / value.sample_rate)} s>"
    return clipped(str(value), 500)


def _tensor(array: Any) -> str:
    # Imported here, as composing a config must not load NumPy.
    from burn_telemetry._capture.kinds.histogram import bin_values

    if array.ndim <= 2 and 0 < array.size <= _TENSOR_IN_FULL:
        return _nested(array.tolist())
    return f"<{array.dtype.name} {_shape(array.shape)}{_spread(bin_values(array, 1))}>"


def _nested(item: Any) -> str:
    return f"[{', '.join(map(_nested, item))}]" if isinstance(item, list) else number(item)


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _spread(histogram: Histogram) -> str:
    parts = []
    if count := sum(histogram.counts):
        parts.append(f"{number(histogram.edges[0])} to {number(histogram.edges[-1])}")
        if math.isfinite(histogram.sum):
            parts.append(f"mean {number(histogram.sum / count)}")
    if histogram.non_finite:
        parts.append(f"{histogram.non_finite} not finite")
    return ": " + ", ".join(parts) if parts else ""
