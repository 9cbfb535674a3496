"""The kinds of value a run can log besides numbers.

A wrapper only says what its data means. `Run.log` copies the data into the *stored form* given in
each docstring, which is what destinations and `History` hand back.

An image, video or audio that is given as a file is stored as that file. Its stored form has the
bytes in `file`, and `data` is decoded from them when it is first read.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, MISSING, dataclass, field
from typing import Any, TypeVar

from burn_telemetry._model import media_formats as formats
from burn_telemetry._model.media_formats import MediaFile

_Wrapper = TypeVar("_Wrapper")
# A long or large video would take gigabytes as a GIF.
_GIF_FRAMES, _GIF_SIDE = 1000, 480


class _FromFile:
    """A field that a value made by `from_file` lacks, until it is first read from the file."""

    def __init__(self, read: Callable[[MediaFile], Any], default: Any) -> None:
        self._read, self._default = read, default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, value: Any, owner: type) -> Any:
        if value is None:  # `dataclass` asks for the default
            if self._default is MISSING:
                raise AttributeError(self._name)
            return self._default
        return vars(value).setdefault(self._name, self._read(value.file))


def _decoded(read: Callable[[MediaFile], Any], default: Any = MISSING) -> Any:
    return _FromFile(read, default)


def from_file(wrapper: Callable[..., _Wrapper], file: MediaFile) -> _Wrapper:
    """The stored form of an image, video or audio that is this file."""
    value = wrapper(None, file=file)
    for name, attribute in vars(wrapper).items():
        if isinstance(attribute, _FromFile):
            del vars(value)[name]
    return value


def with_fields(value: _Wrapper, **changes: Any) -> _Wrapper:
    """As `dataclasses.replace`, but it decodes no file and calls no subclass's `__init__`."""
    changed = copy.copy(value)
    vars(changed).update(changes)
    return changed


class _Medium:
    """What images, video and audio have in common."""

    file: MediaFile | None

    def __str__(self) -> str:
        """What stands for it in a table that holds only text."""
        return f"<{type(self).__name__.lower()}>"

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def _file_in(self, suffixes: tuple[str, ...]) -> MediaFile | None:
        file = self.file
        return file if file and (not suffixes or file.suffix in suffixes) else None


