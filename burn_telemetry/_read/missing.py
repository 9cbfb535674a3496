"""The files that a run's folder should have, going by its other files and its records."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from burn_telemetry._journal.files import load_json, read_json
from burn_telemetry._journal.layout import RunFolder, Segment, names_in, numbered
from burn_telemetry._model.records import Media
from burn_telemetry._process.heartbeat import is_alive

_CLAIM = re.compile(r"a(\d+)\.claim")
_RANK_FILE = re.compile(r".*\.r(\d+)\.json")


def missing_files(folder: RunFolder, segments: list[Segment], files: set[str]) -> list[str]:
    """`files` are the names in its `journal/`."""
    problems = []
    listed = names_in(folder.cursors) if "cursors" in files else ()
    cursors = [name for name in listed if not name.startswith(".")]
    ranks = {int(match[1]) for match in map(_RANK_FILE.fullmatch, [*cursors, *files]) if match}
    present = {segment.rank for segment in segments}
    for rank in sorted((ranks | {0} if "summary.json" in files else ranks) - present):
        problems.append(f"the journal of rank {rank} is missing")
    unmade = sorted(name.removesuffix(".unmade") for name in files if name.endswith(".unmade"))
    problems += [f"{name}.journal could not be made, and its records are lost" for name in unmade]
    if 0 in present:
        claims = {int(match[1]): match[0] for match in map(_CLAIM.fullmatch, files) if match}
        for attempt, creator in sorted(({0: "run.json"} | claims).items()):
            name = f"r0-a{attempt}.journal"
            if name in files:
                continue
            overtaken = any(segment.attempt > attempt for segment in segments)
            if overtaken or not is_alive(read_json(folder.journal / creator) or {}):
                problems.append(f"{name} is missing, or that attempt died as it started")
    if "attached" in files:
        attached = folder.journal / "attached"
        journals = numbered(attached, "journal")
        for number in sorted(set(numbered(attached, "claim")) - set(journals)):
            if not is_alive(read_json(attached / f"{number}.claim") or {}):
                problems.append(f"attached/{number}.journal is missing")
    damaged = [name for name in sorted(cursors) if load_json(folder.cursors / name) is None]
    return problems + [f"journal/cursors/{name} is damaged" for name in damaged]


def cut_journals(segments: Iterable[Segment], start: Mapping[str, Any]) -> list[str]:
    """Those that are shorter than when the attempt with this `start` record began."""
    sizes = start.get("earlier")
    if not isinstance(sizes, dict):
        return []
    return [
        f"{segment.label} is cut short: it once had {size} bytes"
        for segment in segments
        if isinstance(size := sizes.get(segment.path.stem), int)
        and segment.path.stat().st_size < size
    ]


def note_media(needs: dict[str, int], events: Iterable[tuple[int, Any]]) -> None:
    """Adds to `needs` each file that the events name, with the least size that it must have."""
    for _, record in events:
        if isinstance(record, Media):
            _note(needs, record.value)


def missing_media(folder: RunFolder, needs: Mapping[str, int]) -> list[str]:
    if not needs:
        return []
    present, lacking = set(names_in(folder.media)), []
    for name, size in needs.items():
        stem, _, suffix = name.rpartition(".")
        if suffix == "raw":  # once it is shrunk, it is in two other files
            owner = stem.partition("-")[0]
            there = name in present or {f"{owner}.index", f"{owner}.shrunk"} <= present
        elif suffix == "npy":  # format 1 replaced a histogram's values by its bins
            there = name in present or f"{stem}.json" in present
        else:
            there = name in present and os.stat(folder.media / name).st_size >= size
        if not there:
            lacking.append(name)
    more = f", as are {len(lacking) - 1} more media files" * (len(lacking) > 1)
    return [f"journal/media/{name} is missing or cut short{more}" for name in lacking[:1]]


def _note(needs: dict[str, int], described: Any) -> None:
    name, at, size = (described.get(key) for key in ("in", "at", "size"))
    if isinstance(name, str) and isinstance(at, int) and isinstance(size, int):
        needs[name] = max(needs.get(name, 0), at + size)
    elif isinstance(name := described.get("file"), str):
        needs[f"{name}.npy"] = 0
    for inner in described.values():
        if isinstance(inner, dict):
            _note(needs, inner)
