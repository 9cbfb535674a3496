"""Where everything is in a run's folder."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_SEGMENT = re.compile(r"r(\d+)-a(\d+)\.journal")


class Segment(NamedTuple):
    """The journal of one rank in one attempt."""

    rank: int
    attempt: int
    path: Path

    @property
    def heartbeat(self) -> Path:
        """The file in which its writer shows that it is alive."""
        return self.path.with_suffix(".alive")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "journal"
        self.identity = self.journal / "run.json"

    @property
    def summary(self) -> Path:
        return self.journal / "summary.json"

    @property
    def media(self) -> Path:
        return self.journal / "media"

    @property
    def cursors(self) -> Path:
        return self.journal / "cursors"

    @property
    def inbox(self) -> Path:
        return self.journal / "inbox"

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    def segment(self, rank: int, attempt: int) -> Segment:
        return Segment(rank, attempt, self.journal / f"r{rank}-a{attempt}.journal")

    def segments(self, rank: int | None = None) -> list[Segment]:
        """The journals on disk, by rank and then attempt."""
        try:
            matches = [_SEGMENT.fullmatch(name) for name in os.listdir(self.journal)]
        except OSError:
            return []
        found = sorted(Segment(int(m[1]), int(m[2]), self.journal / m[0]) for m in matches if m)
        return [segment for segment in found if rank in (None, segment.rank)]

    def artifact(self, name: str) -> Path:
        """Where the artifact `name` is. Raises `ValueError` for a name that leads elsewhere."""
        if not isinstance(name, str):
            raise TypeError(f"an artifact's name must be a string, not {type(name).__name__}")
        parts = name.split("/")
        if (
            not name.isprintable()
            or "\\" in name
            or any(part in ("", ".", "..") or len(os.fsencode(part)) > 200 for part in parts)
        ):
            raise ValueError(
                f"{name!r} cannot name an artifact: use a relative name such as 'ckpt/best.pt', "
                "without '..', backslashes or control characters, and up to 200 bytes a part"
            )
        path = self.artifacts / PurePosixPath(name)
        if not path.resolve().is_relative_to(self.path.resolve()):
            raise ValueError(f"the artifact {name!r} is a link that leaves the run's folder")
        return path
