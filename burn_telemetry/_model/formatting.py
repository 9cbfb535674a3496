"""Numbers as text."""

from __future__ import annotations

import contextlib
import math
import re

from burn_telemetry._model.values import Number

# A stored format spec may come from anyone, and ".999999999f" would fill the memory.
_SANE_SPEC = re.compile(r"(?!.*\d{3}).{1,12}")


def number(value: Number | None, spec: str | None = None, *, digits: int = 5) -> str:
    """`value` in a metric's format `spec`. Where that does not apply, a float has `digits`."""
    if value is None:
        return ""
    if isinstance(spec, str) and _SANE_SPEC.fullmatch(spec) and math.isfinite(value):
        # The spec may not suit the value, which then gets the default form.
        with contextlib.suppress(ValueError, OverflowError):
            return format(round(value) if spec.endswith("d") else value, spec).strip()
    if isinstance(value, int):
        return str(value)
    return format(value, ".0f" if 10 ** (digits - 1) <= abs(value) < 1e9 else f".{digits}g")
