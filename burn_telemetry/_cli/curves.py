"""A curve drawn in text."""

from __future__ import annotations

import numpy as np
from rich.text import Text

from burn_telemetry._compare.terminal import Terminal, line
from burn_telemetry._compare.thinning import thin
from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.formatting import number
from burn_telemetry._read.columns import Series

_ROWS = 7
_WIDEST = 100
_MARGIN = 11
# The bit of each of a Braille cell's dots, by row and column.
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def draw(series: Series, terminal: Terminal, spec: str | None) -> list[Text]:
    """The values against their steps, with the extremes of both on the axes."""
    cells = max(10, min(terminal.width, _WIDEST) - _MARGIN - 2)
    kept, _ = thin(series.value, 16 * cells)
    x, y = series.step[kept].astype(float), series.value[kept].astype(float)
    finite = np.isfinite(y)
    title = series.name + ("" if finite.all() else " (has values that are not finite)")
    if not finite.any():
        return [line(title, "bold")]
    low, high = y[finite].min(), y[finite].max()
    across = _scaled(x, x.min(), x.max(), 2 * cells)
    down = 4 * _ROWS - 1 - _scaled(np.where(finite, y, low), low, high, 4 * _ROWS)
    dots = np.zeros((4 * _ROWS, 2 * cells), bool)
    dots[down[finite], across[finite]] = True
    for at in np.flatnonzero(finite[:-1] & finite[1:]):
        start, end = np.array([down[at : at + 2], across[at : at + 2]]).T
        path = np.linspace(start, end, np.abs(end - start).max() + 1)
        dots[tuple(path.round().astype(int).T)] = True
    codes = (dots.reshape(_ROWS, 4, cells, 2) * _DOTS[:, None, :]).sum(axis=(1, 3))

    ends = {0: high, _ROWS - 1: low} if high > low else {_ROWS // 2: low}
    labels = {row: number(value, spec) for row, value in ends.items()}
    if len(set(labels.values())) < len(labels) or max(map(len, labels.values())) > _MARGIN:
        labels = {row: number(value) for row, value in ends.items()}
    lines = [line(title, "bold")]
    for row, cell_codes in enumerate(codes):
        marks = [" " if not c else chr(0x2800 + c) if terminal.unicode else "*" for c in cell_codes]
        axis = f"{labels.get(row, ''):>{_MARGIN}} {'│' if terminal.unicode else '|'}"
        lines.append(Text.assemble((axis, "dim"), ("".join(marks).rstrip(), "cyan")))
    first, last = f"step {series.step.min()}", str(series.step.max())
    return [*lines, line(f"{'':{_MARGIN + 2}}{first} {last.rjust(cells - len(first) - 1)}", "dim")]


def _scaled(values: Array, low: float, high: float, size: int) -> Array:
    span = high / 2 - low / 2  # halves, as the whole span may be beyond the largest float
    share = (values / 2 - low / 2) / span if span else np.full(len(values), 0.5)
    return np.asarray(np.round(share * (size - 1)), int)
