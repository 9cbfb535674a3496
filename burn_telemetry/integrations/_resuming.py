"""What an adapter reads from the run itself when its framework goes on from a checkpoint."""

from __future__ import annotations

import glob

from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.state import read_state
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run

#: The counter that gives the trainer's step for a point whose own step is on another clock.
TRAINER_STEP = "trainer_step"


def so_far(run: Run) -> Columns:
    """What this rank has stored, in all attempts. Nothing, if that cannot be read."""
    rank = internal.rank_of(run)
    try:
        state = read_state(run.dir, rank)
        return read_columns(state.folder, [s for s in state.segments if s.rank == rank])[0]
    except (TelemetryError, OSError):
        return Columns()


def rewind(run: Run, step: int) -> dict[str, int]:
    """Takes back what was logged from the trainer's `step` on, each name by its own clock.

    Returns the step at which each name that is on another clock goes on.
    """
    columns, next_steps = so_far(run), {}
    names = columns.names()
    for name in names:
        series = columns.unresolved(name)
        if TRAINER_STEP in series.counters:
            redone = series.step[series.counters[TRAINER_STEP] >= step]
            next_steps[name] = int(redone.min() if len(redone) else series.step.max() + 1)
    if not next_steps:
        run.rewind(step)
        return {}
    by_step = {step: [name for name in names if name not in next_steps]}
    for name, own in next_steps.items():
        by_step.setdefault(own, []).append(name)
    for own, group in by_step.items():
        if group:
            run.rewind(own, [glob.escape(name) for name in group])
    return next_steps
