"""The user's cache of what has been read, and the one test of whether a cache still holds.

The cache lies outside the runs, which may be someone else's.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from burn_telemetry._journal.drafts import replacing
from burn_telemetry._journal.scan import JournalSource

#: The cache is cut to this many bytes, the files that were used longest ago first.
LIMIT = 2 << 30
_SUFFIX = ".bt-cache"
_SMALLEST = 4096

#: The bytes in a sample of a journal: for a cache that may meet a copy of it, and for others.
LARGE_SAMPLE, _SAMPLE = 8 << 10, 4 << 10
_PIECE = 1 << 20

_unchecked_bytes: float = float("inf")


class Stamp(NamedTuple):
    """What the file system says of a file. Writing to it or replacing it changes this."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def stamp_of(facts: os.stat_result) -> Stamp:
    return Stamp(facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


def is_at_rest(facts: os.stat_result) -> bool:
    """Whether a further change would get another stamp, given how coarse the file's times are."""
    tick = 0.02 if facts.st_ctime_ns % 10**9 else 2.0
    return abs(time.time() - facts.st_ctime) > tick


class Fingerprint(NamedTuple):
    """Tells whether a journal still starts with the `size` bytes that were read from it."""

    size: int = 0
    #: Of three samples, and of all the bytes in `doubtful`.
    checksum: int = 0
    #: The stretches that were not intact frames. They may be whole later, as after a download.
    doubtful: Sequence[Sequence[int]] = ()
    sample: int = _SAMPLE
    #: The file's `Stamp`, if it then had that size, and whether it was at rest.
    stamp: Sequence[int] = ()
    at_rest: bool = False

    @classmethod
    def of(
        cls,
        source: JournalSource,
        facts: os.stat_result | None,
        size: int,
        doubtful: Sequence[Sequence[int]],
        sample: int = _SAMPLE,
    ) -> Fingerprint:
        """`facts` are those of the journal's file from before it was read."""
        found = cls(size, 0, doubtful, sample)
        return found._replace(checksum=found._checksum_in(source))._stamped(facts)

    def renewed(
        self, source: JournalSource, facts: os.stat_result | None, *, copied: bool = False
    ) -> Fingerprint | None:
        """The fingerprint with the file's present stamp; None if the bytes are no longer the same.

        `copied` is for a cache that travels with its run. It allows another file of the same size,
        and the same file with another owner or more links.
        """
        if facts is not None and self.stamp and facts.st_size == self.size:
            then, now = Stamp(*self.stamp), stamp_of(facts)
            if now == then and self.at_rest:
                return self
            # A journal is only ever appended to, so one that changed and did not grow was damaged
            # or restored, perhaps between the samples.
            was_written = now.inode == then.inode and now.modified_ns != then.modified_ns
            if now != then and (was_written or not copied):
                return None
        if source.size() < self.size:
            return None
        return self._stamped(facts) if self._checksum_in(source) == self.checksum else None

    def _stamped(self, facts: os.stat_result | None) -> Fingerprint:
        if facts is None or facts.st_size != self.size:
            return self._replace(stamp=(), at_rest=False)
        return self._replace(stamp=stamp_of(facts), at_rest=is_at_rest(facts))

    def _checksum_in(self, source: JournalSource) -> int:
        """Its cost does not grow with the journal: it samples the start, the middle and the end."""
        size, checksum = self.size, 0
        starts = sorted({max(0, (size - self.sample) * half // 2) for half in range(3)})
        for start, end in [*((at, min(at + self.sample, size)) for at in starts), *self.doubtful]:
            for offset in range(start, end, _PIECE):
                checksum = crc32(source.read(offset, min(_PIECE, end - offset)), checksum)
        return checksum


def cache_file(kind: str, about: str | os.PathLike[str]) -> Path | None:
    """Where to keep that kind of data about a file or folder; None if there is no cache."""
    folder = os.environ.get("BURN_TELEMETRY_CACHE")
    if folder is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = os.path.join(home, "burn-telemetry") if os.path.isabs(home) else ""
    if folder in ("", "off"):
        return None
    digest = blake2b(os.fsencode(os.path.abspath(about)), digest_size=16).hexdigest()
    return Path(os.path.abspath(os.path.expanduser(folder)), f"{kind}-{digest}{_SUFFIX}")


def store(path: Path | None, pieces: Iterable[Any]) -> None:
    """Replaces a `cache_file` in one step. Whoever reads it has to check what it holds."""
    global _unchecked_bytes
    if path is None:
        return
    with contextlib.suppress(OSError):  # without a cache, reading is only slower
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            file.writelines(pieces)
            _unchecked_bytes += max(file.tell(), _SMALLEST)
        if _unchecked_bytes > LIMIT // 16:
            _unchecked_bytes = 0
            _trim(path.parent)


def note_use(path: Path) -> None:
    with contextlib.suppress(OSError):  # at worst it is removed sooner
        os.utime(path)


def _trim(folder: Path) -> None:
    with os.scandir(folder) as entries:
        ours = re.compile(
            rf"{re.escape(_SUFFIX)}(\.[0-9a-f]{{12}})?$"
        )  # also a killed reader's draft
        files = [(entry.stat(), entry.path) for entry in entries if ours.search(entry.name)]
    room = LIMIT - LIMIT // 16
    for facts, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        room -= max(facts.st_size, _SMALLEST)
        if room < 0:
            os.unlink(path)
