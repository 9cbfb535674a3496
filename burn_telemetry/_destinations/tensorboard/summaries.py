"""Values and facts about the run, as serialised `Summary` messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_SCALAR, Summary, SummaryMetadata
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from burn_telemetry._capture.kinds.histogram import bin_values
from burn_telemetry._destinations.encoding import markdown_table, media_beside, utf8
from burn_telemetry._model.media_formats import MediaFile, image_size
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Tensor, Value, Video

HPARAMS_TAG = "_hparams_/session_start_info"
END_TAG = "_hparams_/session_end_info"
_DTYPES = {"float16": "DT_HALF", "float32": "DT_FLOAT", "float64": "DT_DOUBLE"}


def media(tag: str, value: Value) -> bytes:
    summary = Summary()
    _add(summary, utf8(tag), value)
    return _bytes(summary)


def _add(summary: Any, tag: str, value: Value) -> None:
    if isinstance(value, Image):
        _add_image(summary, tag, value.encoded(".png", ".jpg", ".gif"))
        if value.caption:
            _add_text(summary, f"{tag}/caption", value.caption)
    elif isinstance(value, Video):
        _add_image(summary, tag, value.encoded(".gif"))
    elif isinstance(value, Audio):
        _add_audio(summary, tag, value)
    elif isinstance(value, Histogram):
        _add_histogram(summary, tag, value)
    elif isinstance(value, Tensor):
        _add_tensor(summary, tag, value.data)
        # No dashboard shows a tensor, and one tag can belong to only one dashboard.
        _add_histogram(summary, f"{tag}/histogram", bin_values(value.data))
    elif isinstance(value, Table):
        _add_text(summary, tag, markdown_table(value))
        for below, medium in media_beside(value):
            _add(summary, f"{tag}/{below}", medium)
    else:
        _add_text(summary, tag, str(value))


def text(tag: str, markdown: str) -> bytes:
    summary = Summary()
    _add_text(summary, tag, markdown)
    return _bytes(summary)


def scalar_metadata(about: Mapping[str, str]) -> bytes:
    """Shows `about` as a chart's description."""
    if not about:
        return b""
    description = markdown_table(Table([tuple(about.values())], tuple(about)))
    metadata = SummaryMetadata(summary_description=description, data_class=DATA_CLASS_SCALAR)
    metadata.plugin_data.plugin_name = "scalars"
    return _bytes(metadata)


def hparams(trial: str, started: float, values: Mapping[str, Any]) -> bytes:
    data = HParamsPluginData()
    info = data.session_start_info
    info.group_name, info.start_time_secs = utf8(trial), started
    for name, value in values.items():
        if value is None:
            continue  # as text it would make the other runs' numbers unfit for the filters
        slot = info.hparams[utf8(name)]
        if isinstance(value, bool):
            slot.bool_value = value
        elif isinstance(value, int | float) and _is_exact_number(value):
            slot.number_value = value
        else:
            slot.string_value = utf8(str(value))
    return _hparams_summary(HPARAMS_TAG, data)


def session_end(status: str, ended: float) -> bytes:
    data = HParamsPluginData()
    outcomes = {"finished": api_pb2.STATUS_SUCCESS, "unknown": api_pb2.STATUS_UNKNOWN}
    data.session_end_info.status = outcomes.get(status, api_pb2.STATUS_FAILURE)
    data.session_end_info.end_time_secs = ended
    return _hparams_summary(END_TAG, data)


def _is_exact_number(value: float) -> bool:
    """The dashboard's JSON holds no NaN or infinity, and rounds a 64-bit seed."""
    return abs(value) <= 2**53 if isinstance(value, int) else bool(np.isfinite(value))


def _hparams_summary(tag: str, data: Any) -> bytes:
    summary = Summary()
    value = summary.value.add(tag=tag)
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = _bytes(data)
    value.tensor.dtype = types_pb2.DT_FLOAT
    value.tensor.float_val.append(0)
    return _bytes(summary)


def _add_text(summary: Any, tag: str, markdown: str) -> None:
    value = summary.value.add(tag=tag)
    value.metadata.plugin_data.plugin_name = "text"
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.tensor_shape.dim.add(size=1)
    value.tensor.string_val.append(utf8(markdown).encode())


def _add_image(summary: Any, tag: str, file: MediaFile) -> None:
    image = summary.value.add(tag=tag).image
    image.height, image.width = image_size(file)
    image.encoded_image_string = file.content


def _add_audio(summary: Any, tag: str, value: Audio) -> None:
    audio = summary.value.add(tag=tag).audio
    audio.length_frames, audio.num_channels = value.data.shape
    audio.sample_rate, audio.content_type = value.sample_rate, "audio/wav"
    audio.encoded_audio_string = value.encoded(".wav").content


def _add_histogram(summary: Any, tag: str, value: Histogram) -> None:
    if not sum(value.counts):
        return  # the dashboards have nothing to draw
    histogram = summary.value.add(tag=tag).histo
    histogram.min, histogram.max, histogram.num = value.edges[0], value.edges[-1], sum(value.counts)
    histogram.sum, histogram.sum_squares = value.sum, value.sum_squares
    histogram.bucket_limit.extend(value.edges[1:])
    histogram.bucket.extend(value.counts)


def _add_tensor(summary: Any, tag: str, array: Any) -> None:
    if array.dtype.itemsize > 8:
        array = array.astype(np.float64)
    name = array.dtype.name
    tensor = summary.value.add(tag=tag).tensor
    tensor.dtype = getattr(types_pb2, _DTYPES.get(name, f"DT_{name.upper()}"))
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    tensor.tensor_content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _bytes(message: Any) -> bytes:
    return bytes(message.SerializeToString(deterministic=True))
