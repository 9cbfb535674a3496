"""The values that W&B describes in a row, and keeps in its run's `files/`, as our wrappers."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from burn_telemetry._capture.kinds.wandb_objects import box_of, class_ids
from burn_telemetry._import.event_values import grid
from burn_telemetry._import.source import Source
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Text, Video

#: The types that stand for several values, each with the field that lists them.
SEVERAL = {"videos": "videos", "audio": "audio", "html": "html"}


class WandbFiles:
    def __init__(self, source: Source, folder: Path) -> None:
        self._source, self._folder = source, folder
        #: W&B's own part of the config, which holds the names of the classes in masks.
        self.internal: Mapping[str, Any] = {}

    def wrapped(self, name: str, value: Any) -> Any:
        """Raises `ValueError` for a value that has no counterpart, or whose file is not there."""
        if not isinstance(value, dict):
            return value
        kind = value["_type"]
        if kind == "histogram":
            return _histogram(value)
        if kind == "image-file":
            return self._image(name, value)
        if kind == "images/separated":
            return self._images(name, value)
        if kind in ("video-file", "audio-file"):
            return (Video if kind == "video-file" else Audio)(self._read(value["path"]))
        if kind == "html-file":
            return Text(self._read(value["path"]).decode(errors="replace"))
        if kind in ("table-file", "incremental-table-file"):
            table = json.loads(self._read(value["path"]))
            return Table(table["data"], table["columns"])
        raise ValueError(f"W&B's {str(kind)[:40]} has no counterpart here")

    def _images(self, name: str, value: Mapping[str, Any]) -> Image:
        paths, captions = value["filenames"], value.get("captions") or ()
        caption = "; ".join(str(each) for each in captions if each) or None
        if len(paths) > 1:
            return grid(list(map(self._read, paths)), caption)
        overlays = {key: (value.get(f"all_{key}") or [None])[0] for key in ("boxes", "masks")}
        return self._image(name, {**value, **overlays, "path": paths[0], "caption": caption})

    def _image(self, name: str, value: Mapping[str, Any]) -> Image:
        boxes, masks = [], {}
        classes: dict[Any, Any] = {}
        for group in (value.get("boxes") or {}).values():
            stored = json.loads(self._read(group["path"]))
            boxes += [box_of(box, (value["width"], value["height"])) for box in stored["box_data"]]
            classes.update(stored.get("class_labels") or {})
        for key, mask in (value.get("masks") or {}).items():
            try:
                masks[key] = class_ids(io.BytesIO(self._read(mask["path"])))
            except OSError:
                raise ValueError(f"its mask {key!r} cannot be decoded") from None
            labels = self.internal.get("mask/class_labels", {})
            classes.update(labels.get(f"{name}_wandb_delimeter_{key}", {}).get("value", {}))
        return Image(
            self._read(value["path"]),
            caption=value.get("caption"),
            boxes=boxes,
            masks=masks,
            classes={int(number): label for number, label in classes.items()},
        )

    def _read(self, given: str) -> bytes:
        path = PurePosixPath(given.replace("\\", "/"))
        try:
            if path.is_absolute() or ".." in path.parts:
                raise ValueError("it lies outside the run's files")
            return self._source.read(self._folder / path)
        except ValueError as error:
            raise ValueError(f"its file {given[:200]!r} is left out, as {error}") from None


def _histogram(value: Mapping[str, Any]) -> Histogram:
    edges = value.get("bins")
    if packed := value.get("packedBins"):
        edges = [packed["min"] + packed["size"] * n for n in range(len(value["values"]) + 1)]
    return Histogram(counts=value["values"], edges=edges)
