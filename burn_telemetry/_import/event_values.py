"""The values in TensorBoard's summaries, in the forms of TensorFlow 1 and 2, as our wrappers."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import MAX_ELEMENTS, check_size
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Tensor, Text, Video


def wrapped(value: Any, plugin: str) -> Any:
    """Raises `ValueError` for a value that has no counterpart, or makes no sense."""
    kind = value.WhichOneof("value")
    if kind == "image":
        return _picture(value.image.encoded_image_string)
    if kind == "audio":
        return Audio(value.audio.encoded_audio_string)
    if kind == "histo":
        return _histogram(value.histo)
    if kind != "tensor" or plugin in ("pr_curves", "mesh", "custom_scalars"):
        raise ValueError(f"TensorBoard's {plugin or kind} has no counterpart here")
    strings = list(value.tensor.string_val)
    if plugin == "images":  # the width and the height come first
        pictures = [_picture(content) for content in strings[2:]]
        return pictures[0] if len(pictures) == 1 else grid(strings[2:])
    if plugin == "audio":  # each clip is followed by its label
        return Audio(strings[0])
    if strings:
        texts = [text.decode(errors="replace") for text in strings]
        shape = [dim.size for dim in value.tensor.tensor_shape.dim]
        return Text(texts[0]) if len(texts) == 1 else Table(np.array(texts).reshape(shape))
    array = array_of(value.tensor)
    if plugin == "histograms":  # a line for each bin: its left edge, right edge and count
        edges = [*array[:1, 0], *array[:, 1]]
        return Histogram(counts=array[:, 2].round(), edges=edges)
    return Tensor(array)


def array_of(tensor: Any) -> Any:
    from tensorboard.util.tensor_util import make_ndarray

    # One stored number may stand for a tensor of any size.
    check_size(math.prod(dim.size for dim in tensor.tensor_shape.dim), MAX_ELEMENTS, "elements")
    return make_ndarray(tensor)


def hyperparameters(value: Any) -> dict[str, Any]:
    """Those in a value of the hparams plugin. Its session's status is always success."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    stored = HParamsPluginData.FromString(value.metadata.plugin_data.content)
    found = {}
    for name, item in sorted(stored.session_start_info.hparams.items()):
        kind = item.WhichOneof("kind")
        if kind in ("number_value", "string_value", "bool_value"):
            given = getattr(item, kind)
            is_whole = isinstance(given, float) and given.is_integer()  # all numbers are floats
            found[name] = int(given) if is_whole else given
    return found


def grid(contents: list[bytes], caption: str | None = None) -> Image:
    """Several image files as the one image that `log` makes of a list."""
    import PIL.Image

    try:
        pictures = [PIL.Image.open(io.BytesIO(content)).copy() for content in contents]
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError):
        raise ValueError("one of its images cannot be decoded") from None
    return Image(pictures, caption=caption)


def _picture(content: bytes) -> Image | Video:
    """`add_video` stores a GIF as an image."""
    return Video(content) if content.startswith(b"GIF8") else Image(content)


def _histogram(stored: Any) -> Histogram:
    # The limits are right edges, and the outer ones may lie far beyond the values.
    edges = np.clip([stored.min, *stored.bucket_limit], stored.min, stored.max)
    counts = np.array(stored.bucket).round()
    return Histogram(counts=counts, edges=edges, sum=stored.sum, sum_squares=stored.sum_squares)
