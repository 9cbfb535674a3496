"""What child processes had logged, and a killed run had not yet copied from its inbox."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from burn_telemetry._journal.frames import CHECKSUM, KIND_AT, ROW, ROW_PREFIX, SHAPE, Shape, seal
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import MALFORMED
from burn_telemetry._journal.scan import FileSource, Scanner


def orphans(folder: RunFolder, segment: Segment) -> list[bytes]:
    """Those records, as the frames that would continue the journal of `segment`."""
    inboxes = [_frames(path) for path in _inboxes(folder, segment)]
    missing = {_content(frame) for frames in inboxes for frame in frames}
    if not missing:
        return []
    last_shape = 0
    for frames in Scanner(FileSource(segment.path)):
        missing.difference_update(map(_content, frames))
        last_shape = max([last_shape, *(s.number for s in map(_shape, frames) if s)])
    rest = []
    for frames in inboxes:
        prefixes = {}
        for frame in frames:
            if own := _shape(frame):
                last_shape += 1
                shape = Shape(last_shape, own.names, own.counters, own.types, own.level)
                prefixes[own.prefix] = shape.prefix
                rest.append(shape.declaration())
            elif (content := _content(frame)) in missing:
                if frame[KIND_AT] != ROW:
                    rest.append(frame)
                elif prefix := prefixes.get(frame[:ROW_PREFIX]):
                    rest.append(seal(prefix + content))
    return rest


def adopt_orphans(folder: RunFolder, segment: Segment) -> None:
    """Moves them into a journal whose writer was killed. It may be cut short and repeated."""
    with contextlib.suppress(OSError):
        if rest := orphans(folder, segment):
            scanner = Scanner(FileSource(segment.path))
            for _ in scanner:
                pass
            if not scanner.tail_is_damaged():
                os.truncate(segment.path, scanner.offset)
            with segment.path.open("ab") as file:
                file.writelines(rest)
        for path in _inboxes(folder, segment):
            path.unlink()


def _inboxes(folder: RunFolder, segment: Segment) -> list[Path]:
    return sorted(folder.inbox.glob(f"{segment.path.stem}.*.journal"))


def _frames(path: Path) -> list[bytes]:
    try:
        return [frame for frames in Scanner(FileSource(path)) for frame in frames]
    except OSError:  # a live run has just finished with it
        return []


def _content(frame: bytes) -> bytes:
    """What stays the same when a frame is copied. The time in it makes it unique."""
    return frame[ROW_PREFIX : -CHECKSUM.size] if frame[KIND_AT] == ROW else frame


def _shape(frame: bytes) -> Shape | None:
    try:
        return Shape.parse(frame) if frame[KIND_AT] == SHAPE else None
    except MALFORMED:
        return None
