"""Where everything is in a run's folder."""

from __future__ import annotations

import hashlib
import os
import re
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal.files import create_json
from burn_telemetry._model.naming import is_refused_by_windows
from burn_telemetry._process.heartbeat import this_process

_SEGMENT = re.compile(r"r(\d+)-a(\d+)\.journal")
_NUMBERED = re.compile(r"(\d{1,5})\.(journal|json|claim)")
#: An attached job's journal counts as an attempt of rank zero with at least this number.
ATTACHED = 1 << 18


class Segment(NamedTuple):
    """The journal of one rank in one attempt."""

    rank: int
    attempt: int
    path: Path

    @property
    def label(self) -> str:
        return f"attached/{self.path.name}" if self.attempt >= ATTACHED else self.path.name

    @property
    def heartbeat(self) -> Path:
        """The file in which its writer shows that it is alive."""
        return self.path.with_suffix(".alive")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._journal: tuple[Path, Path] | None = None

    @property
    def path(self) -> Path:
        return self._path

    def now(self) -> RunFolder:
        """For one short piece of work, so that a folder that may move is looked for only once."""
        return RunFolder(self.path)

    @property
    def journal(self) -> Path:
        # Nearly every other path starts with this one, and joining paths is slow.
        path, joined = self.path, self._journal
        if joined is None or joined[0] is not path:
            joined = self._journal = path, path / "journal"
        return joined[1]

    @property
    def identity(self) -> Path:
        return self.journal / "run.json"

    @property
    def restored(self) -> Path:
        """Has the `time` at which the run was fetched from a bucket to be continued here."""
        return self.journal / "restored.json"

    @property
    def notes(self) -> Path:
        return self.journal / "notes"

    @property
    def summary(self) -> Path:
        return self.summary_of(0)

    def summary_of(self, rank: int) -> Path:
        return self.journal / (f"summary.r{rank}.json" if rank else "summary.json")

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

    @property
    def ledger(self) -> Path:
        return self.journal / "artifacts"

    def setup(self, attempt: int) -> Path:
        return self.journal / f"a{attempt}.setup"

    def segment(self, rank: int, attempt: int) -> Segment:
        if attempt >= ATTACHED:
            return Segment(0, attempt, self.journal / "attached" / f"{attempt - ATTACHED}.journal")
        return Segment(rank, attempt, self.journal / f"r{rank}-a{attempt}.journal")

    def segments(self, rank: int | None = None) -> list[Segment]:
        """The run's own journals, by rank and then attempt."""
        journal = self.journal
        matches = map(_SEGMENT.fullmatch, names_in(journal))
        found = sorted((int(match[1]), int(match[2]), match[0]) for match in matches if match)
        return [Segment(r, a, journal / name) for r, a, name in found if rank in (None, r)]

    def attached(self) -> list[Segment]:
        """The journals of attached jobs, in the order in which they were opened."""
        numbers = numbered(self.journal / "attached", "journal")
        return [self.segment(0, ATTACHED + number) for number in numbers]

    def attached_sizes(self) -> dict[str, int]:
        """For `Rollback.attached`."""
        return sizes_of(self.attached())

    def new_attached(self) -> Segment:
        """Reserves a journal for one more attached job."""
        number = create_numbered(self.journal / "attached", "claim", this_process())
        return self.segment(0, ATTACHED + number)

    def replaced_artifact(self, name: str) -> Path:
        """Where the old files of a folder are while it is overwritten."""
        key = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
        return self.ledger / f"{key}.replaced"

    def artifact(self, name: str) -> Path:
        """Where the artifact `name` is. Raises `ValueError` for a name that leads elsewhere."""
        if not isinstance(name, str):
            raise TypeError(f"an artifact's name must be a string, not {type(name).__name__}")
        parts = name.split("/")
        if (
            not name.isprintable()
            or "\\" in name
            or any(part in ("", ".", "..") or len(part.encode()) > 200 for part in parts)
        ):
            raise ValueError(
                f"{name!r} cannot name an artifact: use a relative name such as 'ckpt/best.pt', "
                "without '..', backslashes or control characters, and up to 200 bytes a part"
            )
        if os.name == "nt" and any(map(is_refused_by_windows, parts)):
            raise ValueError(
                f'{name!r} cannot name an artifact on Windows: leave out <>:"|?*, a dot or space '
                "at the end, and the names of devices, such as aux and con"
            )
        parts = ["artifacts", *map(on_disk, parts)]
        steps = list(accumulate(parts, Path.joinpath, initial=self.path))
        root, path = steps[0], steps[-1]
        if any(map(os.path.islink, steps[1:])) and not _real(path).is_relative_to(_real(root)):
            raise ValueError(
                f"the artifact {name!r} is behind a link that leaves the run's folder. Remove the "
                "link; to keep files elsewhere, log them with reference=True"
            )
        return path


def sizes_of(segments: list[Segment]) -> dict[str, int]:
    """How far each journal has got, by the name that records know it by."""
    return {segment.path.stem: segment.path.stat().st_size for segment in segments}


def on_disk(name: str) -> str:
    """An artifact's name as a path. Where the locale cannot spell it, the bytes are UTF-8."""
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        return os.fsdecode(name.encode(errors="surrogateescape"))
    return name


def as_name(path: str) -> str:
    """The reverse of `on_disk`."""
    return path.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def names_in(folder: Path) -> list[str]:
    """Raises `OSError` if the folder is there but cannot be read."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def numbered(folder: Path, suffix: str) -> list[int]:
    """The numbers of the files called `<number>.<suffix>`, in order."""
    matches = map(_NUMBERED.fullmatch, names_in(folder))
    return sorted(int(match[1]) for match in matches if match and match[2] == suffix)


def create_numbered(folder: Path, suffix: str, data: Any) -> int:
    """Stores `data` under the next number, which orders writers without a lock or a clock."""
    folder.mkdir(exist_ok=True)
    number = max(numbered(folder, suffix), default=-1) + 1
    while not create_json(folder / f"{number}.{suffix}", data):
        number += 1
    return number
