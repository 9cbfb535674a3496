"""The default layout. Left to itself, the viewer draws all of `train/` on one axis."""

from __future__ import annotations

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rerun as rr
import rerun.blueprint as rrb

from burn_telemetry._destinations.rerun import compat
from burn_telemetry._destinations.rerun.views import Shown, by_kind

#: More would be slow to send and of no use to look at. The rest can be added in the viewer.
MOST_PLOTS, MOST_MEDIA = 48, 24
_PLOTS_ON_A_PAGE, _MOST_RANKS = 6, 16
_COLORS = {"train": (86, 180, 233), "valid": (230, 159, 0), "test": (0, 178, 115)}
NUMBER = "Number"


def blueprint(
    shown: Sequence[Shown], timeline: str, ranks: int, swept: bool, fps: float | None
) -> Any:
    curves: dict[str, list[Shown]] = defaultdict(list)
    for entity in shown:
        if entity.kind == NUMBER:
            curves[entity.title].append(entity)
    system = [_plot(curves.pop(title), ranks) for title in list(curves) if title[:7] == "system/"]
    plots = [_plot(entities, ranks) for entities in curves.values()]

    # The overview has the first plots and, in tabs, each kind of media.
    halves = [_grid(plots[:_PLOTS_ON_A_PAGE])] if plots else []
    kinds = [rrb.Tabs(*views) if len(views) > 1 else views[0] for views in by_kind(shown)]
    halves += [_grid(kinds)] if kinds else []
    pages = [rrb.Vertical(*halves, name="overview")] if halves else []
    for number, at in enumerate(range(_PLOTS_ON_A_PAGE, len(plots), _PLOTS_ON_A_PAGE), 2):
        pages.append(_grid(plots[at : at + _PLOTS_ON_A_PAGE], f"plots {number}"))
    pages += [_grid(system, "system")] if system else []
    return rrb.Blueprint(
        rrb.Tabs(*pages, _about(), active_tab=0),
        rrb.BlueprintPanel(state="expanded" if swept else "collapsed"),  # it lists the runs
        rrb.SelectionPanel(state="collapsed"),
        compat.call(rrb.TimePanel, state="collapsed", timeline=timeline, fps=fps),
    )


def send(stream: Any, layout: Any) -> None:
    """By way of a file: each `send_blueprint` leaves two threads behind for good."""
    if compat.LOADS_FILES_LATE:
        stream.send_blueprint(layout)
        return
    # Without a place for the file, the viewer falls back on its own layout.
    with contextlib.suppress(OSError, RuntimeError), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layout.rbl")
        layout.save(stream.get_application_id(), str(path))
        stream.log_file_from_contents(path.name, path.read_bytes())
        stream.flush()


def _grid(views: list[Any], name: str | None = None) -> Any:
    across = 2 if len(views) == 4 else min(len(views), 3)
    return rrb.Grid(*views, grid_columns=across, name=name)


def _plot(entities: list[Shown], ranks: int) -> Any:
    prefixes = ["", *(f"/rank{rank}" for rank in range(1, min(ranks, _MOST_RANKS)))]
    title, unit = entities[0].title, next((e.unit for e in entities if e.unit), None)
    endless = rr.TimeRangeBoundary.infinite()
    return rrb.TimeSeriesView(
        contents=[prefix + entity.path for entity in entities for prefix in prefixes],
        name=f"{title} ({unit})" if unit else title,
        # By default, a plot shows only the 2,000 steps around the cursor.
        axis_x=compat.call(rrb.archetypes.TimeAxis, view_range=rr.TimeRange(endless, endless)),
        # Elsewhere it hides the end of a curve, or the bend of a loss.
        plot_legend=rrb.Corner2D.LeftTop,
        overrides={
            entity.path: rr.SeriesLines(colors=color, names=entity.path[1:].replace("\\", ""))
            for entity in entities
            if (color := _COLORS.get(entity.path.split("/")[1]))
        },
    )


def _about() -> Any:
    def text(name: str) -> Any:
        return rrb.TextDocumentView(origin=f"/_run/{name}", name=name)

    return rrb.Horizontal(
        rrb.Vertical(text("status"), text("info"), text("params"), text("metrics")),
        text("config"),
        text("environment"),
        name="run",
    )
