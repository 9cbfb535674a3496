"""Drawing an image's masks and boxes into its pixels, for backends that have no overlays."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any
from zlib import crc32

import numpy as np

Colour = tuple[int, int, int]
Box = Mapping[str, Any]

_GOLDEN_RATIO = 0.618033988749895
_GAP = 2


def colour(class_id: int) -> Colour:
    """The same in every image and backend, and far from the colours of the neighbouring ids."""
    red, green, blue = colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.85, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def box_class(box: Box, classes: Mapping[int, str]) -> int:
    """The id of a box's label. A label that `classes` lacks gets one that follows from its text."""
    label = box.get("label", 0)
    if isinstance(label, int):
        return label
    known = (class_id for class_id, name in classes.items() if name == label)
    return next(known, crc32(label.encode()) & 0xFFFF)


def box_label(box: Box, classes: Mapping[int, str]) -> str:
    """Such as "cat 0.90"."""
    label = box.get("label", "")
    name = classes.get(label, str(label))
    return f"{name} {box['score']:.2f}".strip() if "score" in box else name


def draw(
    pixels: Any, boxes: Sequence[Box], masks: Mapping[str, Any], classes: Mapping[int, str]
) -> Any:
    """uint8 RGB. Several masks would hide each other, so each gets a panel with its name."""
    import PIL.Image

    rgb = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
    panels = []
    for name, ids in (masks or {"": None}).items():
        panel = PIL.Image.fromarray(np.ascontiguousarray(rgb if ids is None else _tinted(rgb, ids)))
        for box in boxes:
            _draw_box(panel, box["xyxy"], box_label(box, classes), colour(box_class(box, classes)))
        if len(masks) > 1:
            _draw_text(panel, 0, panel.height, name, (255, 255, 255))
        panels += [np.asarray(panel), np.full((panel.height, _GAP, 3), 128, np.uint8)]
    return np.concatenate(panels[:-1], axis=1)


def _tinted(rgb: Any, ids: Any) -> Any:
    present, index = np.unique(ids, return_inverse=True)
    tint = np.array([colour(int(one)) for one in present], np.uint8)[index.reshape(ids.shape)]
    return np.where(ids[..., None] < 0, rgb, rgb // 2 + tint // 2)


def _draw_box(panel: Any, xyxy: Sequence[float], label: str, outline: Colour) -> None:
    import PIL.ImageDraw

    left, right = sorted(round(min(max(x, -9), panel.width + 9)) for x in xyxy[::2])
    top, bottom = sorted(round(min(max(y, -9), panel.height + 9)) for y in xyxy[1::2])
    width = 1 + min(panel.size) // 300
    PIL.ImageDraw.Draw(panel).rectangle((left, top, right, bottom), outline=outline, width=width)
    _draw_text(panel, max(left, 0), top, label, outline)


def _draw_text(panel: Any, left: int, bottom: int, text: str, background: Colour) -> None:
    import PIL.ImageDraw

    # On a thumbnail, text would cover the picture.
    if text and min(panel.size) >= 48:
        canvas, text = PIL.ImageDraw.Draw(panel), " ".join(text[:80].split())
        _, _, width, height = canvas.textbbox((0, 0), text)
        top = max(0, bottom - height - 1)
        canvas.rectangle((left, top, left + width + 1, top + height), fill=background)
        canvas.text((left + 1, top), text, fill=(0, 0, 0))
