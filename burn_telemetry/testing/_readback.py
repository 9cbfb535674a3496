"""What a backend holds of one run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from burn_telemetry._model.values import Number, Value


@dataclass(kw_only=True)
class Readback:
    """One run, as its backend's own reader gives it back. None is for what the backend lacks.

    Attributes:
        points: Each metric's `(step, value)` pairs.
        values: The same for the values that are not numbers.
        name, status, config: The run's, as the backend has them.
    """

    #: Each metric's `(step, value)` pairs, in the backend's order and precision. Names are as they
    #: were logged wherever the backend keeps them.
    points: dict[str, list[tuple[int, Number]]] = field(default_factory=dict)
    #: The other values as `(step, value)`, decoded to the stored form of the kind that the backend
    #: shows: a table that became Markdown is a `Text`, and a PNG is an `Image` of uint8 HWC.
    values: dict[str, list[tuple[int, Value]]] = field(default_factory=dict)
    name: str | None = None
    #: The latest status, in our words, such as "preempted".
    status: str | None = None
    #: Nested, or flat with "/" or "." in its keys. Leaves may have become text.
    config: Mapping[str, Any] | None = None
