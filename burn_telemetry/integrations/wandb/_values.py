"""Our kinds of value under the signatures of W&B's.

W&B's objects take their content when they are made, and apps rely on that: they clear a figure or
reuse a buffer before they log. So these take a copy too.
"""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from burn_telemetry._capture.kinds.wandb_objects import box_of
from burn_telemetry._model import values
from burn_telemetry.integrations._stand_ins import Absent, absent


class Image(values.Image):
    """An image, with the arguments of W&B's.

    Args:
        data_or_path: An array, a tensor, a PIL image, a figure or a file.
        caption: Text to show with it.
        classes, boxes, masks: Overlays, in W&B's form.
        mode, grouping, encoding: They have no effect.
    """

    def __init__(
        self,
        data_or_path: Any,
        mode: str | None = None,
        caption: str | None = None,
        grouping: int | None = None,
        classes: Any = None,
        boxes: Mapping[str, Any] | None = None,
        masks: Mapping[str, Any] | None = None,
        **encoding: Any,
    ) -> None:
        data = _pixels(data_or_path)
        names = {each["id"]: each["name"] for each in classes or ()}
        for layer in (*(boxes or {}).values(), *(masks or {}).values()):
            names |= layer.get("class_labels") or {}
        super().__init__(
            data,
            caption=None if caption is None else str(caption),
            boxes=[
                _box(box, data) for layer in (boxes or {}).values() for box in layer["box_data"]
            ],
            masks={name: _copy(layer.get("mask_data")) for name, layer in (masks or {}).items()},
            classes=names,
        )


class Video(values.Video):
    """A clip, with the arguments of W&B's.

    Args:
        data_or_path: The frames, or a file.
        fps: Frames a second; by default 4.
        caption, format: They have no effect.
    """

    def __init__(
        self,
        data_or_path: Any,
        caption: str | None = None,
        fps: float | None = None,
        format: str | None = None,
    ) -> None:
        shape: Any = getattr(data_or_path, "shape", ())
        is_channels_first = len(shape) in (4, 5) and shape[-3] in (1, 3, 4)
        layout = "NTCHW"[-len(shape) :] if is_channels_first else None
        super().__init__(_as_bytes(_copy(data_or_path)), fps or 4, layout=layout)


class Audio(values.Audio):
    """A sound, with the arguments of W&B's.

    Args:
        data_or_path: The samples, or a file.
        sample_rate: Samples a second.
        caption: It has no effect.
    """

    def __init__(
        self, data_or_path: Any, sample_rate: int | None = None, caption: str | None = None
    ) -> None:
        super().__init__(_copy(data_or_path), sample_rate or values.Audio.sample_rate)


class Histogram(values.Histogram):
    """A distribution, with the arguments of W&B's.

    Args:
        sequence: The numbers.
        np_histogram: In their place, the result of `np.histogram`.
        num_bins: How many bins to sort the numbers into.
    """

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        if np_histogram is None:
            super().__init__(_copy(sequence), num_bins)
        else:
            super().__init__(counts=_copy(np_histogram[0]), edges=_copy(np_histogram[1]))


class Html(values.Text):
    """Stored as text: markup from a run is never shown as a page.

    Args:
        data: The markup, an open file, or the path of an `.html` file.
        inject: It has no effect.
        data_is_not_path: Never take `data` for a path.
    """

    __slots__ = ()

    def __new__(cls, data: Any, inject: bool = True, data_is_not_path: bool = False) -> Html:
        if hasattr(data, "read"):
            data = data.read()
        elif not data_is_not_path and str(data).endswith(".html") and os.path.isfile(data):
            data = Path(data).read_text("utf-8", "replace")
        return super().__new__(cls, data)


