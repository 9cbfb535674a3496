"""Stored values in the forms that a browser shows, small enough to mail."""

from __future__ import annotations

import base64
import io
import math
from functools import singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np

from burn_telemetry._destinations.encoding import gif, wav
from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.values import Archetype, Audio, Histogram, Image, Table, Tensor, Video

if TYPE_CHECKING:
    import PIL.Image

_LONGEST_SIDE, _LONGEST_VIDEO_SIDE, _MOST_FRAMES = 360, 200, 48
_SMALL_PNG = 12_000
_MOST_SAMPLES = 160_000
_LONGEST_TEXT, _LONGEST_CELL = 4000, 300
_MOST_ROWS, _MOST_COLUMNS, _MOST_BINS = 50, 30, 256


@singledispatch
def preview(value: object) -> dict[str, Any]:
    """A `Shown` of `types.d.ts`, without its step. Its caption says what was cut."""
    return {"text": "This value is damaged, and cannot be read.", "caption": ""}


@preview.register
def _text(value: str) -> dict[str, Any]:
    cut = _first(_LONGEST_TEXT, len(value), "characters")
    return {"text": value[:_LONGEST_TEXT], "caption": cut}


@preview.register
def _image(value: Image) -> dict[str, Any]:
    pixels = value.drawn()
    picture = _picture(pixels, _LONGEST_SIDE)
    notes = [clipped(value.caption or "", _LONGEST_CELL), _shrunk(picture, pixels)]
    return {"image": _picture_address(picture), "caption": _joined(notes)}


@preview.register
def _video(value: Video) -> dict[str, Any]:
    stride = math.ceil(len(value.data) / _MOST_FRAMES)
    pictures = [_picture(frame, _LONGEST_VIDEO_SIDE) for frame in value.data[::stride]]
    frames = np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])
    skipped = f"{len(frames)} of {len(value.data):,} frames" if stride > 1 else ""
    return {
        "image": _picture_address(pictures[0]),
        "video": _address("image/gif", gif(frames, value.fps / stride)),
        "caption": _joined([skipped, _shrunk(pictures[0], value.data[0])]),
    }


@preview.register
def _audio(value: Audio) -> dict[str, Any]:
    samples = value.data[: _MOST_SAMPLES // value.data.shape[1]]
    seconds, whole = len(samples) / value.sample_rate, len(value.data) / value.sample_rate
    cut = f"the first {seconds:.3g} of {whole:.3g} seconds" if seconds < whole else ""
    return {"audio": _address("audio/wav", wav(samples, value.sample_rate)), "caption": cut}


@preview.register
def _table(value: Table) -> dict[str, Any]:
    def texts(cells: Any) -> list[str]:
        shown = cells[:_MOST_COLUMNS]
        return ["" if cell is None else clipped(str(cell), _LONGEST_CELL) for cell in shown]

    table = {"columns": texts(value.columns), "rows": list(map(texts, value.rows[:_MOST_ROWS]))}
    rows = _first(_MOST_ROWS, len(value.rows), "rows")
    columns = _first(_MOST_COLUMNS, len(value.columns), "columns")
    return {"table": table, "caption": _joined([rows, columns])}


@preview.register
def _histogram(value: Histogram) -> dict[str, Any]:
    merged = max(1, math.ceil(len(value.counts) / _MOST_BINS))
    counts = [sum(value.counts[at : at + merged]) for at in range(0, len(value.counts), merged)]
    edges = [*value.edges[:-1:merged], *value.edges[-1:]]
    notes = [
        f"{sum(counts):,} values",
        f"{value.non_finite:,} more are not finite" if value.non_finite else "",
        f"{merged} bins to a bar" if merged > 1 else "",
    ]
    drawable = {"counts": counts, "edges": np.nan_to_num(np.array(edges, float)).tolist()}
    return {"histogram": drawable, "caption": _joined(notes)}


@preview.register
def _tensor(value: Tensor) -> dict[str, Any]:
    text = clipped(np.array2string(value.data, threshold=100, edgeitems=2), _LONGEST_TEXT)
    return {"text": text, "caption": f"{value.data.dtype} of shape {value.data.shape}"}


@preview.register
def _archetype(value: Archetype) -> dict[str, Any]:
    return {"text": f"{value.kind}: only Rerun's viewer shows it.", "caption": ""}


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _first(most: int, count: int, things: str) -> str:
    return f"the first {most:,} of {count:,} {things}" if count > most else ""


def _joined(notes: list[str]) -> str:
    return "; ".join(filter(None, notes))


def _picture(pixels: Array, longest_side: int) -> PIL.Image.Image:
    import PIL.Image

    picture = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((longest_side, longest_side))
    return picture


def _shrunk(picture: PIL.Image.Image, pixels: Array) -> str:
    height, width = pixels.shape[:2]
    return "" if picture.size == (width, height) else f"shrunk from {width}x{height}"


def _picture_address(picture: PIL.Image.Image) -> str:
    forms = {"png": io.BytesIO()}
    picture.save(forms["png"], "PNG")
    if forms["png"].tell() > _SMALL_PNG and picture.mode != "RGBA":
        picture.save(forms.setdefault("jpeg", io.BytesIO()), "JPEG", quality=85)
    kind = min(forms, key=lambda kind: forms[kind].tell())
    return _address(f"image/{kind}", forms[kind].getvalue())


def _address(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
