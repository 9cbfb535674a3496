"""Keeping two syncs of one run apart, without locks."""

from __future__ import annotations

import contextlib
import os

from burn_telemetry._journal.claims import claim_turn, holding
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn


def exclusive(folder: RunFolder) -> contextlib.AbstractContextManager[None]:
    """Raises `TelemetryError` while another sync has the run."""
    try:
        path = claim_turn(lambda n: folder.journal / f"sync-{n}.claim", os.urandom(6).hex())
    except OSError as error:
        warn(f"{folder.path} cannot be written ({error.strerror}): a later sync will resend it.")
        path = folder.journal / "sync-0.claim"
    if path is None:
        raise TelemetryError("another sync is delivering it: wait for that one to end")
    return holding(path, "bt-sync")
