"""Tables as CSV and Markdown, in which users' text stays text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from burn_telemetry._compare.terminal import Column
from burn_telemetry._model.csv_text import csv_rows
from burn_telemetry._model.values import Table


def csv_table(table: Mapping[str, Sequence[Any]], top: int | None = None) -> str:
    """For standard output."""
    return csv_rows([list(table), *list(zip(*table.values(), strict=True))[:top]], escaped=True)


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
