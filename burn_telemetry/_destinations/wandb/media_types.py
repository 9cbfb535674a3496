"""Stored values as W&B's media types."""

from __future__ import annotations

import contextlib
import hashlib
import html
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from burn_telemetry._capture.kinds.histogram import bin_values
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.wandb import wandb_names
from burn_telemetry._model import overlays
from burn_telemetry._model.media_formats import MediaFile
from burn_telemetry._model.values import (
    Audio,
    Histogram,
    Image,
    Table,
    Tensor,
    Text,
    Value,
    Video,
    with_fields,
)
from burn_telemetry.records import Media

# W&B stores a mask as bytes. One with other classes is drawn into its image.
_LAST_CLASS = 255
_IN_A_BROWSER = (".png", ".jpg", ".gif", ".webp", ".bmp")


def show(sdk_run: Any, record: Media, row: int) -> object:
    """Hands the value's file to the run, and returns what stands for it in the history.

    The file's name follows from the arguments, so doing it again only repeats the upload.
    """
    with tempfile.TemporaryDirectory() as scratch:
        value = _convert(record.value, Path(scratch))
        key = wandb_names.token(record.name)
        try:
            from wandb.sdk.data_types.utils import val_to_json
        except ImportError:  # a table then lacks the artifact that W&B's newer panels read
            if hasattr(value, "bind_to_run"):
                value.bind_to_run(sdk_run, key, row)
            return value.to_json(sdk_run)
        return val_to_json(sdk_run, key, value, namespace=row)


def _convert(value: Value, scratch: Path) -> Any:
    if isinstance(value, Text):
        page = f'<meta charset="utf-8"><pre>{html.escape(utf8(value))}</pre>'
        return wandb.Html(page, inject=False, data_is_not_path=True)
    if isinstance(value, Histogram):
        return _histogram(value)
    if isinstance(value, Tensor):
        return _histogram(bin_values(value.data))
    if isinstance(value, Table):
        rows: list[Any] = [list(row) for row in value.rows]
        for row, column, medium in value.media():
            rows[row][column] = _convert(medium, scratch)
        return wandb.Table(columns=list(value.columns), data=rows, allow_mixed_types=True)
    # Given arrays, the SDK would rescale dark images, and need soundfile for audio.
    if isinstance(value, Image):
        return _image(value, scratch)
    if isinstance(value, Video):
        encoded = value.encoded(".gif", ".mp4", ".webm", ".ogg")
        kind: Any = encoded[0].removeprefix(".")  # older SDKs warn without it
        return wandb.Video(_saved(encoded, scratch), format=kind)
    assert isinstance(value, Audio)
    rate = None if value.file else value.sample_rate
    return wandb.Audio(_saved(value.encoded(), scratch), sample_rate=rate)


def _saved(file: MediaFile, scratch: Path) -> str:
    """Named by its content, as W&B keeps the media of a table under their files' names."""
    path = scratch / (hashlib.sha256(file.content).hexdigest()[:20] + file.suffix)
    path.write_bytes(file.content)
    return str(path)


def _image(value: Image, scratch: Path) -> Any:
    caption = value.caption and utf8(value.caption)
    if all(mask.min() >= 0 and mask.max() <= _LAST_CLASS for mask in value.masks.values()):
        # Older SDKs cannot store a mask with a newer Pillow, and then it is drawn in too.
        with contextlib.suppress(ValueError):
            return _with_overlays(value, scratch, caption)
    return wandb.Image(_saved(value.encoded(*_IN_A_BROWSER), scratch), caption=caption)


def _with_overlays(value: Image, scratch: Path, caption: str | None) -> Any:
    path = _saved(with_fields(value, boxes=[], masks={}).encoded(*_IN_A_BROWSER), scratch)
    classes = {number: utf8(name) for number, name in value.classes.items()}
    masks = {
        utf8(name): {"mask_data": mask, **({"class_labels": classes} if classes else {})}
        for name, mask in value.masks.items()
    }
    boxes = {"boxes": _boxes(value, classes)} if value.boxes else None
    return wandb.Image(path, caption=caption, boxes=boxes, masks=masks or None)


def _boxes(value: Image, classes: dict[int, str]) -> dict[str, Any]:
    found, labels = [], dict(classes)
    for box in value.boxes:
        number = overlays.box_class(box, value.classes)
        labels.setdefault(number, utf8(str(box.get("label", "box"))))
        found.append(
            {
                "position": dict(zip(("minX", "minY", "maxX", "maxY"), box["xyxy"], strict=True)),
                "domain": "pixel",
                "class_id": number,
                "box_caption": utf8(overlays.box_label(box, value.classes)),
                **({"scores": {"score": box["score"]}} if "score" in box else {}),
            }
        )
    return {"box_data": found, "class_labels": labels}


def _histogram(value: Histogram) -> Any:
    counts, edges = np.array(value.counts or [0]), np.array(value.edges or [0.0, 0.0])
    starts = np.arange(0, len(counts), -(-len(counts) // wandb.Histogram.MAX_LENGTH))
    merged = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    return wandb.Histogram(np_histogram=merged)
