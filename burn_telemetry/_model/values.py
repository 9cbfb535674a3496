"""The kinds of value a run can log besides numbers.

A wrapper only says what its data means. `Run.log` copies the data into the *stored form* given in
each docstring, which is what destinations and `History` hand back.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any


class Text(str):
    """Text. Plain strings need no wrapper, and a `Text` is a `str`."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Image:
    """A PIL image, matplotlib figure, array or tensor: HW, HWC, CHW, or a batch of them.

    Floats are read as 0..1. `layout` (such as "CHW" or "NHW") settles an ambiguous shape.
    `boxes` are like `{"xyxy": [4, 4, 20, 30], "label": "cat", "score": 0.9}`, in pixels; a label
    may be a class id. `masks` are arrays of class ids by name, and `classes` names the ids.

    Stored form: `data` is uint8 HWC with 1, 3 or 4 channels; a batch is tiled into a grid. `boxes`
    is a list of dicts, `masks` a dict of HW integer arrays, and `classes` a dict from int to str.
    """

    data: Any
    _: KW_ONLY
    caption: str | None = None
    layout: str | None = None
    boxes: Any = field(default_factory=list)
    masks: Any = field(default_factory=dict)
    classes: Any = field(default_factory=dict)

    def drawn(self) -> Any:
        """The pixels of a stored image with its masks and boxes drawn in, which needs Pillow."""
        if not (self.boxes or self.masks):
            return self.data
        from burn_telemetry._model.overlays import draw

        return draw(self.data, self.boxes, self.masks, self.classes)


@dataclass(frozen=True, eq=False)
class Histogram:
    """The distribution of `values`, or ready-made `counts` between `edges`.

    Stored form: `values` is None. `counts` and `edges` (one more) are tuples, both empty when no
    value was finite; the edges run from the least value to the greatest, which may be equal. `sum`
    and `sum_squares` cover the finite values and `non_finite` counts the others.
    """

    values: Any = None
    bins: int = 64
    _: KW_ONLY
    counts: Any = ()
    edges: Any = ()
    sum: float = 0.0
    sum_squares: float = 0.0
    non_finite: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array of any shape. Plain arrays and tensors need no wrapper.

    Stored form: `data` is a NumPy array of bools, integers or floats (bfloat16 becomes float32).
    """

    data: Any


@dataclass(frozen=True, eq=False)
class Table:
    """A pandas DataFrame, a list of dicts, a dict of columns, or rows with `columns`.

    Stored form: `columns` is a tuple of strings and `rows` a tuple of equally long tuples whose
    cells are None, bool, int, float or str.
    """

    rows: Any
    columns: Any = None


@dataclass(frozen=True, eq=False)
class Video:
    """Frames as THW, THWC or TCHW, or a list of images.

    Stored form: `data` is uint8 THWC with 1, 3 or 4 channels.
    """

    data: Any
    fps: float = 4.0
    _: KW_ONLY
    layout: str | None = None


@dataclass(frozen=True, eq=False)
class Audio:
    """Samples, as floats in -1..1 or as integer PCM; one channel or several.

    Stored form: `data` is float32, shaped (samples, channels).
    """

    data: Any
    sample_rate: int = 44100


@dataclass(frozen=True, eq=False)
class Archetype:
    """The stored form of one of Rerun's own types, such as `rr.Points3D`, which is its `kind`.

    `data` is a uint8 array that holds an Arrow IPC stream of one row, with a column of lists for
    each component. With `static`, the value holds at every step.
    """

    kind: str
    data: Any
    static: bool = False


Number = int | float
Value = Text | Image | Histogram | Tensor | Table | Video | Audio | Archetype
#: What a destination takes unless it says otherwise. It has to ask for any other kind.
KINDS: tuple[type[Value], ...] = (Text, Image, Histogram, Tensor, Table, Video, Audio)

#: The names under which Python's log records are stored as text, with their `logging` levels.
SEVERITIES = {
    "log/debug": 10,
    "log/info": 20,
    "log/warning": 30,
    "log/error": 40,
    "log/critical": 50,
}
