"""Deciding which of several processes gets something, without locks: the first to create a file."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from burn_telemetry._journal.drafts import create_bytes
from burn_telemetry._journal.files import load_json, read_json
from burn_telemetry._journal.retrying import retried
from burn_telemetry._process.heartbeat import (
    HEARTBEAT_INTERVAL,
    is_alive,
    this_process,
    write_heartbeat,
)
from burn_telemetry._process.periodic import Periodic


def claim(path: Path, owner: dict[str, Any]) -> bool:
    """Creates `path` to name `owner`, unless it exists. True if it names them, also from before.

    So a call may be repeated after a failure, which may have come when the file was already made.
    """
    return create_bytes(path, json.dumps(owner).encode()) or load_json(path) == owner


def create_first(path: Path, data: dict[str, Any]) -> bool:
    """Creates `path` unless it exists, outlasting a passing fault. Exactly one call gets True."""
    owner = json.loads(json.dumps(data)) | {"token": os.urandom(8).hex()}
    return retried(claim, path, owner)


def claim_turn(path_of: Callable[[int], Path], token: str) -> Path | None:
    """Claims something until this process removes the file that is returned, or ends.

    None while another has it. `path_of` gives the claim's file for each number from 0: that of a
    killed process is stepped over, since removing it could race with a third. A claim that was
    made earlier with the same `token` is the caller's own.
    """
    for number in itertools.count():
        path = path_of(number)
        if create_bytes(path, json.dumps(this_process() | {"token": token}).encode()):
            break
        holder = read_json(path)
        if holder is None and not path.exists():  # given back just now, and a third may be at it
            return None
        if holder is not None and holder.get("token") == token:
            break
        if holder is not None and is_alive(holder):
            return None
    return path


@contextlib.contextmanager
def holding(turn: Path, thread_name: str) -> Iterator[None]:
    """Keeps a claim from `claim_turn` alive for other machines to see, and then gives it back."""
    heartbeat = Periodic([(HEARTBEAT_INTERVAL, partial(write_heartbeat, turn))], thread_name)
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop(1.0)
        with contextlib.suppress(OSError):  # the next to claim it sees that this process is gone
            turn.unlink()
