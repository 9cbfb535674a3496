"""Arrays, PIL images and figures as the uint8 pixels of an image or a video."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import as_array, check_size, is_list
from burn_telemetry._capture.kinds.kind import data_url, file_of, is_file
from burn_telemetry._capture.numbers import is_instance, is_torch_tensor
from burn_telemetry._model.media_formats import (
    MAX_PIXELS,
    MAX_VIDEO_PIXELS,
    MediaFile,
    as_picture,
    read_image,
)
from burn_telemetry._model.values import Image

_SMALL_PNG = 12_000
_CHANNELS = (1, 3, 4)
_GAP = 2
# Between tiles. Black would not show between images on black, such as digits.
_GREY = 128


def is_picture(value: object) -> bool:
    """Whether `value` is an image by its type alone."""
    return (
        isinstance(value, Image)
        or is_instance(value, "PIL.Image", "Image")
        or is_instance(value, "matplotlib.figure", "Figure")
        or is_instance(value, "matplotlib.axes", "Axes")
    )


def image_pixels(data: Any, layout: str | None = None) -> Any:
    """uint8 HWC. A batch becomes a grid."""
    return _grid(_frames(data, _letters(layout), MAX_PIXELS, video=False))[0]


def video_pixels(data: Any, layout: str | None = None) -> Any:
    """uint8 THWC. A batch of videos becomes one video of a grid."""
    return _grid(_frames(data, _letters(layout), MAX_VIDEO_PIXELS, video=True))


def _frames(data: Any, layout: str | None, most: int, *, video: bool) -> Any:
    """uint8 NTHWC."""
    if is_list(data) and len(data) and is_file(data[0]):
        data = [Image(item) for item in data]
    outer = "T" if video else "N"
    if is_list(data) and len(data) and (is_picture(data[0]) or getattr(data[0], "ndim", 0) > 1):
        inner = layout and layout.removeprefix(outer)
        if any(is_picture(x) or getattr(x, "shape", None) != data[0].shape for x in data):
            images = _on_one_canvas(data, inner, most)
            return images[None] if video else images[:, None]
        # Stacked first, so that all of them get the same brightness.
        layout = outer + (inner or _guess(data[0].shape, is_torch_tensor(data[0]), video=False))
    elif is_picture(data):
        if video:
            raise TypeError("a video is an array or a list of images, not one image")
        return _picture(data)[None, None]
    array = as_array(data, most * max(_CHANNELS))
    layout = layout or _guess(array.shape, is_torch_tensor(data), video=video)
    if len(layout) != array.ndim or ("T" in layout) != video:
        raise ValueError(
            f"the layout {layout!r} does not fit {_noun(video)} of shape {array.shape}"
        )
    missing = "".join(letter for letter in "NTHWC" if letter not in layout)
    array = array[(None,) * len(missing)].transpose([(missing + layout).index(x) for x in "NTHWC"])
    if array.shape[-1] not in _CHANNELS:
        raise ValueError(f"it has {array.shape[-1]} channels, and {_noun(video)} has 1, 3 or 4")
    if not array.size:
        raise ValueError("it has no pixels")
    check_size(array.size // array.shape[-1], most, "pixels")
    return _as_bytes(array)


def _noun(video: bool) -> str:
    return "a video" if video else "an image"


def _letters(layout: object) -> str | None:
    if layout is None:
        return None
    letters = str(layout).upper().replace("B", "N")
    if len(set(letters)) < len(letters) or not set("HW") <= set(letters) <= set("NTHWC"):
        raise ValueError(f"the layout {layout!r} is not made of H, W and any of N, T, C, once each")
    return letters


def _guess(shape: tuple[int, ...], channels_first: bool, *, video: bool) -> str:
    rank = len(shape) - video
    if not 2 <= rank <= 4:
        forms = "THW, THWC or TCHW" if video else "HW, HWC or CHW"
        raise ValueError(f"{_noun(video)} is {forms}, or a batch, not of shape {tuple(shape)}")
    lead = "N" * (rank == 4) + "T" * video
    if rank == 2:
        return lead + "HW"
    first, last = (n if n in _CHANNELS else math.inf for n in (shape[-3], shape[-1]))
    if first == last == math.inf:
        if rank == 3 and not video and shape[-1] != 2:
            return "NHW"
        raise ValueError(f"no axis of its shape {tuple(shape)} holds 1, 3 or 4 channels")
    return lead + ("CHW" if first < last or (first == last and channels_first) else "HWC")


def _as_bytes(array: Any) -> Any:
    """Values beyond the usual range are scaled to fit, since clipping would hide them."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "b":
        return array * np.uint8(255)
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind != "f" and low >= 0 and high <= 255:
        return array.astype(np.uint8)
    if not math.isfinite(low + high):
        finite = array[np.isfinite(array)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if low >= 0:
        # Below half of the first grey level, every pixel would round to black.
        low, high = 0.0, high if low < high < 0.5 / 255 else max(high, 1.0)
    elif low == high:
        high = 0.0
    # Halved, so that the width of the range cannot overflow.
    work = np.float32 if 1e-30 < high - low < 1e30 and array.itemsize <= 4 else np.float64
    scaled = np.multiply(array, 0.5, dtype=work)
    scaled -= low / 2
    scaled /= (high / 2 - low / 2) or 1.0
    scaled *= 255
    scaled += 0.5
    return np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)  # NaN is 0


