"""W&B's own objects as our wrappers. W&B shows most of their content only in private fields."""

from __future__ import annotations

import re
from typing import IO, Any

import numpy as np

from burn_telemetry._capture.numbers import is_instance
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Text, Video

# W&B adds this to a page, for its own site.
_STYLE = re.compile(r'<base target="_blank"><link [^>]*wandb\.ai/normalize\.css" />')


def is_chart(value: object) -> bool:
    """Whether it is one of W&B's charts, which hold a table and say how to draw it."""
    charts = (("wandb.plot.custom_chart", "CustomChart"), ("wandb.plot.viz", "Visualize"))
    return any(is_instance(value, *chart) for chart in charts)


def from_wandb(value: Any) -> Any:
    """The wrapper for one of W&B's objects, and any other value as it is."""
    if is_chart(value):
        value = value.table
    if is_instance(value, "wandb", "Table"):
        return Table(value.data, value.columns)
    if is_instance(value, "wandb", "Histogram"):
        return Histogram(counts=value.histogram, edges=value.bins)
    if is_instance(value, "wandb", "Image"):
        return _image(value)
    if is_instance(value, "wandb", "Video"):
        return Video(value._path)
    if is_instance(value, "wandb", "Audio"):
        return Audio(value._path)
    if is_instance(value, "wandb", "Html"):  # markup from a run is never shown as a page
        return Text(_STYLE.sub("", value.html, count=1))
    return value


def _image(image: Any) -> Image:
    boxes, masks, classes = [], {}, {}
    for group in (image._boxes or {}).values():
        classes.update(group._class_labels)
        boxes += [box_of(box, image.image.size) for box in group._val]
    for name, mask in (image._masks or {}).items():
        masks[name] = class_ids(mask._path)
        classes.update(getattr(mask, "_val", {}).get("class_labels", {}))  # none, if from a file
    return Image(image._path, caption=image._caption, boxes=boxes, masks=masks, classes=classes)


def class_ids(path: str | IO[bytes]) -> Any:
    import PIL.Image

    with PIL.Image.open(path) as mask:
        return np.array(mask)


def box_of(box: Any, size: tuple[int, int]) -> dict[str, Any]:
    """W&B has two ways to give a position, each in pixels or as shares of the image."""
    at = box["position"]
    if "middle" in at:
        (x, y), width, height = at["middle"], at["width"], at["height"]
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        corners = [at["minX"], at["minY"], at["maxX"], at["maxY"]]
    if box.get("domain") != "pixel":
        corners = [share * length for share, length in zip(corners, size * 2, strict=True)]
    score = next(iter((box.get("scores") or {}).values()), None)
    return {"xyxy": corners, "label": box.get("box_caption") or box.get("class_id"), "score": score}
