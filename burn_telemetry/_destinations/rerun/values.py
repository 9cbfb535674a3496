"""Values other than numbers as Rerun's archetypes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import rerun as rr

from burn_telemetry._capture.kinds.archetype import components
from burn_telemetry._destinations.encoding import markdown_table, utf8
from burn_telemetry._destinations.rerun import compat
from burn_telemetry._destinations.rerun.columns import ReadyComponent
from burn_telemetry._model import overlays
from burn_telemetry._model.media_formats import FORMATS
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Tensor, Value, Video
from burn_telemetry.records import Archetype

CAPTION, BOXES, MASKS = "/caption", "/boxes", "/masks"
_LEVELS = {"debug": "DEBUG", "info": "INFO", "warning": "WARN", "error": "ERROR"}
_LEVELS["critical"] = "CRITICAL"
# Rerun's class ids have 16 bits, so the ignored pixels of a mask take the last one.
_IGNORED = 65535


def parts(name: str, value: Value) -> dict[str, list[Any]]:
    """The components of a value other than a video, by the path below the value's own."""
    if isinstance(value, Image):
        return _image(value)
    if isinstance(value, Archetype):
        return {"": [_component(*component) for component in components(value)]}
    archetype = _archetype(name, value)
    return {} if archetype is None else {"": archetype.as_component_batches()}


def frames(video: Video) -> Iterator[tuple[float, list[Any]]]:
    """The components that play a video, each with its time in seconds."""
    if video.file and video.file.suffix == ".mp4":
        asset = rr.AssetVideo(contents=video.file.content, media_type="video/mp4")
        times = asset.read_frame_timestamps_nanos().tolist()
        yield 0.0, asset.as_component_batches()
        for at in times:
            yield at / 1e9, rr.VideoFrameReference(nanoseconds=at).as_component_batches()
    else:
        for index, frame in enumerate(video.data):
            yield index / video.fps, pixels(frame).as_component_batches()


def pixels(data: Any) -> Any:
    # Left to guess from the shape, the SDK misreads an image that is one pixel high or wide.
    height, width, channels = data.shape
    model: Any = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
    return rr.Image(
        bytes=data.tobytes(), width=width, height=height, color_model=model, datatype="U8"
    )


def markdown(text: str) -> Any:
    return rr.TextDocument(utf8(text), media_type=rr.MediaType.MARKDOWN)


def log_line(text: str, level: str | None) -> Any:
    return rr.TextLog(utf8(text), level=_LEVELS.get(level or ""))


def _component(name: str, archetype: str | None, kind: str | None, array: Any) -> ReadyComponent:
    return ReadyComponent(
        rr.ComponentDescriptor(name, archetype=archetype, component_type=kind), array
    )


def _archetype(name: str, value: Value) -> Any:
    """None if there is nothing to draw."""
    if isinstance(value, Audio):
        if not hasattr(rr, "AssetAudio"):
            raise ValueError(f"rerun-sdk {rr.__version__} has no audio")
        suffix, content = value.encoded()
        return rr.AssetAudio(contents=content, media_type=FORMATS["audio"][suffix].media_type)
    if isinstance(value, Table):
        return markdown(markdown_table(value, line_break=" "))
    if isinstance(value, Tensor):
        data = np.atleast_1d(value.data)
        dtype = "u1" if data.dtype == bool else "f8" if data.itemsize > 8 else data.dtype
        return rr.Tensor(data.astype(np.dtype(dtype).newbyteorder("="))) if data.size else None
    if isinstance(value, Histogram):
        return _bars(value) if sum(value.counts) else None
    return log_line(str(value), name.removeprefix("log/") if name.startswith("log/") else None)


def _bars(histogram: Histogram) -> Any:
    edges = np.array(histogram.edges, float)
    with np.errstate(all="ignore"):
        widths = np.nan_to_num(np.diff(edges).astype(np.float32))
    widths = widths if widths.any() else np.ones_like(widths)
    counts = np.array(histogram.counts, float)
    return compat.call(rr.BarChart, counts, abscissa=edges[:-1], widths=widths)


def _image(image: Image) -> dict[str, list[Any]]:
    found: dict[str, Any] = {}
    classes = {number: utf8(name) for number, name in image.classes.items()}
    if image.caption:
        found[CAPTION] = rr.TextDocument(utf8(image.caption))
    for name, mask in image.masks.items():
        ids = np.where(mask < 0, _IGNORED, mask).astype(np.uint16)
        for number in np.unique(ids).tolist():
            classes.setdefault(number, str(number))
        found[f"{MASKS}/{rr.escape_entity_path_part(utf8(name) or '_')}"] = rr.SegmentationImage(
            ids
        )
    if image.boxes:
        numbers = [overlays.box_class(box, image.classes) for box in image.boxes]
        found[BOXES] = rr.Boxes2D(
            array=np.array([box["xyxy"] for box in image.boxes], np.float32),
            array_format=rr.Box2DFormat.XYXY,
            labels=[utf8(overlays.box_label(box, image.classes)) for box in image.boxes],
            colors=np.array([overlays.colour(number) for number in numbers], np.uint8),
            show_labels=True,
        )
    file = image.file
    # Overlays refer to the decoded pixels, which may be turned against those of the file.
    if file and file.suffix in (".png", ".jpg") and not (image.boxes or image.masks):
        media_type = FORMATS["image"][file.suffix].media_type
        own = rr.EncodedImage(contents=file.content, media_type=media_type).as_component_batches()
    else:
        own = pixels(image.data).as_component_batches()
    if image.masks:
        legend = [
            (number, name, (0, 0, 0, 0) if number == _IGNORED else overlays.colour(number))
            for number, name in classes.items()
            if 0 <= number <= _IGNORED
        ]
        own += rr.AnnotationContext(legend).as_component_batches()
    return {"": own, **{path: each.as_component_batches() for path, each in found.items()}}
