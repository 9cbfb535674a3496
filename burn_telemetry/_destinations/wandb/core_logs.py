"""What wandb-core does not tell the SDK, read from the files that it writes."""

from __future__ import annotations

import os
import re
from typing import Any

_TAIL_BYTES = 1 << 18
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