def _picture(value: Any) -> Any:
    if isinstance(value, Image):
        file = file_of(value, "image")
        return read_image(file) if file else image_pixels(value.data, value.layout)
    if not is_instance(value, "PIL.Image", "Image"):
        return _rendered(value.figure.figure)  # twice, for axes in a subfigure
    check_size(value.width * value.height, MAX_PIXELS, "pixels")
    if value.mode == "La":
        value = value.convert("LA")
    if value.mode in ("LA", "PA", "RGBa") or (value.mode == "P" and value.has_transparency_data):
        value = value.convert("RGBA")
    elif value.mode.partition(";")[0] not in ("1", "L", "I", "F", "RGB", "RGBA"):
        value = value.convert("RGB")
    array = np.asarray(value)
    return image_pixels(array, "HWC"[: array.ndim])


def _rendered(figure: Any) -> Any:
    """Drawn now, as matplotlib is not thread-safe. The figure stays as it was, and open."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    check_size(int(figure.bbox.width * figure.bbox.height), MAX_PIXELS, "pixels")
    own = figure.canvas
    try:
        canvas: Any = own if type(own) is FigureCanvasAgg else FigureCanvasAgg(figure)
        canvas.draw()
        rgba = np.asarray(canvas.buffer_rgba())
    finally:
        figure.set_canvas(own)
    return rgba[..., : 3 if rgba[..., 3].min() == 255 else 4].copy()


def _on_one_canvas(items: Any, layout: str | None, most: int) -> Any:
    """Images of any sizes and channels as NHWC, each at the top left."""
    images, height, width = [], 0, 0
    for item in items:
        if is_list(item):
            item = as_array(item)
        images.append(image := image_pixels(item, layout))
        height, width = max(height, image.shape[0]), max(width, image.shape[1])
        check_size(len(items) * height * width, most, "pixels")
    channels = max(image.shape[2] for image in images)
    canvas = np.zeros((len(images), height, width, channels), np.uint8)
    for tile, image in zip(canvas, images, strict=True):
        window = tile[: image.shape[0], : image.shape[1]]
        window[..., :3] = image[..., :3]
        window[..., 3:] = image[..., 3:] if image.shape[2] == 4 else 255
    return canvas


def _grid(batch: Any) -> Any:
    """NTHWC as THWC, tiled row by row."""
    count, frames, height, width, channels = batch.shape
    if count == 1:
        return np.ascontiguousarray(batch[0])
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    gap = min(_GAP, height, width)
    tiles = np.full((rows * columns, frames, height + gap, width + gap, channels), _GREY, np.uint8)
    tiles[:count, :, :height, :width] = batch
    grid = tiles.reshape(rows, columns, *tiles.shape[1:]).transpose(2, 0, 3, 1, 4, 5)
    grid = grid.reshape(frames, rows * (height + gap), columns * (width + gap), channels)
    return np.ascontiguousarray(grid[:, :-gap, :-gap])


def shrunk(pixels: Any, longest_side: int) -> tuple[Any, str]:
    """The pixels for a preview, and a note if they are fewer."""
    picture = as_picture(pixels)
    picture.thumbnail((longest_side, longest_side))
    height, width = pixels.shape[:2]
    note = "" if picture.size == (width, height) else f"shrunk from {width}x{height}"
    return np.atleast_3d(np.asarray(picture)), note


def picture_url(pixels: Any) -> str:
    """As a PNG, or as a JPEG where that is large and the JPEG is smaller."""
    picture, forms = as_picture(pixels), {".png": io.BytesIO()}
    picture.save(forms[".png"], "PNG")
    if forms[".png"].tell() > _SMALL_PNG and picture.mode != "RGBA":
        picture.save(forms.setdefault(".jpg", io.BytesIO()), "JPEG", quality=85)
    suffix = min(forms, key=lambda suffix: forms[suffix].tell())
    return data_url("image", MediaFile(suffix, forms[suffix].getvalue()))
