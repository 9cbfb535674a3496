"""Data frames, rows and columns as tables, whose cells are plain values or media."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import as_array, check_size, is_array, is_list
from burn_telemetry._capture.kinds.audio import AudioKind
from burn_telemetry._capture.kinds.image import ImageKind
from burn_telemetry._capture.kinds.kind import (
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    clipped,
    joined,
    the_first,
)
from burn_telemetry._capture.kinds.pixels import is_picture
from burn_telemetry._capture.kinds.text import encodable
from burn_telemetry._capture.kinds.video import VideoKind
from burn_telemetry._capture.kinds.wandb_objects import from_wandb
from burn_telemetry._capture.nesting import size_of
from burn_telemetry._capture.numbers import as_number, is_instance, is_torch_tensor
from burn_telemetry._model.csv_text import csv_rows
from burn_telemetry._model.values import MEDIA, Image, Table

MAX_CELLS = 1_000_000
MAX_MEDIA_CELLS = 10_000

_IN_CELLS: dict[str, Kind[Any]] = {
    kind.name: kind for kind in (ImageKind(), VideoKind(), AudioKind())
}
_PREVIEW_ROWS, _PREVIEW_COLUMNS, _PREVIEW_CELL, _THUMBNAIL_SIDE = 50, 30, 300, 128
_PREVIEW_MEDIA_BYTES = 1_500_000
_LONGEST_DESCRIPTION = 1000
_short = reprlib.Repr()
_short.maxlevel = 3
_short.maxlist = _short.maxtuple = _short.maxdict = _short.maxset = 32
_short.maxstring = _short.maxother = 200

_FRAME_PROTOCOLS = (
    "__arrow_c_stream__",
    "__dataframe__",
    "__narwhals_dataframe__",
    "__narwhals_lazyframe__",
    "collect_schema",
)

_Parts = tuple[list[Any], list[Any]]


class TableKind(Kind[Table]):
    wrapper = Table

    def capture(self, given: Table, call: Capturing) -> Table:
        """A medium that cannot be captured leaves its cell empty, and the table is kept."""
        names, rows = _names_and_rows(given.rows, given.columns)
        table = Table(tuple(tuple(map(_cell, row)) for row in rows), tuple(map(_heading, names)))
        media = table.media()
        check_size(len(media), MAX_MEDIA_CELLS, "cells with media")
        captured = {}
        for row, column, medium in media:
            try:
                captured[row, column] = call.redact(_kind_of(medium).capture(medium, call))
            except Exception as error:
                call.leave_out(f"a cell in the column {table.columns[column]}", medium, error)
                captured[row, column] = None
        return _with_cells(table, captured)

    def put(self, value: Table, arrays: Arrays) -> Description:
        """The rows hold a word in place of each medium, which `media` describes."""
        described: Description = {"columns": value.columns, "rows": as_text(value).rows}
        for row, column, medium in value.media():
            kind = _kind_of(medium)
            cell = {"kind": kind.name, **kind.put(medium, arrays)}
            described.setdefault("media", {})[f"{row},{column}"] = cell
        return described

    def get(self, described: Description, arrays: Arrays) -> Table:
        media = {}
        for place, cell in described.get("media", {}).items():
            row, column = map(int, place.split(","))
            media[row, column] = _IN_CELLS[cell["kind"]].get(cell, arrays)
        table = Table(tuple(map(tuple, described["rows"])), tuple(described["columns"]))
        return _with_cells(table, media)

    def files(self, value: Table, stem: str) -> dict[str, bytes]:
        """A CSV file, in which a medium's cell names the file that lies beside it."""
        files, names = {}, {}
        for row, column, medium in value.media():
            own = _kind_of(medium).files(medium, f"{stem}.row{row}-column{column}")
            files.update(own)
            names[row, column] = next(iter(own))
        text = csv_rows([value.columns, *_with_cells(value, names).rows]) + "\n"
        return {f"{stem}.csv": text.encode(errors="backslashreplace"), **files}

    def preview(self, value: Table) -> Preview:
        def texts(cells: Any) -> list[Any]:
            return ["" if cell is None else clipped(str(cell), _PREVIEW_CELL) for cell in cells]

        rows = [row[:_PREVIEW_COLUMNS] for row in value.rows[:_PREVIEW_ROWS]]
        cells, media = list(map(texts, rows)), Table(rows).media()
        room, shown = _PREVIEW_MEDIA_BYTES, 0
        for row, column, medium in media:
            if isinstance(medium, Image):
                small = ImageKind().preview(medium, _THUMBNAIL_SIDE)
            else:
                small = _kind_of(medium).preview(medium)
            room -= len(json.dumps(small))
            if room < 0:
                break
            cells[row][column], shown = small, shown + 1
        caption = joined(
            the_first(_PREVIEW_ROWS, len(value.rows), "rows"),
            the_first(_PREVIEW_COLUMNS, len(value.columns), "columns"),
            the_first(shown, len(media), "media in them"),
        )
        table = {"columns": texts(value.columns[:_PREVIEW_COLUMNS]), "rows": cells}
        return {"table": table, "caption": caption}


