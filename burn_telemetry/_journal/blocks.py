"""Rows of numbers as columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]


class Block(NamedTuple):
    """Rows with the same names. `order` is each row's place among all records of the run."""

    order: Array
    step: Array
    epoch: Array
    time: Array
    counters: Mapping[str, Array]
    values: Mapping[str, Array]
