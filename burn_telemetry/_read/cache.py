"""The user's cache of what has been read. It lies outside the runs, which may be someone else's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any

#: The cache is cut to this many bytes, the files that were used longest ago first.
LIMIT = 2 << 30
_SUFFIX = ".bt-cache"
_SMALLEST = 4096

_unchecked_bytes: float = float("inf")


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
    draft = path.with_name(f"draft-{os.urandom(8).hex()}{_SUFFIX}")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.writelines(pieces)
            _unchecked_bytes += max(file.tell(), _SMALLEST)
        os.replace(draft, path)
        if _unchecked_bytes > LIMIT // 16:
            _unchecked_bytes = 0
            _trim(path.parent)
    except OSError:
        with contextlib.suppress(OSError):  # without a cache, reading is only slower
            draft.unlink()


def note_use(path: Path) -> None:
    with contextlib.suppress(OSError):  # at worst it is removed sooner
        os.utime(path)


def _trim(folder: Path) -> None:
    with os.scandir(folder) as entries:
        files = [(entry.stat(), entry.path) for entry in entries if entry.name.endswith(_SUFFIX)]
    room = LIMIT - LIMIT // 16
    for facts, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        room -= max(facts.st_size, _SMALLEST)
        if room < 0:
            os.unlink(path)
