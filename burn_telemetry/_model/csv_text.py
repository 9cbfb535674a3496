"""CSV in which users' text stays text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from burn_telemetry._model.notices import printable

# Spreadsheets read the full-width forms as the plain ones.
_FORMULA_STARTS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")
_LINE = re.compile(r"[^\t\n]+")


def csv_cell(value: object, *, escaped: bool = False) -> str:
    """Text is quoted, and marked with an apostrophe where a spreadsheet would run it.

    With `escaped`, for standard output, control characters are spelled out.
    """
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    if isinstance(value, str):
        text = value
    else:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    if text.lstrip().startswith(_FORMULA_STARTS) or not text[:1].isprintable():
        text = f"'{text}"
    if escaped:
        text = _LINE.sub(lambda match: printable(match[0]), text)
    return '"' + text.replace('"', '""').replace("\0", "\\x00") + '"'


def csv_rows(rows: Iterable[Sequence[Any]], *, escaped: bool = False) -> str:
    return "\n".join(",".join(csv_cell(cell, escaped=escaped) for cell in row) for row in rows)
