"""Whether the files that a run's media are in are still there, without reading them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from burn_telemetry._journal.layout import RunFolder, names_in
from burn_telemetry._model.records import Media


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
