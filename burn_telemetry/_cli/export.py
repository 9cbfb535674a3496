"""`burn-telemetry export`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from burn_telemetry._cli import viewing
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.frames import Piece, PointFrame
from burn_telemetry._compare.media import write_media
from burn_telemetry._compare.sweep import warn_of_damage
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._model.csv_text import csv_rows
from burn_telemetry._model.requirements import require_modules

_PIECE_ROWS = 1 << 16
_ROW_GROUP = 1 << 18


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The column `time` is Unix time, and a config key that is named like another column "
        "becomes config/<key>. --all adds the column `attempt`, which is -1 for an attached job, "
        "and --rank adds `rank`. In Parquet, `value` is float64. In CSV, text that a spreadsheet "
        "would run as a formula starts with an added '. --media writes <run>/<name>/<step> files "
        "and lists them in index.csv: images as PNG, with their boxes and masks; video as GIF, "
        "which has 256 colours; audio as 16-bit WAV; text as TXT; tables as CSV; histograms as "
        "JSON; tensors as NPY; and Rerun's types as Arrow streams. Media that was "
        "logged as a file stays as it is. Images and video need Pillow."
    )
    viewing.add_folders(parser)
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="the numbers, in a .csv or .parquet file, or - for CSV on standard output",
    )
    output.add_argument(
        "--media", metavar="FOLDER", help="the images, video, audio, text and tables, as files"
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="GLOB",
        help="only these metrics; may be repeated",
    )
    parser.add_argument(
        "--all", action="store_true", help="also the points that were replaced or rewound"
    )
    parser.add_argument(
        "--rank", type=_rank, default=0, metavar="N|all", help="whose values (default: 0)"
    )
    viewing.add_json(parser)


def _rank(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a rank's number or all, not {text!r}")
    return text if text == "all" else int(text)


def run(args: argparse.Namespace) -> int:
    entries = _export_numbers(args) if args.media is None else _export_media(args)
    warn_of_damage(entry for entry in entries if not entry.too_new)
    viewing.fail_if_too_new(entries)
    return 0


def _export_media(args: argparse.Namespace) -> list[Entry]:
    entries, folder = viewing.finder(args).read(), Path(os.path.expanduser(args.media))
    files = write_media(entries, folder, args.metric, all=args.all, rank=args.rank)
    counts = {"runs": sum(bool(entry.id) for entry in entries), "files": len(files)}
    viewing.tell_written(args, folder, counts, sum(file.stat().st_size for file in files))
    return entries


def _export_numbers(args: argparse.Namespace) -> list[Entry]:
    path = Path(os.path.expanduser(args.output))
    suffix = path.suffix.lower()
    if args.output == "-" and args.json:
        args.parser.error("--json needs standard output, so give -o a file")
    if args.output != "-" and suffix not in (".csv", ".parquet"):
        args.parser.error(
            f"the output must end in .csv or .parquet, not {args.output!r}; for a folder of images "
            "and other media, use --media"
        )
    if suffix == ".parquet":
        require_modules("Parquet", {"pyarrow": "burn-telemetry[pandas]"}, load=True)
    entries = viewing.finder(args).read()
    frame = PointFrame(entries, args.metric if entries else (), all=args.all, rank=args.rank)
    if args.output == "-":
        _write_csv(sys.stdout, frame, escaped=True)
        return entries
    with viewing.replacing(path) as draft:
        if suffix == ".parquet":
            points = _write_parquet(draft, frame)
        else:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                points = _write_csv(file, frame)
    viewing.tell_written(args, path, {"runs": sum(bool(e.id) for e in entries), "points": points})
    return entries


def _pieces(frame: PointFrame) -> Iterator[Piece]:
    for labels, arrays in frame.pieces():
        for start in range(0, len(arrays[0]), _PIECE_ROWS):
            yield labels, [array[start : start + _PIECE_ROWS] for array in arrays]


def _write_csv(file: TextIO, frame: PointFrame, *, escaped: bool = False) -> int:
    # Not the csv module: it would quote each run's cells anew for every point.
    file.write(csv_rows([frame.titles], escaped=escaped) + "\n")
    points, split = 0, len(frame.numbers)
    for labels, arrays in _pieces(frame):
        start = csv_rows([labels], escaped=escaped) + ","
        columns = [map(repr, array.tolist()) for array in arrays[:split]]
        counters = [["" if v != v else repr(v) for v in array.tolist()] for array in arrays[split:]]
        rows = map(",".join, zip(*columns, *counters, strict=True))
        file.write(start + f"\n{start}".join(rows) + "\n")
        points += len(arrays[0])
    return points


def _write_parquet(path: Path, frame: PointFrame) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    types = [kinds[kind] for kind in (*frame.labels.values(), str, *frame.numbers.values())]
    types += [pa.float64()] * (len(frame.titles) - len(types))
    schema = pa.schema(zip(map(_encodable, frame.titles), types, strict=True))
    points, waiting, batches, split = 0, 0, [], len(frame.numbers)
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for labels, arrays in _pieces(frame):
            rows = len(arrays[0])
            columns = [
                pa.repeat(pa.scalar(_encodable(label), kind), rows)
                for label, kind in zip(labels, types, strict=False)
            ]
            columns += [a.astype(t) for a, t in zip(arrays, frame.numbers.values(), strict=False)]
            columns += [pa.array(array.astype(float), from_pandas=True) for array in arrays[split:]]
            batches.append(pa.record_batch(columns, schema=schema))
            points, waiting = points + rows, waiting + rows
            if waiting >= _ROW_GROUP:
                writer.write_table(pa.Table.from_batches(batches))
                waiting, batches = 0, []
        writer.write_table(pa.Table.from_batches(batches, schema))
    return points


def _encodable(value: Any) -> Any:
    return utf8(value) if isinstance(value, str) else value
