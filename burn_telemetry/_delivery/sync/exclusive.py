"""Keeping two syncs of one run apart, without locks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import partial

from burn_telemetry._journal.claims import claim_turn
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._process.heartbeat import (
    HEARTBEAT_INTERVAL,
    write_heartbeat,
)
from burn_telemetry._process.periodic import Periodic


@contextlib.contextmanager
def exclusive(folder: RunFolder) -> Iterator[None]:
    """Raises `TelemetryError` while another sync has the run."""
    try:
        path = claim_turn(lambda n: folder.journal / f"sync-{n}.claim", os.urandom(6).hex())
    except OSError as error:
        warn(f"{folder.path} cannot be written ({error.strerror}): a later sync will resend it.")
        path = folder.journal / "sync-0.claim"
    if path is None:
        raise TelemetryError("another sync is delivering it: wait for that one to end")
    heartbeat = Periodic([(HEARTBEAT_INTERVAL, partial(write_heartbeat, path))], "bt-sync")
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop(1.0)
        with contextlib.suppress(OSError):  # a later sync sees that this process is gone
            path.unlink()
