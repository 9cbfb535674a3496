"""Which of the files in `journal/` a process uploads, and what is new in them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from burn_telemetry._journal.files import json_object
from burn_telemetry._journal.layout import ATTACHED, names_in
from burn_telemetry._remote.assembling import holds
from burn_telemetry._remote.heads import NOTES, Entry, Files, Version, note_name
from burn_telemetry._remote.packing import Packer
from burn_telemetry._remote.place import Stamp, stamp_of

_INLINE = 8 << 10
# Pieces of this size are not worth joining.
_LARGE_PIECE = 1 << 20
# A summary is sent again once the journals have grown by this many times its size.
_SUMMARY_SHARE = 8

_SMALL = re.compile(
    r"journal/(run\.json|watch\.json|summary(\.r\d+)?\.json|a\d+\.(setup|job)|code-\w+\.json\.gz"
    r"|(r\d+-a\d+|attached/\d+)\.(alive|blackbox)|cursors/[^.].*\.json|notes/\d+\.json"
    r"|artifacts/r\d+-a\d+\.(partial|apart))"
)
_JOURNAL = re.compile(r"journal/(r\d+-a\d+|attached/\d+)\.journal")
_MEDIA = re.compile(r"journal/media/[^.].*")
_OF_SEGMENT = re.compile(r"journal/(?:artifacts/)?r(\d+)-a(\d+)\..*")
_OF_ATTACHED = re.compile(r"journal/attached/(\d+)\..*")
_OF_RANK = re.compile(r"journal/(?:summary|cursors/.*?)(?:\.r(\d+))?\.json")


def only_grows(name: str) -> bool:
    return bool(_JOURNAL.fullmatch(name) or _MEDIA.fullmatch(name))


def is_lasting(name: str) -> bool:
    """Whether a run never removes that file, so that the store keeps it if it goes missing."""
    return name.startswith("journal/") and not name.endswith(
        (".alive", ".job", ".raw", ".blackbox")
    )


def writer_of(name: str) -> tuple[int, int | None] | None:
    """The rank and, if the name has one, the attempt whose process writes that file."""
    if match := _OF_SEGMENT.fullmatch(name):
        return int(match[1]), int(match[2])
    if match := _OF_ATTACHED.fullmatch(name):
        return 0, ATTACHED + int(match[1])
    match = _OF_RANK.fullmatch(name)
    return (int(match[1] or 0), None) if match else None


def media_id(name: str) -> str | None:
    return name.rpartition("/")[2][:16] if _MEDIA.fullmatch(name) else None


def heartbeat_text(content: bytes) -> str | None:
    """Without the marks by which a reader would take the mirror for a copy that nothing writes."""
    stored = json_object(content)
    kept = {key: value for key, value in (stored or {}).items() if key not in ("path", "inode")}
    return json.dumps(kept) if kept else None


class Scanner:
    """Only the names that `is_own` accepts are looked at."""

    def __init__(self, packer: Packer, is_own: Callable[[str], bool]) -> None:
        self._packer = packer
        self._is_own = is_own
        self._stamps: dict[str, Stamp] = {}
        #: For each growing file, how many of its pieces will not be joined again.
        self._settled: dict[str, int] = {}
        self._sent_at_summary: dict[str, int] = {}
        #: The files that this process has found. Only those can be found gone.
        self._seen: set[str] = set()

    def changes(
        self, folder: Path, files: Files, version: Version, *, last: bool, join: bool
    ) -> dict[str, Entry | None]:
        """Uploads what `files` lack. None stands for a file that has been removed.

        Each kind of file refers only to the kinds after it, so it has to be looked at first.
        """
        changes: dict[str, Entry | None] = {}
        present, stamps, settled = set(), {}, {}
        for name in self._names(folder):
            old = files.get(name)
            old = None if old and old.gone else old
            with contextlib.suppress(FileNotFoundError):  # it then counts as removed
                if only_grows(name):
                    self._settled.setdefault(name, len(old.pieces) if old else 0)
                    new = self._grown(folder, name, old, version, join)
                    changes |= {name: new} if new else {}
                    settled[name] = len((new or old or Entry(version)).pieces)
                else:
                    stamp = stamp_of(folder / name)
                    if self._stamps.get(name) != stamp and (last or self._is_due(name, stamp[1])):
                        changes |= self._small(folder, name, files, version)
                        stamps[name] = stamp
                present.add(name)
        self._packer.flush()
        self._stamps |= stamps
        self._settled |= settled if join else {}
        for name in self._seen - present:
            changes[name] = None
            self._stamps.pop(name, None)
            self._settled.pop(name, None)
        self._seen = present
        return changes

    def _names(self, folder: Path) -> Iterator[str]:
        def listed(kind: re.Pattern[str], *parts: str) -> list[str]:
            names = (f"{part}/{name}" for part in parts for name in names_in(folder / part))
            return sorted(name for name in names if kind.fullmatch(name) and self._is_own(name))

        others = ("journal/cursors", "journal/notes", "journal/artifacts")
        yield from listed(_SMALL, "journal", "journal/attached", *others)
        yield from listed(_JOURNAL, "journal", "journal/attached")
        # An array that waits in a `.raw` file moves to `.shrunk`, which `.index` points into.
        yield from (name for name in listed(_MEDIA, "journal/media") if name.endswith(".raw"))
        yield from (name for name in listed(_MEDIA, "journal/media") if name.endswith(".index"))
        yield from (
            n for n in listed(_MEDIA, "journal/media") if not n.endswith((".raw", ".index"))
        )

    def _is_due(self, name: str, size: int) -> bool:
        if not name.startswith("journal/summary"):
            return True
        sent = self._packer.sent_bytes
        if sent - self._sent_at_summary.get(name, 0) < _SUMMARY_SHARE * size:
            return False
        self._sent_at_summary[name] = sent
        return True

    def _small(self, folder: Path, name: str, files: Files, version: Version) -> Files:
        with (folder / name).open("rb") as file:
            content = file.read()
            text = content.decode("latin-1") if len(content) <= _INLINE else None
            if name.endswith((".alive", ".job")):
                text = heartbeat_text(content)
                if text is None:  # it is being written
                    return {}
            elif name.startswith(NOTES):
                name = note_name(content)
                if name in files:
                    return {}
            elif name.startswith("journal/cursors/") and _has_output_files(content):
                # One from before its first file would read as a destination that is behind.
                is_stored = name in files and not files[name].gone
                return {name: Entry(version, gone=True)} if is_stored else {}
            old = files.get(name)
            if old and (old.text == text if text is not None else holds(folder / name, old)):
                return {}
            pieces = self._packer.add(file, 0, len(content)) if text is None else ()
        return {name: Entry(version, pieces, text)}

    def _grown(
        self, folder: Path, name: str, old: Entry | None, version: Version, join: bool
    ) -> Entry | None:
        with (folder / name).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            kept = old.pieces if old else ()
            if old and size < old.size:
                if old.version != version:  # this folder has an earlier copy of it
                    return None
                kept = ()
            fresh = kept[self._settled[name] :]
            count = len(fresh) + (not old or size > old.size)
            if join and count > 1 and sum(p.size for p in fresh) < len(fresh) * _LARGE_PIECE:
                kept = kept[: self._settled[name]]
            elif old and size == old.size:
                return None
            start = sum(piece.size for piece in kept)
            return Entry(version, (*kept, *self._packer.add(file, start, size)))


def _has_output_files(cursor: bytes) -> bool:
    """Such files stay on the machine, so on another one their destination has to start afresh."""
    progress = (json_object(cursor) or {}).get("progress", {})
    return any(each.get("files") for each in progress.values())
