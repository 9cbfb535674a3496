"""The live display's lines, laid out by rich."""

from __future__ import annotations

import io
import math
import os

from rich.console import Console, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from burn_telemetry._destinations.console.latest import LatestValues
from burn_telemetry._destinations.console.output import Output
from burn_telemetry._destinations.console.words import clipped, duration, number, short
from burn_telemetry._model.notices import printable

_MOST_ROWS = 8
_MOST_COLUMNS = 4
_GAP = 4
_WIDEST_BAR, _NARROWEST_BAR = 30, 8

_Cells = tuple[Text, Text, Text]


class Panel:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._console = Console(
            # Nothing is written to it: it tells rich which characters there are.
            file=io.TextIOWrapper(io.BytesIO(), output.encoding),
            force_terminal=True,
            force_jupyter=False,
            color_system=None if os.environ.get("NO_COLOR") else "auto",
        )

    def lines(self, latest: LatestValues, elapsed: float) -> list[str]:
        columns, height = self._output.size()
        width, rows = columns - 1, min(_MOST_ROWS, height // 2 - 2)
        self._console.size = (width, height)
        with self._console.capture() as capture:
            self._console.print(self._progress(latest, elapsed, width))
            if latest.latest and rows > 0:
                self._console.print(self._metrics(latest, width, rows))
        return capture.get().splitlines()[: height - 1]

    def _text(self, text: str, style: str = "") -> Text:
        """A `Text` is never read as markup."""
        safe = self._output.encodable(printable(text))
        return Text(safe, style, no_wrap=True, overflow="crop")

    def _progress(self, latest: LatestValues, elapsed: float, width: int) -> RenderableType:
        pace, share = latest.pace, latest.pace.share_done()
        epochs, steps = (f"/{n}" if n else "" for n in (pace.plan.epochs, pace.plan.steps))
        place = self._text(f"epoch {pace.epoch}{epochs}  step {pace.step}{steps}", "bold")
        facts = [*latest.speeds(()), duration(elapsed), *latest.time_left()]
        times = self._text("  ".join(facts if share is None else [f"{share:.0%}", *facts]), "cyan")
        room = min(_WIDEST_BAR, width - place.cell_len - times.cell_len - 4)
        if share is None or room < _NARROWEST_BAR:
            return Text("  ", no_wrap=True, overflow="crop").join([place, times])
        grid = Table.grid(padding=(0, 2))
        grid.add_row(place, ProgressBar(1.0, share, width=room), times)
        return grid

    def _metrics(self, latest: LatestValues, width: int, most_rows: int) -> RenderableType:
        names = list(latest.latest)
        cells = [self._cells(latest, name) for name in names[: most_rows * _MOST_COLUMNS]]
        each = sum(max(cell[part].cell_len for cell in cells) + 1 for part in range(3)) + _GAP
        columns = max(1, min(_MOST_COLUMNS, (width + _GAP) // each, math.ceil(len(cells) / 3)))
        if len(names) > most_rows * columns:
            del cells[most_rows * columns - 1 :]
            cells.append((self._text(f"{len(names) - len(cells)} more", "dim"), Text(), Text()))
        rows = math.ceil(len(cells) / columns)
        lines = [Text(no_wrap=True, overflow="crop") for _ in range(rows)]
        for start in range(0, len(cells), rows):
            column = cells[start : start + rows]
            for part, gap in enumerate((1, 1, _GAP + 1)):
                widest = max(cell[part].cell_len for cell in column)
                for line, cell in zip(lines, column, strict=False):
                    line.append_text(cell[part]).append(" " * (widest - cell[part].cell_len + gap))
        return Text("\n", no_wrap=True, overflow="crop").join(lines)

    def _cells(self, latest: LatestValues, name: str) -> _Cells:
        value, definition = latest.latest[name], latest.definitions.get(name)
        average, spec = latest.average(name), definition.format if definition else None
        # Padded, so that the columns stay put as digits come and go.
        shown = clipped(short(value, definition), 30).ljust(9)
        mean = "" if average is None else f"avg {number(average, spec)}".ljust(13)
        return (
            self._text(clipped(name, 36)),
            self._text(shown, "bold" if math.isfinite(value) else "bold red"),
            self._text(mean, "dim"),
        )
