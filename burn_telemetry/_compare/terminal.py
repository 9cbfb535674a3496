"""Lines and tables for a terminal or a pipe, in which users' text stays text."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from burn_telemetry._model.notices import printable

STATUS_STYLES = {
    "finished": "green",
    "unknown": "yellow",
    "running": "cyan",
    "failed": "red",
    "killed": "red",
    "unreadable": "red",
    "missing": "red",
    "pruned": "dim",
    "interrupted": "yellow",
    "preempted": "yellow",
    "not_started": "dim",
}
_GAP = "  "
_NARROWEST = 8


class Column(NamedTuple):
    title: str
    cells: Sequence[str]
    #: Numbers stand to the right and are never cut.
    numeric: bool = False
    #: Where room is short, columns go in falling order of this. Those with 0 stay.
    spare: int = 0
    styles: Sequence[str] | None = None
    always: bool = False

    @property
    def is_shown(self) -> bool:
        """A column without any content is left out, unless it was asked for."""
        return self.always or any(self.cells)


class Terminal:
    """Standard output. In a pipe nothing is cut, wrapped or coloured."""

    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.unicode = self.console.encoding.startswith("utf")

    @property
    def width(self) -> int:
        return self.console.width if self.console.is_terminal else sys.maxsize

    def show(self, lines: Iterable[Text]) -> None:
        if self.console.is_terminal:
            self.console.print(Text("\n").join(lines), soft_wrap=True)
        else:
            text, encoding = "\n".join(each.plain for each in lines), self.console.encoding
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def table(self, columns: Sequence[Column], *, titles: bool = True) -> list[Text]:
        columns = [column for column in columns if column.is_shown]
        texts = [[printable(text) for text in (c.title, *c.cells)] for c in columns]
        widths = self._fit(columns, [max(map(cell_len, column)) for column in texts])
        lines, styled = [], self.console.is_terminal
        for row in range(not titles, len(texts[0]) if texts else 0):
            cells = [self._padded(texts[i][row], w, columns[i].numeric) for i, w in widths.items()]
            text, start = Text(_GAP.join(cells).rstrip(), style="" if row else "bold"), 0
            for index, cell in zip(widths, cells, strict=True) if row and styled else ():
                if styles := columns[index].styles:
                    text.stylize(styles[row - 1], start, start + len(cell))
                start += len(cell) + len(_GAP)
            lines.append(text)
        return lines

    def _fit(self, columns: Sequence[Column], natural: list[int]) -> dict[int, int]:
        widths = dict(enumerate(natural))

        def excess() -> int:
            return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - self.width

        def cut(down_to: int) -> None:
            words = [index for index in widths if not columns[index].numeric]
            while (
                words and excess() > 0 and widths[i := max(words, key=widths.__getitem__)] > down_to
            ):
                widths[i] = max(down_to, widths[i] - max(1, excess() // len(words)))

        cut(5 * _NARROWEST)
        for index in sorted(widths, key=lambda index: -columns[index].spare):
            if excess() > 0 and columns[index].spare:
                del widths[index]
        cut(_NARROWEST)
        for index in reversed(widths):  # a dropped column may have left room for what was cut
            widths[index] = min(natural[index], widths[index] + max(0, -excess()))
        return widths

    def _padded(self, cell: str, width: int, right: bool) -> str:
        room = width - cell_len(cell)
        if room < 0:
            return set_cell_size(cell, width - 1) + ("…" if self.unicode else "~")
        return " " * room + cell if right else cell + " " * room


def line(text: str = "", style: str = "") -> Text:
    return Text(printable(text), style)
