"""Values other than numbers, as the descriptions that a journal holds of them."""

from __future__ import annotations

import contextlib
import json
import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._capture.binning import bin_values
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media_files import INLINE, Location, MediaFiles, Shrink
from burn_telemetry._model.values import (
    Archetype,
    Audio,
    Histogram,
    Image,
    Table,
    Tensor,
    Text,
    Value,
    Video,
)

Description = dict[str, Any]

_BINNED = ("counts", "edges", "sum", "sum_squares", "non_finite")
_PIECE = 1 << 22


class MediaStore:
    """The media of one run.

    With `background`, large histograms and videos are stored raw, and some other thread is to call
    `compact`. Without it they are binned and compressed at once.
    """

    def __init__(self, folder: RunFolder, *, background: bool = True) -> None:
        self._files = MediaFiles(folder)
        self._background = background
        self.compact = self._files.compact

    def put(self, value: Value) -> Description:
        """Stores a captured value. Raises `OSError` if it fits neither the disk nor a frame."""
        return {"kind": type(value).__name__.lower(), **_CODECS[type(value)].put(self, value)}

    def get(self, described: Description) -> Value:
        """Raises `ValueError` if the value is damaged or gone, and `OSError` if reading failed."""
        if described["kind"] not in _BY_KIND:
            raise ValueError(f"unknown kind of value {described['kind']!r}")
        return _BY_KIND[described["kind"]].get(self, described)

    def _put_raw(self, array: Any, shrink: Shrink) -> Location | None:
        if self._background and array.nbytes > INLINE:
            # Where the raw array finds no room, the caller stores the smaller form.
            with contextlib.suppress(OSError):
                return self._files.put_raw(array, shrink)
        return None

    def _put_histogram(self, histogram: Histogram) -> Description:
        values, bins = histogram.values, histogram.bins
        if values is None:
            return {"bins": bins, **_binned(histogram)}
        if values.nbytes <= INLINE:
            return {"bins": bins, **self._files.put(values)}
        raw = self._put_raw(values, partial(_binned_json, bins))
        return {"bins": bins, **(raw or _binned(bin_values(values, bins)))}

    def _get_histogram(self, described: Description) -> Histogram:
        bins, binned = described["bins"], described
        if "slot" in described:
            from_raw = partial(_binned_json, bins)
            binned = json.loads(self._files.get_shrunk(described, from_raw, bytes))
        elif "counts" not in described:
            try:
                return bin_values(self._files.get(described), bins)
            except ValueError:
                if "file" not in described:
                    raise
                binned = json.loads(self._files.read(f"{described['file']}.json"))  # format 1
        fields = {name: binned[name] for name in _BINNED}
        fields.update(counts=tuple(binned["counts"]), edges=tuple(binned["edges"]))
        return Histogram(bins=bins, **fields)

    def _put_video(self, video: Video) -> Description:
        where = self._put_raw(video.data, _deflate) or self._put_deflated(video.data)
        return {"fps": video.fps, **where}

    def _put_image(self, image: Image) -> Description:
        described = {"caption": image.caption, **self._files.put(image.data)}
        if image.boxes or image.masks or image.classes:
            masks = {name: self._put_deflated(ids) for name, ids in image.masks.items()}
            described.update(boxes=image.boxes, masks=masks, classes=image.classes)
        return described

    def _get_image(self, described: Description) -> Image:
        return Image(
            self._files.get(described),
            caption=described["caption"],
            boxes=[dict(box) for box in described.get("boxes", ())],
            masks={n: self._get_deflated(where) for n, where in described.get("masks", {}).items()},
            classes={int(key): name for key, name in described.get("classes", {}).items()},
        )

    def _put_deflated(self, array: Any) -> Location:
        where = self._files.put(np.frombuffer(_deflate(array), np.uint8))
        return {"deflated": where, "dtype": array.dtype.str, "shape": array.shape}

    def _get_deflated(self, where: Location) -> Any:
        if "slot" in where:
            return self._files.get_shrunk(where, np.asarray, partial(_inflate, where))
        if "deflated" in where:
            return _inflate(where, self._files.get(where["deflated"]))
        return self._files.get(where)  # format 1


class _Codec(NamedTuple):
    put: Callable[[MediaStore, Any], Description]
    get: Callable[[MediaStore, Description], Value]


def _array_with(kind: Any, /, **keys: str) -> _Codec:
    """For a kind that is an array in `data`, and the fields that go under these keys."""
    return _Codec(
        lambda store, value: (
            {key: getattr(value, name) for name, key in keys.items()} | store._files.put(value.data)
        ),
        lambda store, found: kind(
            data=store._files.get(found), **{name: found[key] for name, key in keys.items()}
        ),
    )


_CODECS: dict[type, _Codec] = {
    Text: _Codec(lambda _, text: {"text": str(text)}, lambda _, found: Text(found["text"])),
    Table: _Codec(
        lambda _, table: {"columns": table.columns, "rows": table.rows},
        lambda _, found: Table(tuple(map(tuple, found["rows"])), tuple(found["columns"])),
    ),
    Histogram: _Codec(MediaStore._put_histogram, MediaStore._get_histogram),
    Image: _Codec(MediaStore._put_image, MediaStore._get_image),
    Video: _Codec(
        MediaStore._put_video, lambda store, found: Video(store._get_deflated(found), found["fps"])
    ),
    Tensor: _array_with(Tensor),
    Audio: _array_with(Audio, sample_rate="sample_rate"),
    Archetype: _array_with(Archetype, kind="archetype", static="static"),
}
_BY_KIND = {kind.__name__.lower(): codec for kind, codec in _CODECS.items()}


def _binned(histogram: Histogram) -> Description:
    return {name: getattr(histogram, name) for name in _BINNED}


def _binned_json(bins: int, values: Any) -> bytes:
    return json.dumps(_binned(bin_values(values, bins))).encode()


def _deflate(array: Any) -> bytes:
    """Integers, as the difference of each frame or row from the one before, through zlib."""
    sample = np.diff(array[len(array) // 2 :][:2], axis=0).tobytes()[:_PIECE]
    # The thorough level is quick on simple pictures, and slow for little gain on noise.
    compressor = zlib.compressobj(6 if len(zlib.compress(sample, 1)) <= len(sample) / 4 else 1)
    parts, stride = [compressor.compress(array[0].tobytes())], 1 + _PIECE // array[0].nbytes
    for start in range(0, len(array) - 1, stride):
        parts.append(compressor.compress(np.diff(array[start:][: stride + 1], axis=0).tobytes()))
    return b"".join((*parts, compressor.flush()))


def _inflate(where: Location, data: Any) -> Any:
    dtype = np.dtype(where["dtype"])
    try:
        plain = zlib.decompressobj().decompress(
            data, math.prod(where["shape"]) * dtype.itemsize + 1
        )
    except zlib.error as error:
        raise ValueError(f"its compressed data is damaged: {error}") from None
    array = np.frombuffer(plain, dtype).reshape(where["shape"]).copy()
    for index in range(1, len(array)):
        array[index] += array[index - 1]
    return array
