"""`burn-telemetry export`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from burn_telemetry._cli import viewing
from burn_telemetry._compare.criterion import matching, metric_names
from burn_telemetry._compare.discovery import Entry, Finder
from burn_telemetry._compare.frames import PointFrame, columns_of, numbers_of
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.sweep import warn_of_damage
from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.requirements import require_modules

#: Rows that share their first cells: those cells, and the other columns.
Piece = tuple[list[Any], list[Array]]

_PIECE_ROWS = 1 << 16
_ROW_GROUP = 1 << 18
# Spreadsheets read the full-width forms as the plain ones.
_FORMULA_STARTS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="a .csv or .parquet file, or - for CSV on standard output",
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="GLOB",
        help="only these metrics; may be repeated",
    )
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = Path(os.path.expanduser(args.output))
    suffix = path.suffix.lower()
    if args.output == "-" and args.json:
        args.parser.error("--json needs standard output, so give -o a file")
    if args.output != "-" and suffix not in (".csv", ".parquet"):
        args.parser.error(f"the output must end in .csv or .parquet, not {args.output!r}")
    if suffix == ".parquet":
        require_modules("Parquet", {"pyarrow": "burn-telemetry[pandas]"}, load=True)
    entries = Finder(*args.dirs).read()
    frame = PointFrame(entries)
    pieces = _pieces(entries, frame, matching(args.metric, metric_names(entries)))
    if args.output == "-":
        _write_csv(sys.stdout, frame, pieces)
    else:
        with viewing.replacing(path) as draft:
            if suffix == ".parquet":
                points = _write_parquet(draft, frame, pieces)
            else:
                with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as f:
                    points = _write_csv(f, frame, pieces)
        runs = sum(entry.state is not None for entry in entries)
        viewing.tell_written(args, path, {"runs": runs, "points": points})
    warn_of_damage(entry for entry in entries if not entry.too_new)
    viewing.fail_if_too_new(entries)
    return 0


def _pieces(entries: list[Entry], frame: PointFrame, names: list[str]) -> Iterator[Piece]:
    for entry in track(entries, "exporting runs"):
        labels = frame.labels_of(entry)
        for series in numbers_of(columns_of(entry), names):
            arrays = frame.arrays_of(series)
            for start in range(0, len(series), _PIECE_ROWS):
                yield [*labels, series.name], [a[start : start + _PIECE_ROWS] for a in arrays]


def csv_cell(value: object) -> str:
    """Text is quoted, and marked with an apostrophe where a spreadsheet would run it."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    if value.lstrip().startswith(_FORMULA_STARTS) or not value[:1].isprintable():
        value = f"'{value}"
    return '"' + value.replace('"', '""').replace("\0", "\\x00") + '"'


def _write_csv(file: TextIO, frame: PointFrame, pieces: Iterable[Piece]) -> int:
    # Not the csv module: it would quote each run's cells anew for every point.
    file.write(",".join(map(csv_cell, frame.titles)) + "\n")
    points = 0
    for labels, arrays in pieces:
        start = ",".join(map(csv_cell, labels)) + ","
        columns = [map(repr, array.tolist()) for array in arrays[:4]]
        counters = [["" if v != v else repr(v) for v in array.tolist()] for array in arrays[4:]]
        rows = map(",".join, zip(*columns, *counters, strict=True))
        file.write(start + f"\n{start}".join(rows) + "\n")
        points += len(arrays[0])
    return points


def _write_parquet(path: Path, frame: PointFrame, pieces: Iterable[Piece]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    types = [kinds[kind] for kind in (*frame.labels.values(), str, int, int)]
    types += [pa.float64()] * (len(frame.titles) - len(types))
    schema = pa.schema(zip(map(_encodable, frame.titles), types, strict=True))
    points, waiting, batches = 0, 0, []
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for labels, arrays in pieces:
            rows = len(arrays[0])
            columns = [
                pa.repeat(pa.scalar(_encodable(label), kind), rows)
                for label, kind in zip(labels, types, strict=False)
            ]
            columns += [array.astype(np.int64) for array in arrays[:2]]
            columns += [array.astype(float) for array in arrays[2:4]]
            columns += [pa.array(array.astype(float), from_pandas=True) for array in arrays[4:]]
            batches.append(pa.record_batch(columns, schema=schema))
            points, waiting = points + rows, waiting + rows
            if waiting >= _ROW_GROUP:
                writer.write_table(pa.Table.from_batches(batches))
                waiting, batches = 0, []
        writer.write_table(pa.Table.from_batches(batches, schema))
    return points


def _encodable(value: Any) -> Any:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
