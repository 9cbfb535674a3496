"""Images with their captions, boxes, masks and class names."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import as_array, check_size, is_list
from burn_telemetry._capture.kinds.kind import (
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    clipped,
    file_of,
    get_deflated,
    get_file,
    joined,
    npy,
    put_deflated,
    put_file,
)
from burn_telemetry._capture.kinds.pixels import image_pixels, picture_url, shrunk
from burn_telemetry._capture.kinds.text import encodable
from burn_telemetry._capture.numbers import as_number, whole_number
from burn_telemetry._model.media_formats import MediaFile, png
from burn_telemetry._model.values import Image, from_file, with_fields

MAX_BOXES = 10_000
MAX_MASKS = 64
#: Rerun and W&B hold a class id in at most 16 bits.
MAX_CLASS = 65_535

_BOX = "{'xyxy': [left, top, right, bottom], 'label': 'cat', 'score': 0.9}"
_PREVIEW_SIDE, _LONGEST_CAPTION = 360, 300


class ImageKind(Kind[Image]):
    wrapper = Image

    def capture(self, given: Image, call: Capturing) -> Image:
        """Wrong overlays are left out, and the image is kept."""
        file = file_of(given, "image")
        stored = from_file(Image, file) if file else Image(image_pixels(given.data, given.layout))
        if not file:
            _advise_if_black(stored.data, call)
        stored = with_fields(stored, caption=_caption(given))
        try:
            overlays = {"boxes": _boxes(given.boxes), "masks": _masks(given.masks, stored)}
            return with_fields(stored, classes=_classes(given.classes), **overlays)
        except Exception as error:
            call.leave_out("the boxes and masks", given, error)
            return stored

    def put(self, value: Image, arrays: Arrays) -> Description:
        content = put_file(value.file, arrays) if value.file else arrays.put(value.data)
        described = {"caption": value.caption, **content}
        if value.boxes or value.masks or value.classes:
            masks = {name: put_deflated(ids, arrays) for name, ids in value.masks.items()}
            described.update(boxes=value.boxes, masks=masks, classes=value.classes)
        return described

    def get(self, described: Description, arrays: Arrays) -> Image:
        file, masks = get_file(described, arrays), described.get("masks", {})
        return with_fields(
            from_file(Image, file) if file else Image(arrays.get(described)),
            caption=described["caption"],
            boxes=[dict(box) for box in described.get("boxes", ())],
            masks={name: get_deflated(where, arrays) for name, where in masks.items()},
            classes={int(key): name for key, name in described.get("classes", {}).items()},
        )

    def files(self, value: Image, stem: str) -> dict[str, bytes]:
        bare = value.file or MediaFile(".png", png(value.data))
        files = {bare.suffix: bare.content}
        if value.boxes or value.masks:
            masks = {f".mask-{number}.npy": name for number, name in enumerate(value.masks)}
            overlays = {"boxes": value.boxes, "classes": value.classes, "masks": masks}
            files |= {".drawn.png": png(value.drawn()), ".json": json.dumps(overlays).encode()}
            files |= {suffix: npy(value.masks[name]) for suffix, name in masks.items()}
        return {stem + suffix: content for suffix, content in files.items()}

    def preview(self, value: Image, longest_side: int = _PREVIEW_SIDE) -> Preview:
        pixels, note = shrunk(value.drawn(), longest_side)
        caption = joined(clipped(value.caption or "", _LONGEST_CAPTION), note)
        return {"image": picture_url(pixels), "caption": caption}


def _advise_if_black(pixels: Any, call: Capturing) -> None:
    """For an image that has content, yet would look black."""
    brightest = int(pixels.max())
    if brightest < (32 if pixels.shape[2] == 1 else 8) and brightest != pixels.min():
        call.advise(
            "image",
            f"looks black, as its brightest pixel is {brightest} of 255. If it holds class ids, "
            "log bt.Image(pixels, masks={'name': ids}); otherwise divide it by its maximum",
        )


def _caption(image: Image) -> str | None:
    if image.caption is not None:
        return encodable(str(image.caption))
    data: Any = None if image.file else image.data
    parts = data if is_list(data) else [data]
    captions = [str(p.caption) for p in parts if isinstance(p, Image) and p.caption is not None]
    return encodable(", ".join(captions)) or None


def _boxes(boxes: Any) -> list[dict[str, Any]]:
    if boxes is None:
        return []
    if not hasattr(boxes, "__len__") or isinstance(boxes, str | Mapping):
        raise TypeError(f"boxes must be a list of mappings such as {_BOX}")
    check_size(len(boxes), MAX_BOXES, "boxes")
    return [_box(box if isinstance(box, Mapping) else {"xyxy": box}) for box in boxes]


def _box(given: Mapping[str, Any]) -> dict[str, Any]:
    if "xyxy" not in given or set(given) - {"xyxy", "label", "score"}:
        raise ValueError(f"a box has the keys {list(given)}, and should be like {_BOX}")
    corners = as_array(given["xyxy"], 4).ravel().tolist()
    if len(corners) != 4:
        raise ValueError(f"a box's xyxy must be four numbers in pixels, not {corners}")
    if not all(map(math.isfinite, corners)):
        raise ValueError(f"a box's xyxy must be finite, not {corners}")
    box: dict[str, Any] = {"xyxy": corners}
    if (label := given.get("label")) is not None:
        box["label"] = encodable(label) if isinstance(label, str) else _class_id(label)
    if (score := given.get("score")) is not None:
        box["score"] = as_number(score)
        if box["score"] is None:
            raise TypeError(f"a box's score must be a number, not {type(score).__name__}")
    return box


def _masks(masks: Any, image: Image) -> dict[str, Any]:
    if masks is None:
        return {}
    if not isinstance(masks, Mapping):
        raise TypeError("masks must be a mapping, as in masks={'truth': class_ids}")
    check_size(len(masks), MAX_MASKS, "masks")
    return {
        encodable(str(name)): _mask(name, as_array(ids), image.data.shape[:2])
        for name, ids in masks.items()
    }


def _mask(name: object, ids: Any, size: tuple[int, int]) -> Any:
    if ids.shape not in (size, (1, *size), (*size, 1)):
        raise ValueError(f"the mask {name!r} has the shape {ids.shape}, but the image is {size}")
    if ids.dtype.kind == "f" and not (np.isfinite(ids) & (ids == ids.round())).all():
        raise ValueError(f"the mask {name!r} must hold class ids: take argmax, or a threshold")
    # Negative ids stay, as -1 and -100 commonly mark the pixels that a loss ignores.
    low, high = int(ids.min()), int(ids.max())
    if max(-low, high) > MAX_CLASS:
        raise ValueError(f"the mask {name!r} has class ids beyond {MAX_CLASS:,}")
    smallest = np.int32 if low < 0 else np.min_scalar_type(high)
    return ids.reshape(size).astype(smallest, order="C")


def _classes(classes: Any) -> dict[int, str]:
    if classes is None:
        return {}
    if not (isinstance(classes, Mapping) or is_list(classes)):
        raise TypeError("classes must be a list of names or a mapping, as in {0: 'road'}")
    check_size(len(classes), MAX_CLASS + 1, "classes")
    pairs = classes.items() if isinstance(classes, Mapping) else enumerate(classes)
    # JSON's keys, as in a model's id2label, are text.
    return {
        _class_id(int(key) if isinstance(key, str) and key.isdecimal() else key): encodable(
            str(name)
        )
        for key, name in pairs
    }


def _class_id(value: Any) -> int:
    number = whole_number("a class id", value)
    if abs(number) > MAX_CLASS:
        raise ValueError(f"a class id must be at most {MAX_CLASS:,}, not {number}")
    return number
