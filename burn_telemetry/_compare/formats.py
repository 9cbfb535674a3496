"""Tables as CSV and Markdown, in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._compare.keys import text_of
from burn_telemetry._compare.terminal import Column
from burn_telemetry._model.notices import printable
from burn_telemetry._model.values import Table

# Spreadsheets read the full-width forms as the plain ones.
_FORMULA_STARTS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")
_LINE = re.compile(r"[^\t\n]+")


def csv_cell(value: object, *, escaped: bool = False) -> str:
    """Text is quoted, and marked with an apostrophe where a spreadsheet would run it.

    With `escaped`, for standard output, control characters are spelled out.
    """
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    text = text_of(value)
    if text.lstrip().startswith(_FORMULA_STARTS) or not text[:1].isprintable():
        text = f"'{text}"
    if escaped:
        text = _LINE.sub(lambda match: printable(match[0]), text)
    return '"' + text.replace('"', '""').replace("\0", "\\x00") + '"'


def csv_table(table: Mapping[str, Sequence[Any]], top: int | None = None) -> str:
    """For standard output."""
    return csv_rows([list(table), *list(zip(*table.values(), strict=True))[:top]], escaped=True)


def csv_rows(rows: Iterable[Sequence[Any]], *, escaped: bool = False) -> str:
    return "\n".join(",".join(csv_cell(cell, escaped=escaped) for cell in row) for row in rows)


def markdown(columns: Sequence[Column]) -> str:
    from burn_telemetry._destinations.encoding import markdown_table

    columns = [column for column in columns if column.is_shown]
    rows = list(zip(*(column.cells for column in columns), strict=True))
    lines = markdown_table(Table(rows, [column.title for column in columns])).split("\n")
    rule = " | ".join("---:" if column.numeric else "---" for column in columns)
    return "\n".join([lines[0], f"| {rule} |", *lines[2:]]) if columns else ""


def markdown_text(text: str) -> str:
    """A paragraph, escaped as a cell is."""
    return markdown([Column("", [text])]).rpartition("\n")[2][2:-2]