class Table(values.Table):
    """A table that can be filled row by row, with the arguments of W&B's.

    Args:
        columns: The names of the columns.
        data, rows, dataframe: The content, in any one of them.
        typing: It has no effect.
    """

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        **typing: Any,
    ) -> None:
        given: Any = next((each for each in (dataframe, data, rows) if each is not None), ())
        if hasattr(given, "itertuples"):  # the one kind of data frame that W&B takes
            columns, given = given.columns, given.itertuples(index=False)
        names = ["Input", "Output", "Expected"] if columns is None else list(columns)
        super().__init__([list(row) for row in given], names)

    @property
    def data(self) -> list[list[Any]]:
        """The rows."""
        return self.rows  # type: ignore[no-any-return]

    def add_data(self, *cells: Any) -> None:
        """Appends a row.

        Args:
            cells: One for each column.
        """
        self.rows.append(list(cells))

    add_row = add_data

    def add_column(self, name: str, data: Sequence[Any], optional: bool = False) -> None:
        """Appends a column.

        Args:
            name: Its name.
            data: One cell for each row.
            optional: It has no effect.
        """
        if not self.columns:
            self.rows.extend([] for _ in data)
        self.columns.append(name)
        for row, cell in zip(self.rows, data, strict=True):
            row.append(cell)

    def get_column(self, name: str, convert_to: str | None = None) -> Any:
        """The cells of a column.

        Args:
            name: Its name.
            convert_to: "numpy" gives an array, in place of a list.
        """
        cells = [row[self.columns.index(name)] for row in self.rows]
        return np.array(cells) if convert_to == "numpy" else cells

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        """Each row with its number."""
        return enumerate(self.rows)


class _Plots:
    """`wandb.plot`. A chart of a table is stored as that table."""

    @staticmethod
    def line(table: Table, *axes: Any, **style: Any) -> Table:
        return table

    scatter = bar = histogram = line

    @staticmethod
    def line_series(xs: Any, ys: Any, keys: Any = None, *args: Any, **style: Any) -> Table:
        """`xs` is one list for all lines, or one for each."""
        xs = xs if np.ndim(xs[0]) else [xs] * len(ys)
        keys = [f"line_{number}" for number in range(len(ys))] if keys is None else keys
        rows = [
            [x, key, y]
            for key, own_xs, own_ys in zip(keys, xs, ys, strict=True)
            for x, y in zip(own_xs, own_ys, strict=False)
        ]
        return Table(["step", "lineKey", "lineVal"], rows)

    @staticmethod
    def confusion_matrix(
        probs: Any = None,
        y_true: Any = None,
        preds: Any = None,
        class_names: Any = None,
        *args: Any,
        **style: Any,
    ) -> Table:
        """A row for each pair of classes, with how often the first was taken for the second."""
        guesses = np.asarray(preds) if probs is None else np.asarray(probs).argmax(axis=1)
        counts = Counter(zip(np.asarray(y_true).tolist(), guesses.tolist(), strict=True))
        seen = sorted({label for pair in counts for label in pair})
        names = {x: str(x) for x in seen} if class_names is None else dict(enumerate(class_names))
        rows = [[names[a], names[b], counts[a, b]] for a in names for b in names]
        return Table(["Actual", "Predicted", "nPredictions"], rows)

    def __getattr__(self, name: str) -> Absent:
        return absent("wandb.plot", name)


plot = _Plots()


def _copy(data: Any) -> Any:
    if isinstance(data, io.BytesIO):
        return io.BytesIO(data.getvalue())
    if hasattr(data, "detach"):
        return data.detach().clone()  # on its own device, so nothing waits
    return data.copy() if hasattr(data, "copy") else data


def _pixels(data: Any) -> Any:
    if isinstance(data, values.Image):
        return data.data
    figure = data if hasattr(data, "savefig") else getattr(data, "figure", None)
    if not hasattr(figure, "savefig"):
        return _as_bytes(_copy(data))
    import PIL.Image  # which matplotlib needs too

    figure.savefig(png := io.BytesIO(), format="png")  # type: ignore[union-attr]
    return PIL.Image.open(png)


def _as_bytes(data: Any) -> Any:
    """W&B reads floats as 0..255, where we would stretch the brightest to white."""
    is_float = isinstance(data, np.ndarray) and data.dtype.kind == "f" and data.size
    return (
        data.astype(np.uint8) if is_float and data.min() >= 0 and 2 <= data.max() <= 255 else data
    )


def _box(box: Mapping[str, Any], image: Any) -> dict[str, Any]:
    # The size may take opening a file, and a box in pixels does not need it.
    return box_of(box, (1, 1) if box.get("domain") == "pixel" else _size(image))


def _size(image: Any) -> tuple[int, int]:
    """Width and height. For W&B a tensor has its channels first, and an array last."""
    if hasattr(image, "shape"):
        height, width = image.shape[-2:] if hasattr(image, "detach") else image.shape[:2]
        return width, height
    import PIL.Image

    with PIL.Image.open(image) if isinstance(image, str | Path) else image.copy() as picture:
        return picture.width, picture.height
