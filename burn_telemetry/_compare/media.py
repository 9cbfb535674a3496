"""Logged images, video, audio, text, tables, histograms and tensors as ordinary files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from burn_telemetry._capture.kinds import kind_of
from burn_telemetry._compare.criterion import matching
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.frames import columns_of, sources
from burn_telemetry._compare.progress import track
from burn_telemetry._model.csv_text import csv_rows
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.naming import SweepNames
from burn_telemetry._read.columns import Columns, Point

INDEX = "index.csv"
_INDEX_TITLES = ("file", "run", "run_id", "rank", "name", "step", "epoch", "time", "caption")


def write_media(
    entries: Sequence[Entry],
    folder: Path,
    patterns: Sequence[str] = (),
    *,
    all: bool = False,
    rank: int | str = 0,
) -> list[Path]:
    """Writes `<run>/<name>/<step>.<kind>` and an index of them. Returns the files."""
    if folder.exists() and not (folder / INDEX).exists() and any(folder.iterdir()):
        raise TelemetryError(f"{folder} holds other files: give a new folder for the media")
    rows: list[Sequence[Any]] = []
    run_folders, logged = SweepNames(), dict[str, None]()
    try:
        for number, (entry, each) in enumerate(track(sources(entries, rank), "writing media")):
            columns, name_folders = columns_of(entry, each if rank else None), SweepNames()
            own = run_folders.unique(entry.name + f",rank={each}" * bool(rank), number)
            logged |= dict.fromkeys(names := columns.names(all=all))
            for index, name in enumerate(n for n in names if _is_chosen(n, patterns)):
                below = Path(own, name_folders.unique(name, index))
                for stem, point in _values(columns, name, all):
                    for file, data in kind_of(point.value).files(point.value, stem).items():
                        (folder / below).mkdir(parents=True, exist_ok=True)
                        (folder / below / file).write_bytes(data)
                        where = (f"{below}/{file}", entry.name, entry.id, each, name)
                        rows.append((*where, *point[1:4], getattr(point.value, "caption", None)))
        matching(patterns, list(logged))
        folder.mkdir(parents=True, exist_ok=True)
        listing = csv_rows([_INDEX_TITLES, *rows]) + "\n"
        (folder / INDEX).write_bytes(listing.encode(errors="backslashreplace"))
    except OSError as error:
        raise TelemetryError(f"cannot write in {folder}: {error.strerror or error}") from None
    return [folder / row[0] for row in rows]


def _is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or name in patterns or any(fnmatchcase(name, each) for each in patterns)


def _values(columns: Columns, name: str, all: bool) -> Iterator[tuple[str, Point]]:
    """Read one at a time, each with a file name that sorts by step."""
    series, seen = columns.unresolved(name, all=all), Counter[int]()
    for point in series if series.value.dtype == object else ():
        value = columns.resolve(point.value)
        if value is not None and not isinstance(value, int | float):
            seen[point.step] += 1
            again = f"-{seen[point.step]}" * (seen[point.step] > 1)
            yield f"{point.step:08}{again}", point._replace(value=value)
