"""Values other than numbers: described in the journal, their arrays in files beside it."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import re
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from burn_telemetry._capture.binning import bin_values
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Tensor, Text, Value, Video

# Smaller arrays go into the journal itself, which spares a shared file system the inodes.
_INLINE = 2 << 10
_INLINE_WITHOUT_DISK = 4 << 20
_FILE_NAME = re.compile(r"[0-9a-f]{16}")
_BINNED = ("counts", "edges", "sum", "sum_squares", "non_finite")
#: What a description holds of each kind, besides the array in its `data`.
_FIELDS: dict[Any, tuple[str, ...]] = {
    Text: (),
    Table: ("columns", "rows"),
    Histogram: ("bins", *_BINNED),
    Tensor: (),
    Image: ("caption",),
    Video: ("fps",),
    Audio: ("sample_rate",),
}
_KINDS = {kind.__name__.lower(): kind for kind in _FIELDS}


class MediaStore:
    """The `media/` folder of one run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unbinned: deque[tuple[str, int]] = deque()

    def put(self, value: Value) -> dict[str, Any]:
        """Stores a captured value as it is, with no encoding, and returns its description."""
        if isinstance(value, Text):
            return {"kind": "text", "text": str(value)}
        fields = {"kind": type(value).__name__.lower()} | {
            name: getattr(value, name) for name in _FIELDS[type(value)]
        }
        if isinstance(value, Histogram) and value.values is not None:
            where = self._put_array(value.values)
            if "file" in where:
                self._unbinned.append((where["file"], value.bins))
            return {"kind": "histogram", "bins": value.bins, **where}
        return fields | self._put_array(value.data) if hasattr(value, "data") else fields

    def get(self, described: dict[str, Any]) -> Value:
        kind = _KINDS[described["kind"]]
        if kind is Text:
            return Text(described["text"])
        if kind is Table:
            return Table(tuple(map(tuple, described["rows"])), tuple(described["columns"]))
        if kind is Histogram:
            return self._get_histogram(described)
        return kind(self._get_array(described), **{n: described[n] for n in _FIELDS[kind]})

    def compact(self) -> None:
        """Replaces the raw values of histograms by their bins, away from the caller's thread."""
        for _ in range(len(self._unbinned)):
            with contextlib.suppress(OSError, IndexError, ValueError):
                name, bins = self._unbinned.popleft()
                histogram = bin_values(self._get_array({"file": name}), bins)
                write_json(self._path(name, ".json"), _binned(histogram))
                self._path(name, ".npy").unlink()

    def _get_histogram(self, described: dict[str, Any]) -> Histogram:
        bins = described["bins"]
        binned: dict[str, Any] | None = described
        if "counts" not in described:
            try:
                return bin_values(self._get_array(described), bins)
            except FileNotFoundError:
                binned = read_json(self._path(described["file"], ".json"))
        if binned is None:
            raise ValueError(f"the file media/{described['file']}.json is missing or damaged")
        fields = {name: binned[name] for name in _BINNED}
        fields.update(counts=tuple(binned["counts"]), edges=tuple(binned["edges"]))
        return Histogram(bins=bins, **fields)

    def _put_array(self, array: Any) -> dict[str, str]:
        if array.nbytes > _INLINE:
            name = os.urandom(8).hex()
            path = self._path(name, ".npy")
            try:
                self._folder.mkdir(exist_ok=True)
                np.save(path, array, allow_pickle=False)
                return {"file": name}
            except OSError:
                with contextlib.suppress(OSError):
                    path.unlink()
                if array.nbytes > _INLINE_WITHOUT_DISK:
                    raise
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        return {"npy": base64.b64encode(buffer.getvalue()).decode()}

    def _get_array(self, where: dict[str, Any]) -> Any:
        if "npy" in where:
            return np.load(io.BytesIO(base64.b64decode(where["npy"])), allow_pickle=False)
        return np.load(self._path(where["file"], ".npy"), allow_pickle=False)

    def _path(self, name: str, suffix: str) -> Path:
        if not _FILE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not the name of a media file")
        return self._folder / (name + suffix)


def _binned(histogram: Histogram) -> dict[str, Any]:
    return {name: getattr(histogram, name) for name in _BINNED}