class Text(str):
    """Text. Plain strings need no wrapper, and a `Text` is a `str`."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, repr=False)
class Image(_Medium):
    """A picture, or a batch of them as a grid.

    Stored form: `data` is uint8 HWC with 1, 3 or 4 channels. `boxes` is a list of dicts, `masks` a
    dict of HW integer arrays, and `classes` a dict from int to str.

    Args:
        data: A file's path or bytes, a PIL image, a matplotlib figure, or an array or tensor as HW,
            HWC, CHW or a batch. Floats are read as 0..1.
        caption: Text to show with it.
        layout: The axes, such as "CHW" or "NHW", if the shape leaves them open.
        boxes: Each like `{"xyxy": [4, 4, 20, 30], "label": "cat", "score": 0.9}`, in pixels. A
            label may be a class id.
        masks: Arrays of class ids, by name.
        classes: The names of the class ids.
        file: Set on a value that is read back, if it was logged as a file.

    Example:
        >>> run.log({"sample": bt.Image(np.zeros((3, 32, 32)), caption="black")})
    """

    data: Any = _decoded(formats.read_image)  # noqa: RUF009
    _: KW_ONLY
    caption: str | None = None
    layout: str | None = None
    boxes: Any = field(default_factory=list)
    masks: Any = field(default_factory=dict)
    classes: Any = field(default_factory=dict)
    file: MediaFile | None = None

    def encoded(self, *suffixes: str) -> MediaFile:
        """A stored image as a file: the one that was logged, or else a PNG of `drawn()`.

        Args:
            suffixes: The formats that will do, such as ".jpg". Without any, all will.
        """
        own = None if self.boxes or self.masks else self._file_in(suffixes)
        return own or MediaFile(".png", formats.png(self.drawn()))

    def drawn(self) -> Any:
        """The pixels of a stored image with its masks and boxes drawn in, which needs Pillow."""
        if not (self.boxes or self.masks):
            return self.data
        from burn_telemetry._model.overlays import draw

        return draw(self.data, self.boxes, self.masks, self.classes)


@dataclass(frozen=True, eq=False)
class Histogram:
    """A distribution: of `values`, or as ready-made `counts` between `edges`.

    Stored form: `values` is None. `counts` and `edges` are tuples, both empty when no value was
    finite. The edges run from the least value to the greatest, which may be equal.

    Args:
        values: An array, a tensor or a list of numbers.
        bins: How many bins to sort them into.
        counts: In place of `values`, how many fell into each bin.
        edges: The bins' edges, one more than `counts`.
        sum: The sum of the finite values.
        sum_squares: The sum of their squares.
        non_finite: How many values were NaN or infinite.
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

    Args:
        data: An array, a tensor or nested lists of numbers.
    """

    data: Any


@dataclass(frozen=True, eq=False)
class Table:
    """A data frame, a list of dicts, a dict of columns, or rows with `columns`.

    Stored form: `columns` is a tuple of strings and `rows` a tuple of equally long tuples whose
    cells are None, bool, int, float, str, or a stored `Image`, `Video` or `Audio`.

    Args:
        rows: The data, in any of those forms.
        columns: The names of the columns, for rows that are plain sequences.
    """

    rows: Any
    columns: Any = None

    def media(self) -> list[tuple[int, int, Image | Video | Audio]]:
        """The row, the column and the value of each cell of a stored table that holds a medium."""
        return [
            (row, column, cell)
            for row, cells in enumerate(self.rows)
            for column, cell in enumerate(cells)
            if isinstance(cell, MEDIA)
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Video(_Medium):
    """A clip. Stored form: `data` is uint8 THWC with 1, 3 or 4 channels.

    Args:
        data: A file's path or bytes, frames as THW, THWC or TCHW, or a list of images.
        fps: Frames a second. A file has its own.
        layout: The axes, such as "TCHW", if the shape leaves them open.
        file: Set on a value that is read back, if it was logged as a file.
    """

    data: Any = _decoded(formats.read_video)  # noqa: RUF009
    fps: float = _decoded(lambda file: formats.video_facts(file)[1], 4.0)
    _: KW_ONLY
    layout: str | None = None
    file: MediaFile | None = None

    def encoded(self, *suffixes: str) -> MediaFile:
        """A stored video as a file: the one that was logged, or else a GIF.

        A GIF of another file has at most 1,000 frames, of at most 480 pixels a side.

        Args:
            suffixes: The formats that will do, such as ".mp4". Without any, all will.
        """
        if self.file is None:
            return MediaFile(".gif", formats.gif(self.data, self.fps))
        return self._file_in(suffixes) or MediaFile(
            ".gif", formats.gif(*formats.thinned_video(self.file, _GIF_FRAMES, _GIF_SIDE))
        )


@dataclass(frozen=True, eq=False, repr=False)
class Audio(_Medium):
    """A sound. Stored form: `data` is float32, shaped (samples, channels).

    Args:
        data: A file's path or bytes, or samples as floats in -1..1 or as integer PCM, in one
            channel or several.
        sample_rate: Samples a second. A file has its own.
        file: Set on a value that is read back, if it was logged as a file.
    """

    data: Any = _decoded(lambda file: formats.read_audio(file)[0])  # noqa: RUF009
    sample_rate: int = _decoded(lambda file: formats.read_audio(file, 1)[1], 44100)
    _: KW_ONLY
    file: MediaFile | None = None

    def encoded(self, *suffixes: str) -> MediaFile:
        """Stored audio as a file: the one that was logged, or else a WAV.

        Args:
            suffixes: The formats that will do, such as ".mp3". Without any, all will.
        """
        own = self._file_in(suffixes)
        return own or MediaFile(".wav", formats.wav(self.data, self.sample_rate))


@dataclass(frozen=True, eq=False)
class Archetype:
    """The stored form of one of Rerun's own types, such as `rr.Points3D`, which is its `kind`.

    `data` is a uint8 array that holds an Arrow IPC stream of one row, with a column of lists for
    each component. With `static`, the value holds at every step.

    Args:
        kind: The name of Rerun's type.
        data: Its components.
        static: Whether it holds at every step.
    """

    kind: str
    data: Any
    static: bool = False


Number = int | float
#: The kinds that may come as a file, or stand in the cell of a table.
MEDIA = (Image, Video, Audio)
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
