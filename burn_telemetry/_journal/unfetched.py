"""Files of artifacts that are in the run's bucket, and that this folder has not fetched.

A restart on an empty machine leaves most checkpoints there. Such a file is absent, so that nothing
reads wrong bytes, and a hidden *ticket* beside its place says where its bytes are. The ticket
counts as the file: it is copied, renamed and removed in its stead, and the upload keeps in the
bucket whatever a ticket names. Anything that is at the file's own place overrules its ticket.
"""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from burn_telemetry._journal import fetched
from burn_telemetry._journal.files import json_object

_TICKET = re.compile(r"\.(.+)\.bt-unfetched", re.DOTALL)


def ticket_of(path: Path) -> Path:
    return path.parent / f".{path.name}.bt-unfetched"


def file_of(path: Path) -> Path:
    """The file that `path` is the ticket of, or else `path` itself."""
    match = _TICKET.fullmatch(path.name)
    return path.parent / match[1] if match else path


def may_be_in(run_dir: Path) -> bool:
    """False for a run that has never had a bucket."""
    return os.path.isdir(run_dir / "journal" / "remote")


def is_unfetched(path: Path) -> bool:
    return not os.path.lexists(path) and os.path.lexists(ticket_of(path))


def lexists(path: Path) -> bool:
    """As `os.path.lexists`, here or in the bucket."""
    # A fetch makes the file before it removes the ticket, so this order cannot miss both.
    return os.path.lexists(ticket_of(path)) or os.path.lexists(path)


def exists(path: Path) -> bool:
    """As `os.path.exists`, here or in the bucket."""
    return os.path.exists(path) or lexists(Path(os.path.realpath(path)))


def read_ticket(path: Path) -> dict[str, Any] | None:
    """The ticket of the file `path`. None if it has none, or one that a power cut has emptied."""
    try:
        with fetched.open_file(ticket_of(path)) as file:
            return json_object(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None


def remove_ticket(path: Path) -> None:
    if os.path.lexists(ticket_of(path)):  # its name may be too long to try
        ticket_of(path).unlink(missing_ok=True)


def size_of(path: Path) -> int:
    """Of a file, here or in the bucket."""
    ticket = None if os.path.lexists(path) else read_ticket(path)
    if ticket is None:
        return 0 if is_unfetched(path) else path.stat().st_size
    size = ticket.get("size")
    return size if isinstance(size, int) else 0


def below(path: Path) -> list[Path]:
    """The files that `path` lacks: itself, what it links to, or those in that folder."""
    real = Path(os.path.realpath(path))
    if is_unfetched(real):
        return [real]
    if "artifacts" not in real.parts:  # it may be a data set of millions of files
        return []
    files = (file_of(Path(parent, name)) for parent, _, names in os.walk(real) for name in names)
    return sorted(filter(is_unfetched, files))


def fetch(path: Path) -> Path:
    """Returns `path` once all of it is on this disk. Raises `FetchError`."""
    files = below(path)
    if files and fetched.origin_of(path):
        raise fetched.FetchError(
            f"{fetched.shown(path)} has not been fetched to that folder: read it from the run's "
            "URL below its telemetry.remote"
        )
    if files:
        # By name, as it starts a program that is built on the readers, which are built on this.
        import_module("burn_telemetry._remote.helper").fetch_files(files)
    return path