def as_text(table: Table) -> Table:
    """A stored table with a word, such as `<image>`, in place of each medium."""
    return _with_cells(table, {(row, column): str(cell) for row, column, cell in table.media()})


def _with_cells(table: Table, cells: Mapping[tuple[int, int], Any]) -> Table:
    if not cells:
        return table
    rows = list(map(list, table.rows))
    for (row, column), cell in cells.items():
        rows[row][column] = cell
    return Table(tuple(map(tuple, rows)), table.columns)


def _kind_of(medium: object) -> Kind[Any]:
    return next(kind for kind in _IN_CELLS.values() if isinstance(medium, kind.wrapper))


def is_frame(value: object) -> bool:
    """Whether it is a data frame or a series. Most values are told without importing narwhals."""
    return any(hasattr(type(value), name) for name in _FRAME_PROTOCOLS) or _is_pandas(value)


def _is_pandas(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame") or is_instance(value, "pandas", "Series")


def _names_and_rows(data: Any, columns: Any) -> _Parts:
    """`columns` names the cells of plain rows, and picks among those that have names already."""
    if columns is not None:
        if isinstance(columns, str) or not hasattr(columns, "__len__"):
            raise TypeError(f"columns must be a list of names, not {type(columns).__name__}")
        check_size(len(columns), MAX_CELLS, "columns")
        columns = columns.tolist() if hasattr(columns, "tolist") else list(columns)
    if _is_pandas(data):
        return _from_pandas(data, columns)
    if is_frame(data):
        return _from_frame(data, columns)
    if isinstance(data, Mapping):
        return _from_columns(data, columns)
    return _from_rows(_items(data), columns)


def _from_frame(data: Any, columns: list[Any] | None) -> _Parts:
    import narwhals as nw

    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("it is a query that has not run: collect its rows first")
    if isinstance(frame, nw.Series):
        frame = frame.alias(frame.name or "value").to_frame()
    elif not isinstance(frame, nw.DataFrame):
        frame = nw.from_arrow(data, backend="pyarrow")
    if columns is not None:
        _check_present(columns, frame.columns)
        frame = frame[:, columns]
    check_size(math.prod(frame.shape), MAX_CELLS, "cells")
    return frame.columns, frame.rows()


def _from_pandas(data: Any, columns: list[Any] | None) -> _Parts:
    """pandas has what narwhals leaves out: an index, and names that repeat or have levels."""
    if data.ndim == 1:
        data = data.to_frame("value" if data.name is None else data.name)
    if columns is not None:
        _check_present(columns, data.columns)
        data = data[columns]
    check_size(max(data.size, len(data)), MAX_CELLS, "cells")
    names = list(data.columns)
    lists = [column.tolist() for _, column in data.items()]
    index = data.index
    if index.names != [None] or not np.array_equal(index.to_numpy(), np.arange(len(index))):
        levels = range(index.nlevels)
        unnamed = ["index"] if index.nlevels == 1 else [f"level_{level}" for level in levels]
        names[:0] = [unnamed[i] if index.names[i] is None else index.names[i] for i in levels]
        lists[:0] = [index.get_level_values(level).tolist() for level in levels]
    return names, list(zip(*lists, strict=True))


def _from_columns(data: Mapping[Any, Any], columns: list[Any] | None) -> _Parts:
    keys = data.keys()  # not `data`: a TensorDict iterates over its batch
    names = list(keys) if columns is None else columns
    _check_present(names, keys)
    lists: list[list[Any]] = []
    for name in names:
        lists.append(_items(data[name]) if _is_series(data[name]) else [data[name]])
        check_size(len(lists[-1]) * len(names), MAX_CELLS, "cells")
        if len(lists[-1]) != len(lists[0]):
            raise ValueError(
                f"its columns differ in length: {names[0]!r} has {len(lists[0])} cells "
                f"and {name!r} has {len(lists[-1])}"
            )
    return names, list(zip(*lists, strict=True))


def _from_rows(rows: list[Any], columns: list[Any] | None) -> _Parts:
    if not rows:
        return columns or [], []
    if all(isinstance(row, Mapping) for row in rows):
        check_size(sum(map(size_of, rows)), MAX_CELLS, "cells")
        rows = [dict(row.items()) for row in rows]
        names = columns or list(dict.fromkeys(name for row in rows for name in row))
        check_size(len(rows) * len(names), MAX_CELLS, "cells")
        return names, [[row.get(name) for name in names] for row in rows] if names else []
    if any(isinstance(row, Mapping) for row in rows):
        raise TypeError("some of its rows are mappings and some are not")
    if columns is None and not any(map(_is_series, rows)):
        columns = ["value"]
    rows = [row if _is_series(row) else [row] for row in rows]
    width = len(rows[0]) if columns is None else len(columns)
    check_size(len(rows) * width, MAX_CELLS, "cells")
    for number, row in enumerate(rows):
        if len(row) != width:
            raise ValueError(f"row {number} has {len(row)} cells, but there are {width} columns")
    names = columns or list(getattr(rows[0], "_fields", range(width)))
    return names, list(map(_items, rows)) if names else []


def _check_present(wanted: list[Any], present: Any) -> None:
    for name in wanted:
        if name not in present:
            raise ValueError(f"it has no column {name!r}")


def _is_series(value: object) -> bool:
    if is_list(value) or hasattr(value, "to_pylist"):
        return True
    return is_array(value) and len(getattr(value, "shape", ())) > 0


def _items(value: Any) -> list[Any]:
    if hasattr(value, "to_pylist"):  # an Arrow column, whose items are Arrow's own scalars
        check_size(len(value), MAX_CELLS, "cells")
        value = value.to_pylist()
    elif is_array(value) and _is_series(value):
        check_size(math.prod(value.shape), MAX_CELLS, "cells")
        if is_torch_tensor(value) or hasattr(value, "toarray"):
            value = as_array(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
            value = value.astype(str)
        if hasattr(value, "tolist"):
            value = value.tolist()
    if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
        raise TypeError(f"a table is a DataFrame, rows or columns, not {type(value).__name__}")
    items = list(islice(value, MAX_CELLS + 1))
    if len(items) > MAX_CELLS:
        raise ValueError(f"it has more cells than the limit, {MAX_CELLS:,}")
    return items


def _heading(name: object) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return encodable("/".join(str(part) for part in parts if part != ""))


def _cell(value: Any) -> Any:
    """A plain value, or the wrapper of a medium, which is yet to be captured."""
    if value is None or type(value) in (float, bool):
        return value
    if isinstance(value, str):
        return encodable(value)
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(value, np.bool_):
        return bool(value)
    number = as_number(value)
    if number is not None:
        return number
    value = from_wandb(value)
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, MEDIA):
        return value
    if is_picture(value):
        return Image(value)
    if is_array(value) and _is_series(value):
        if math.prod(value.shape) > _LONGEST_DESCRIPTION:
            return f"<array of shape {tuple(value.shape)}>"
        value = _items(value)
    nested = isinstance(value, list | tuple | dict | set)
    return encodable((_short.repr(value) if nested else str(value))[:_LONGEST_DESCRIPTION])
