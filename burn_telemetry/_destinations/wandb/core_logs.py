"""What wandb-core does not tell the SDK, read from the files that it writes."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from pathlib import Path
from typing import Any

_TAIL_BYTES = 1 << 18
_HEAD_BYTES = 1 << 16
# The server's answer to an id whose run was deleted.
_DELETED = re.compile(rb"previously created and deleted")
_LOST_MEDIA = re.compile(rb'"level":"ERROR","msg":"(runfiles: |file transfer: .*/files/media/)')


def reaches_status(settings: Any, status: str) -> bool:
    """A failed write to the run's log is not reported, but nothing is written after one."""
    with open(settings.sync_file, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return f'"{status}"'.encode() in file.read()


def lost_media(settings: Any) -> bool:
    """Whether the upload of an image or the like was given up."""
    with open(settings.log_internal, "rb") as file:
        is_open = True  # in wandb 0.21, a timer may ask for one more batch once all is uploaded
        for line in file:
            if b'"msg":"stream: closed"' in line or b'"msg":"stream: starting"' in line:
                is_open = b"starting" in line
            elif is_open and _LOST_MEDIA.search(line):
                return True
    return False


def refused_as_deleted(run_dir: Path, run_id: str) -> list[Path]:
    """The SDK's folders of the starts that the server refused, as `run_id` is a deleted run's."""
    found = []
    for log in run_dir.glob(f"wandb/run-*-{glob.escape(run_id)}/logs/debug-internal.log"):
        with contextlib.suppress(OSError), log.open("rb") as file:
            if _DELETED.search(file.read(_HEAD_BYTES)):
                found.append(log.parents[1])
    return found
