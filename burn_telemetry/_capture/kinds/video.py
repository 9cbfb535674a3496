"""Video, as frames or as a file."""

from __future__ import annotations

import math

import numpy as np

from burn_telemetry._capture.kinds.kind import (
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    data_url,
    deflate,
    file_of,
    get_deflated,
    get_file,
    joined,
    put_deflated,
    put_file,
)
from burn_telemetry._capture.kinds.pixels import picture_url, shrunk, video_pixels
from burn_telemetry._capture.numbers import as_number
from burn_telemetry._model.media_formats import MediaFile, gif, read_video, video_facts
from burn_telemetry._model.values import Video, from_file

_PREVIEW_SIDE, _PREVIEW_FRAMES = 200, 48
#: A file that browsers play goes into the page as it is, up to this many bytes.
_LARGEST_IN_A_PAGE = 1_000_000


class VideoKind(Kind[Video]):
    wrapper = Video

    def capture(self, given: Video, call: Capturing) -> Video:
        file = file_of(given, "video")
        if file:
            return from_file(Video, file)
        fps = as_number(given.fps)
        if fps is None or not 0 < fps < math.inf:
            raise ValueError(f"fps must be a number above 0, not {given.fps!r}")
        return Video(video_pixels(given.data, given.layout), float(fps))

    def put(self, value: Video, arrays: Arrays) -> Description:
        if value.file:
            return put_file(value.file, arrays)
        where = arrays.put_raw(value.data, deflate) or put_deflated(value.data, arrays)
        return {"fps": value.fps, **where}

    def get(self, described: Description, arrays: Arrays) -> Video:
        file = get_file(described, arrays)
        return (
            from_file(Video, file)
            if file
            else Video(get_deflated(described, arrays), described["fps"])
        )

    def files(self, value: Video, stem: str) -> dict[str, bytes]:
        suffix, content = value.encoded()
        return {stem + suffix: content}

    def preview(self, value: Video) -> Preview:
        file = value.file
        if file and file.suffix in (".mp4", ".webm") and len(file.content) <= _LARGEST_IN_A_PAGE:
            return {"movie": data_url("video", file), "caption": ""}
        count, fps = video_facts(file) if file else (len(value.data), value.fps)
        stride = max(1, math.ceil(count / _PREVIEW_FRAMES))
        chosen = read_video(file, stride, _PREVIEW_SIDE) if file else value.data[::stride]
        frames, notes = zip(*(shrunk(frame, _PREVIEW_SIDE) for frame in chosen), strict=True)
        skipped = f"{len(frames)} of {count:,} frames" if stride > 1 else ""
        return {
            "image": picture_url(frames[0]),
            "video": data_url("video", MediaFile(".gif", gif(np.stack(frames), fps / stride))),
            "caption": joined(
                skipped, f"a small copy of the {file.suffix} file" if file else notes[0]
            ),
        }
