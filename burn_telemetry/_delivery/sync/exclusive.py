"""Keeping two syncs of one run apart, without locks."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial

from burn_telemetry._journal.files import create_json, read_json
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._process.heartbeat import (
    HEARTBEAT_INTERVAL,
    is_alive,
    this_process,
    write_heartbeat,
)
from burn_telemetry._process.periodic import Periodic


@contextlib.contextmanager
def exclusive(folder: RunFolder) -> Iterator[None]:
    """Raises `TelemetryError` while another sync has the run."""
    try:
        # The file of a killed sync is stepped over, since removing it could race with a third.
        for number in itertools.count():
            path = folder.journal / f"sync-{number}.claim"
            if create_json(path, this_process()):
                break
            if is_alive(read_json(path) or {}):
                raise TelemetryError("another sync is delivering it: wait for that one to end")
    except OSError as error:
        warn(f"{folder.path} cannot be written ({error.strerror}): a later sync will resend it.")
    heartbeat = Periodic([(HEARTBEAT_INTERVAL, partial(write_heartbeat, path))], "bt-sync")
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop(1.0)
        with contextlib.suppress(OSError):  # a later sync sees that this process is gone
            path.unlink()
