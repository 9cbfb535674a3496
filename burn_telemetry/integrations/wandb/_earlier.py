"""What W&B gives back to a run that is resumed: its config, its tags and its summary."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from burn_telemetry._journal.layout import names_in
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.records import Level
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._run import attempts, continuing, internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations._resuming import points_of


def stored_run(run_id: str, parents: Iterable[Path]) -> RunState | None:
    """The run with that id in a folder of one of `parents`, also if nobody chose the id."""
    wanted = continuing.run_id(run_id)
    for parent in parents:
        with contextlib.suppress(OSError, TelemetryError):
            for name in names_in(parent):
                for folder, identity in attempts.runs_in(parent / name) or ():
                    if identity.get("id") == wanted:
                        return read_state(folder)
    return None


def is_summary_value(run: Run, name: str) -> bool:
    """Whether an earlier attempt set `name` in the summary: it is one point, at the level `fit`."""
    if not internal.is_continued(run):
        return False
    return [point.level for point in islice(points_of(run, [name]), 2)] == [Level.FIT]
