"""Finding a file that is this destination's alone, though others may be given the same path."""

from __future__ import annotations

import contextlib
import math
from functools import partial
from pathlib import Path
from urllib.parse import quote

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.output_files import start_if_free
from burn_telemetry._journal.files import AppendFile
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import warn

_SIGNATURE_WITHIN = 4096


def obstacle(path: Path) -> str | None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return f"{path} is not a plain file: set the jsonl destination's path to a file's name"
    return None


def own_file(wanted: Path, run: RunInfo, header: str, signature: str) -> tuple[Path, int]:
    """The file whose first line bears `signature`, made if need be, and the size of that line."""
    if problem := obstacle(wanted):
        raise DeliveryError(problem, retry_after=math.inf)
    stem = wanted.stem + (f".rank{run.rank}" if run.rank else "")
    marks = ("", f"-{run.id}", f"-{run.id}-{run.key}")
    paths = [wanted.with_name(stem + quote(mark, safe="") + wanted.suffix) for mark in marks]
    for path in paths:
        if line := _own_first_line(path, signature):
            whole = line.endswith(b"\n") and "size" in run.state
            return path, len(line) if whole else _start(path, header)
        if path in run.files and _is_blanked(path):
            return path, _start(path, header)
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if start_if_free(
            path, signature, partial(_is_taken, path, header), partial(_start, path, header)
        ):
            if path != paths[0]:
                warn(f"{paths[0]} is in use, so {run.key} writes to {path.name} beside it.")
            return path, len(header)
    raise DeliveryError(f"{paths[-1]} holds something else: move it away", retry_after=math.inf)


def _own_first_line(path: Path, signature: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, PermissionError):  # then it is not ours
        if not obstacle(path):
            with path.open("rb") as file:
                if signature.encode() in file.readline(_SIGNATURE_WITHIN):
                    file.seek(0)
                    return file.readline()
    return None


def _is_blanked(path: Path) -> bool:
    """Whether its first line holds zeros, as after a power cut."""
    if obstacle(path) or not path.exists():
        return False
    with path.open("rb") as file:
        return b"\0" in file.readline(_SIGNATURE_WITHIN)


def _is_taken(path: Path, header: str) -> bool:
    return bool(obstacle(path)) or (path.exists() and _holds_more_than(path, header))


def _holds_more_than(path: Path, header: str) -> bool:
    # Opened, since NFS may answer a question about its size from a stale cache. One that
    # cannot be read is someone else's.
    with contextlib.suppress(PermissionError), path.open("rb") as file:
        return not header.encode().startswith(file.read(len(header) + 1))
    return True


def _start(path: Path, header: str) -> int:
    with contextlib.closing(AppendFile(path)) as file:
        file.append(header.encode("ascii"))
        return file.size
