"""Turning a user's value into its stored form."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import as_array, is_array, is_list
from burn_telemetry._capture.histograms import capture_histogram
from burn_telemetry._capture.images import capture_image
from burn_telemetry._capture.numbers import as_number, is_instance, whole_number
from burn_telemetry._capture.pixels import is_picture, video_pixels
from burn_telemetry._capture.tables import capture_table, encodable, is_frame
from burn_telemetry._model.values import (
    KINDS,
    Audio,
    Histogram,
    Image,
    Table,
    Tensor,
    Text,
    Value,
    Video,
)

MAX_CHANNELS = 64
MAX_SAMPLE_RATE = 1_000_000

# `compute` is left to the user, as it is a collective call under DDP.
_ADVICE = (
    ("torchmetrics", "Metric", "log metric.compute(), not the metric"),
    ("torchmetrics", "MetricCollection", "log metrics.compute(), not the collection"),
    (
        "plotly.basedatatypes",
        "BaseFigure",
        "plotly figures are not drawn: save it with figure.write_html(path), and pass the path to "
        "run.log_artifact",
    ),
)


def capture_media(value: Any) -> Value:
    """The stored form of `value`, which is on the host; a histogram keeps its raw `values`.

    The result may share memory with `value`. Raises, with the reason, if it cannot be logged.
    """
    if isinstance(value, str):
        return Text(encodable(value))
    # The program may have told NumPy to raise, or Python to treat warnings as errors.
    with np.errstate(all="ignore"):
        value = _wrapped(value)
        return next(how for kind, how in _CAPTURE.items() if isinstance(value, kind))(value)


def advice_for(value: object) -> str | None:
    """What to log in place of another library's object that people often try."""
    return next((advice for *kind, advice in _ADVICE if is_instance(value, *kind)), None)


def _wrapped(value: Any) -> Value:
    if isinstance(value, KINDS):
        return value
    if advice := advice_for(value):
        raise TypeError(advice)
    first = value[0] if is_list(value) and len(value) else None
    if is_picture(value) or is_picture(first):
        return Image(value)
    strings = isinstance(value, np.ndarray) and value.dtype.kind in "UT" and value.ndim in (1, 2)
    if is_frame(value) or strings or isinstance(first, str | Mapping):
        return Table(value)
    if is_array(value) or is_list(value):
        return Tensor(value)
    if isinstance(value, complex):
        raise TypeError("it is complex: log abs(x), or x.real and x.imag")
    raise TypeError(
        "log a number, string, array, DataFrame, PIL image or matplotlib figure, or a wrapper "
        "such as bt.Histogram"
    )


def _video(video: Video) -> Video:
    fps = as_number(video.fps)
    if fps is None or not 0 < fps < math.inf:
        raise ValueError(f"fps must be a number above 0, not {video.fps!r}")
    return Video(video_pixels(video.data, video.layout), float(fps))


def _audio(audio: Audio) -> Audio:
    rate = whole_number("sample_rate", audio.sample_rate)
    if not 0 < rate <= MAX_SAMPLE_RATE:
        raise ValueError(f"sample_rate must be from 1 to {MAX_SAMPLE_RATE:,}, not {rate}")
    given = as_array(audio.data)
    if not given.size:
        raise ValueError("it has no samples")
    samples = given.squeeze()
    if samples.ndim > 2 or (samples.ndim == 2 and min(samples.shape) > MAX_CHANNELS):
        raise ValueError(
            f"audio is samples in up to {MAX_CHANNELS} channels, not of shape {given.shape}"
        )
    if samples.ndim < 2:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    floats = samples.astype(np.float32, order="C")
    if samples.dtype.kind in "iu":
        bits = 8 * samples.itemsize
        if bits == 64:  # Python's integers, which do not say how wide the samples were
            bits = 16 if np.abs(floats).max() <= 1 << 15 else 32
        floats /= 1 << (bits - 1)
        floats -= samples.dtype.kind == "u"
    else:
        floats /= _full_scale(floats)
    return Audio(np.clip(np.nan_to_num(floats, copy=False), -1, 1, out=floats), rate)


def _full_scale(floats: Any) -> float:
    """Floats beyond -1..1 are scaled to fit, since clipping would distort them."""
    finite = floats[np.isfinite(floats)]
    peak = float(np.abs(finite).max(initial=1.0))
    is_16_bit_pcm = 1 << 8 <= peak <= 1 << 15 and (finite == finite.round()).all()
    return 1 << 15 if is_16_bit_pcm else peak


_CAPTURE: dict[type, Callable[[Any], Value]] = {
    Image: capture_image,
    Histogram: capture_histogram,
    Tensor: lambda tensor: Tensor(as_array(tensor.data)),
    Table: lambda table: capture_table(table.rows, table.columns),
    Video: _video,
    Audio: _audio,
}
