"""The kinds of value besides numbers, each with one object for all that is done with it.

A new kind is a wrapper in `_model/values.py`, a module here, and its line in `_ALL`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import is_array, is_list
from burn_telemetry._capture.kinds.archetype import ArchetypeKind, is_archetype
from burn_telemetry._capture.kinds.audio import AudioKind
from burn_telemetry._capture.kinds.histogram import HistogramKind
from burn_telemetry._capture.kinds.image import ImageKind
from burn_telemetry._capture.kinds.kind import Capturing, Kind, Preview
from burn_telemetry._capture.kinds.pixels import is_picture
from burn_telemetry._capture.kinds.table import TableKind, is_frame
from burn_telemetry._capture.kinds.tensor import TensorKind
from burn_telemetry._capture.kinds.text import TextKind
from burn_telemetry._capture.kinds.video import VideoKind
from burn_telemetry._capture.kinds.wandb_objects import from_wandb, is_chart
from burn_telemetry._capture.numbers import is_instance
from burn_telemetry._model.values import KINDS, Image, Table, Tensor, Text, Value

_ALL: tuple[Kind[Any], ...] = (
    TextKind(),
    ImageKind(),
    HistogramKind(),
    TensorKind(),
    TableKind(),
    VideoKind(),
    AudioKind(),
    ArchetypeKind(),
)
BY_NAME = {kind.name: kind for kind in _ALL}

# `compute` is left to the user, as it is a collective call under DDP.
_ADVICE = (
    ("torchmetrics", "Metric", "log metric.compute(), not the metric"),
    ("torchmetrics", "MetricCollection", "log metrics.compute(), not the collection"),
    (
        "wandb.sdk.data_types.base_types.wb_value",
        "WBValue",
        "of W&B's objects, images, video, audio, histograms, tables, charts and HTML are taken: "
        "save this one as a file, and pass the path to run.log_artifact",
    ),
    (
        "plotly.basedatatypes",
        "BaseFigure",
        "plotly figures are not drawn: save it with figure.write_html(path), and pass the path to "
        "run.log_artifact",
    ),
)


def kind_of(value: object) -> Kind[Any]:
    return next(kind for kind in _ALL if isinstance(value, kind.wrapper))


def is_taken_whole(value: object) -> bool:
    """Whether some kind takes it as one value, even if it is a dataclass or a named tuple."""
    return isinstance(value, Value) or hasattr(type(value), "__array__") or is_chart(value)


def capture(value: Any, call: Capturing) -> Value:
    """The stored form of a value on the host. Raises, with the reason, if it cannot be logged."""
    # The program may have told NumPy to raise, or Python to treat warnings as errors.
    with np.errstate(all="ignore"):
        if is_archetype(value):
            return ArchetypeKind().capture(value, call)
        wrapped = _wrapped(value)
        stored: Value = call.redact(kind_of(wrapped).capture(wrapped, call))
    return stored


def preview(value: Value | None) -> Preview:
    """None stands for a value that could not be read from its run."""
    if value is None:
        return {"text": "This value is damaged, and cannot be read.", "caption": ""}
    try:
        return kind_of(value).preview(value)
    except ValueError as error:  # a file that cannot be decoded, or not without PyAV
        return {"text": f"This value cannot be shown: {error}", "caption": ""}


def advice_for(value: object) -> str | None:
    """What to log in place of another library's object that people often try."""
    return next((advice for *kind, advice in _ADVICE if is_instance(value, *kind)), None)


def _wrapped(value: Any) -> Value:
    """The wrapper that says what the value means."""
    if isinstance(value, str):
        return Text(value if type(value) is str else str.__str__(value))
    value = from_wandb(value)
    if is_list(value) and len(value) and from_wandb(value[0]) is not value[0]:
        value = list(map(from_wandb, value))
    if isinstance(value, KINDS):
        return value
    advice = advice_for(value)
    if advice:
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
