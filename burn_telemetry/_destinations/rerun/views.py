"""A fitting view for each value that is not a number."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import rerun.blueprint as rrb

from burn_telemetry._destinations.rerun import compat
from burn_telemetry._destinations.rerun.values import BOXES, CAPTION, MASKS

CAPTIONED = "Captioned"
_PICTURES = re.compile(rf"{CAPTIONED}|(Encoded)?(Depth)?Image|Video(FrameReference|Stream)?")
_FLAT = re.compile(r".*2D|SegmentationImage")
_SOLID = re.compile(r".*3D|Pinhole|ViewCoordinates|.*GridMap")
_OTHER_VIEWS = {
    "Audio|AssetAudio": "AudioView",
    "Histogram|BarChart": "BarChartView",
    "Tensor": "TensorView",
    "Table|TextDocument": "TextDocumentView",
    "Text|TextLog": "TextLogView",
    "Scalars": "TimeSeriesView",
    "Geo.*": "MapView",
    "Graph.*": "GraphView",
}


class Shown(NamedTuple):
    """An entity. Numbers with the same `title`, such as the loss of two stages, share a plot."""

    path: str
    kind: str
    title: str
    unit: str | None = None

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


def by_kind(shown: Sequence[Shown]) -> list[list[Any]]:
    """The views, in groups that can share tabs."""
    others = defaultdict(list)
    for entity in shown:
        for kinds, name in _OTHER_VIEWS.items():
            if re.fullmatch(kinds, entity.kind) and hasattr(rrb, name):
                view = getattr(rrb, name)(origin=entity.path, contents="$origin", name=entity.title)
                others[name].append(view)
    return [views for views in (_scenes(shown), _pictures(shown), *others.values()) if views]


def _scenes(shown: Sequence[Shown]) -> list[Any]:
    """One space for each top-level folder, and one for the entities outside of any."""
    spaces = defaultdict(list)
    tops = {entity.path.split("/")[1] for entity in shown if entity.folder}
    for entity in shown:
        if _SOLID.fullmatch(entity.kind):
            top = entity.path.split("/")[1]
            below = "/**" if entity.kind == "Pinhole" else ""  # what the camera sees
            spaces[top if top in tops else ""].append(entity.path + below)
    return [
        rrb.Spatial3DView(origin=f"/{top}", contents=paths, name=top.replace("\\", "") or "3D")
        for top, paths in spaces.items()
    ]


def _pictures(shown: Sequence[Shown]) -> list[Any]:
    """Each picture with the flat shapes below and beside it; then the shapes that have none."""
    shapes = [entity for entity in shown if _FLAT.fullmatch(entity.kind)]
    pictures = [entity for entity in shown if _PICTURES.fullmatch(entity.kind)]
    paths = {picture.path for picture in pictures}
    views, alone = [], defaultdict(list)
    for picture in pictures:
        path = picture.path
        beside = [
            s.path for s in shapes if s.folder == picture.folder != "" and s.folder not in paths
        ]
        below = [shape.path for shape in shapes if f"{shape.path}/".startswith(f"{path}/")]
        view: Any = rrb.Spatial2DView(
            origin=picture.folder if beside else path,
            contents=[path, path + BOXES, f"{path}{MASKS}/**", *below, *beside],
            name=picture.title,
        )
        if picture.kind == CAPTIONED:
            caption = compat.call(
                rrb.TextDocumentView, origin=path + CAPTION, name="caption", titlebar=False
            )
            view = rrb.Vertical(view, caption, row_shares=[4, 1], name=picture.title)
        views.append(view)
    folders = {picture.folder for picture in pictures if picture.folder}
    for shape in shapes:
        is_below = any(f"{shape.path}/".startswith(f"{path}/") for path in paths)
        if not is_below and shape.folder not in folders:
            alone[shape.folder].append(shape)
    for folder, group in alone.items():
        contents = [shape.path for shape in group]
        views.append(
            rrb.Spatial2DView(origin=folder or "/", contents=contents, name=group[0].title)
        )
    return views
