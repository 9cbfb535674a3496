"""The `metrics.csv` of Lightning's `CSVLogger`, also after a spreadsheet has saved it."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

from burn_telemetry._import.framing import Report
from burn_telemetry._import.logs import Log, LogFile
from burn_telemetry._import.sink import Sink
from burn_telemetry._import.source import Source
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.values import Number

FILE_NAME = "metrics.csv"
_LINES_ABOVE_HEADER, _LONGEST_LINE = 20, 1 << 24
_CLOCKS = {"step": 63, "epoch": 31}  # with the bits that a journal has for each
_WORDS = {"true": 1, "false": 0}
#: One mark before three digits, which may be for decimals or for thousands.
_UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")

_Row = dict[str, Number]


class CsvLog(Log):
    form = "csv"

    def records(self, file: BinaryIO, report: Report) -> Iterator[bytes]:
        """Each row's filled cells by name, which stay the same when Lightning adds a column."""
        text = _text(file)
        rows: Iterable[_Row] = _rows(text, report)
        if not _are_in_order(_rows(text, lambda _: None)):
            rows = list(rows)
            by_step = sorted(rows, key=lambda row: row["step"])
            if _are_in_order(by_step, strictly=True):  # it was sorted in a spreadsheet
                rows = by_step
            else:
                report("has steps that go back and repeat, so its rows are taken as they stand")
        for row in rows:
            yield json.dumps(row, sort_keys=True).encode()

    def read(self, file: LogFile, records: Iterable[bytes], sink: Sink, report: Report) -> None:
        # The file holds no times. Another logger of the job may have said when it ended.
        time = sink.ended or file.path.stat().st_mtime
        sink.saw(time)
        for record in records:
            row = json.loads(record)
            step, sink.epoch = row.pop("step"), row.pop("epoch", sink.epoch)
            sink.numbers(row, step, time)


def csv_log(source: Source, path: Path) -> CsvLog:
    """Raises `ValueError` if the file is not such a log."""
    with source.open(path) as file:
        _header(_text(file))
    # Nothing in the file tells one run from another, so its place has to.
    return CsvLog(source, path.parent, [LogFile(path, FILE_NAME)], [fingerprint(str(path))])


def _rows(text: TextIO, report: Report) -> Iterator[_Row]:
    text.seek(0)
    above, delimiter, names = _header(text)
    # Spreadsheets that write a decimal comma put semicolons between the cells.
    decimal = "."
    for number, line in enumerate(_lines(text), above + 1):
        decimal = "," if delimiter == ";" and "," in line else decimal
        try:
            cells = _cells(line, delimiter)
            is_cut = not line.endswith("\n") and any(cells)
            if is_cut and len(cells) < len(names):
                raise ValueError("the file ends in the middle of it")
            row = _row(names, cells, decimal, number, report)
        except (ValueError, csv.Error) as error:
            report(f"has a line that is left out, line {number}: {error}")
            continue
        if is_cut and cells[-1]:
            report(f"has no line end after line {number}, whose last value may be cut short")
        if row:
            yield row


def _are_in_order(rows: Iterable[_Row], *, strictly: bool = False) -> bool:
    """Whether no metric's steps go back. `strictly`, none has a step twice either."""
    reached: dict[str, Number] = {}
    for row in rows:
        for name in row.keys() - _CLOCKS.keys():
            if name in reached and row["step"] < reached[name] + strictly:
                return False
            reached[name] = row["step"]
    return True


def _text(file: BinaryIO) -> TextIO:
    return io.TextIOWrapper(file, "utf-8-sig", "replace")


def _lines(text: TextIO) -> Iterator[str]:
    return iter(lambda: text.readline(_LONGEST_LINE), "")


def _cells(line: str, delimiter: str) -> list[str]:
    # Line by line, so that a stray quote costs one row and not the rest of the file.
    rows = csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def _header(text: TextIO) -> tuple[int, str, list[str]]:
    """Its line number, its delimiter and the names of the columns."""
    for number, line in enumerate(islice(_lines(text), _LINES_ABOVE_HEADER), 1):
        for delimiter in ",;\t|":
            try:
                cells = _cells(line, delimiter)
            except csv.Error:
                continue
            names = [
                c.lower() if c.lower() in _CLOCKS and c.lower() not in cells else c for c in cells
            ]
            if "step" in names and len(names) > 1:
                if twice := [name for name in set(names) if name and names.count(name) > 1]:
                    raise ValueError(f"it has two columns {min(twice)!r}: rename one")
                if "\ufffd" in line:
                    raise ValueError("its header is not UTF-8: save it as UTF-8")
                return number, delimiter, names
    raise ValueError("it has no column 'step', as Lightning's logs in UTF-8 do")


def _row(names: list[str], cells: list[str], decimal: str, line: int, report: Report) -> _Row:
    if any(cells[len(names) :]):
        raise ValueError(f"it has {len(cells)} cells, and the header has {len(names)}")
    row: _Row = {}
    for name, cell in zip(names, cells, strict=False):
        if cell and name:
            try:
                row[name] = _number(cell, None if name in _CLOCKS else decimal)
            except ValueError as error:
                if name == "step":
                    raise
                report(f"has a value of {name!r} that is left out, in line {line}: {error}")
    if row and "step" not in row:
        raise ValueError("it has no step")
    for name, bits in _CLOCKS.items():
        if name in row:
            if not abs(row[name]) < 1 << bits or (name == "step" and row[name] % 1):
                raise ValueError(f"{row[name]} cannot be its {name}")
            row[name] = int(row[name])
    return row


def _number(cell: str, decimal: str | None) -> Number:
    """`decimal` is the file's mark for decimals, or None in a column of whole numbers."""
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if unclear := _UNCLEAR.fullmatch(text):
        if decimal is None and not text.endswith("000"):
            text = text.replace(unclear[1], "")
        elif unclear[1] != decimal:
            raise ValueError(f"{cell!r} may have decimals or thousands: leave thousands unmarked")
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a plain number, such as 1234.5") from None
