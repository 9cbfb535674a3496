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


class MediaStore:
    """The `media/` folder of one run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unbinned: deque[tuple[str, int]] = deque()

    def put(self, value: Value) -> dict[str, Any]:
        """Stores a captured value as it is, with no encoding, and returns its description."""
        if isinstance(value, Text):
            return {"kind": "text", "text": str(value)}
        if isinstance(value, Table):
            return {"kind": "table", "columns": value.columns, "rows": value.rows}
        if isinstance(value, Histogram):
            if value.values is None:
                return {"kind": "histogram", "bins": value.bins, **_binned(value)}
            where = self._put_array(value.values)
            if "file" in where:
                self._unbinned.append((where["file"], value.bins))
            return {"kind": "histogram", "bins": value.bins, **where}
        where = self._put_array(value.data)
        if isinstance(value, Image):
            return {"kind": "image", "caption": value.caption, **where}
        if isinstance(value, Video):
            return {"kind": "video", "fps": value.fps, **where}
        if isinstance(value, Audio):
            return {"kind": "audio", "sample_rate": value.sample_rate, **where}
        return {"kind": "tensor", **where}

    def get(self, described: dict[str, Any]) -> Value:
        kind = described["kind"]
        if kind == "text":
            return Text(described["text"])
        if kind == "table":
            return Table(tuple(map(tuple, described["rows"])), tuple(described["columns"]))
        if kind == "histogram":
            return self._get_histogram(described)
        data = self._get_array(described)
        if kind == "image":
            return Image(data, caption=described["caption"])
        if kind == "video":
            return Video(data, described["fps"])
        if kind == "audio":
            return Audio(data, described["sample_rate"])
        if kind == "tensor":
            return Tensor(data)
        raise ValueError(f"unknown kind of value {kind!r}")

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
