"""What an adapter reads from the run, and tells it, when its framework loads a checkpoint."""

from __future__ import annotations

import contextlib
import glob
import os
from pathlib import Path

import numpy as np

from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.state import read_state
from burn_telemetry._read.summary import Summary, summarize
from burn_telemetry._run import internal
from burn_telemetry._run.lineage import origin_of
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
    has_other_clocks = TRAINER_STEP in _summary(run).counters
    columns, next_steps = so_far(run) if has_other_clocks else Columns(), {}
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
    internal.artifacts_of(run).rewind(step, whole=True)
    return next_steps


def note_input(run: Run, checkpoint: object, *, of_any_kind: bool = True) -> None:
    """Records a checkpoint that was loaded as an input, unless the run has saved it itself.

    Outside every run's folder that cannot be seen, and it counts only before the run's first step.
    Without `of_any_kind`, it has to be another run's.
    """
    if not isinstance(checkpoint, str | os.PathLike) or not os.path.exists(checkpoint):
        return  # a URL, or a name on a hub
    if internal.rank_of(run):
        return
    origin, _ = origin_of(Path(checkpoint).resolve())
    is_new = of_any_kind and internal.recorder_of(run).step < 0
    if origin != run.id and (origin or is_new):
        with contextlib.suppress(OSError):  # its framework has just removed it
            run.use_artifact(checkpoint)


def evaluation_step(run: Run, checkpoint_step: int | None) -> int:
    """Where the scores of a trainer that has not trained belong, whose own step is 0.

    That is its checkpoint's step or, in an attached job that names none, the run's last.
    """
    is_attached = internal.artifacts_of(run).author.is_attached
    if is_attached and checkpoint_step is None:
        steps = (stats.trainer_step for stats in _summary(run).metrics.values())
        return max((step for step in steps if step is not None), default=0)
    has_trained = is_attached or internal.recorder_of(run).step > 0
    return checkpoint_step if checkpoint_step and has_trained else 0


def step_with_score(run: Run, metric: str, score: float) -> int | None:
    """The first step at which the run logged that score, which frameworks keep as float32."""
    columns = so_far(run)
    for name in {metric, f"{metric}_epoch"}.intersection(columns.number_names()):
        values, rows = columns.number_curve(name)
        for step in rows.step[np.isclose(values, score, rtol=1e-6, atol=0)][:1].tolist():
            return int(step)
    return None


def _summary(run: Run) -> Summary:
    folder, rank = RunFolder(run.dir), internal.rank_of(run)
    with contextlib.suppress(OSError):
        return summarize(folder, folder.segments(), rank)
    return Summary()
