"""Stored values as JSON data."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from burn_telemetry._model.values import Histogram, Table, Tensor, Value

LARGEST_TENSOR = 10_000


def as_data(value: Value) -> Any:
    # Imported here, as composing a config must not load NumPy.
    from burn_telemetry._capture.kinds.histogram import bin_values, binned_fields
    from burn_telemetry._capture.kinds.table import as_text

    if isinstance(value, Table):
        return {"columns": value.columns, "rows": as_text(value).rows}
    if isinstance(value, Histogram):
        return binned_fields(value)
    if isinstance(value, Tensor):
        array = value.data
        facts = {"shape": array.shape, "dtype": array.dtype.name}
        # An empty array can still have a long axis, which would become as many empty lists.
        if math.prod(n or 1 for n in array.shape) <= LARGEST_TENSOR:
            return {**facts, "values": array.tolist()}
        return {**facts, "histogram": as_data(bin_values(array))}
    return str(value)


def strict_json(data: Any) -> str:
    """JSON has no NaN or infinities, so they become the strings that `float` reads back."""
    try:
        return json.dumps(data, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return json.dumps(_spelled(data), separators=(",", ":"))


def _spelled(data: Any) -> Any:
    if isinstance(data, float):
        return data if math.isfinite(data) else json.dumps(data)
    if isinstance(data, Mapping):
        return {key: _spelled(value) for key, value in data.items()}
    return [_spelled(item) for item in data] if isinstance(data, list | tuple) else data
