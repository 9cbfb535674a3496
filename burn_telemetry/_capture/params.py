"""The values of a `log_params` call."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from burn_telemetry._capture.entries import Skip
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.records import Params


def write_params(
    mapping: Any, redactor: Redactor, skip: Skip, write: Callable[[Params], None]
) -> None:
    """`write` raises `ValueError` for a record that is too large, which is then split."""
    data = plain(mapping, skip)
    if not isinstance(data, dict):
        skip("the parameters", mapping, "log_params takes a mapping")
        return
    parts = [list(flatten(redactor.config(data)).items())]
    while parts:
        pairs = parts.pop()
        try:
            write(Params(time.time(), dict(pairs)))
        except (ValueError, MemoryError) as error:
            if len(pairs) == 1:
                skip(*pairs[0], reason_of(error))
            elif pairs:
                parts += (pairs[len(pairs) // 2 :], pairs[: len(pairs) // 2])
