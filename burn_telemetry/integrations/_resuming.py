"""What an adapter reads from the run, and tells it, when its framework loads a checkpoint."""

from __future__ import annotations

import contextlib
import glob
import math
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.records import Media, Scalars
from burn_telemetry._read.clocks import TRAINER_STEP
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.summary import Summary, summarize
from burn_telemetry._read.tally import sources_of
from burn_telemetry._run import internal
from burn_telemetry._run.lineage import origin_of
from burn_telemetry._run.run import Run


def rewind(run: Run, step: int) -> dict[str, int]:
    """Takes back what was logged from the trainer's `step` on, each name by its own clock.

    Returns the step at which each name that is on another clock goes on.
    """
    internal.artifacts_of(run).tended.update(("latest", "best"))
    names: dict[str, None] = {}
    next_steps: dict[str, int] = {}
    first_redone: dict[str, int] = {}
    for record in points_of(run) if TRAINER_STEP in summary_of(run).counters else ():
        own_names = record.names if isinstance(record, Scalars) else (record.name,)
        names.update(dict.fromkeys(own_names))
        for name in own_names if TRAINER_STEP in record.counters else ():
            next_steps[name] = record.step + 1
            if record.counters[TRAINER_STEP] >= step:
                first_redone.setdefault(name, record.step)
    if not next_steps:
        run.rewind(step)
        return {}
    next_steps |= first_redone
    by_step: dict[int, list[str]] = {}
    for name in names:
        by_step.setdefault(next_steps.get(name, step), []).append(glob.escape(name))
    for own, globs in by_step.items():
        run.rewind(own, globs)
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
        steps = (stats.trainer_step for stats in summary_of(run).metrics.values())
        return max((step for step in steps if step is not None), default=0)
    has_trained = is_attached or internal.recorder_of(run).step > 0
    return checkpoint_step if checkpoint_step and has_trained else 0


def step_with_score(run: Run, metric: str, score: float) -> int | None:
    """The first step at which the run logged that score, which frameworks keep as float32."""
    names = {metric, f"{metric}_epoch"}
    for record in points_of(run, names):
        pairs = zip(record.names, record.values, strict=True) if isinstance(record, Scalars) else ()
        if any(name in names and math.isclose(v, score, rel_tol=1e-6) for name, v in pairs):
            return record.step
    return None


def points_of(run: Run, names: Collection[str] | None = None) -> Iterator[Scalars | Media]:
    """This rank's curves by step, in bounded memory, and as far as they can be read."""
    folder, rank = RunFolder(run.dir), internal.rank_of(run)
    with contextlib.suppress(OSError):
        sources = sources_of(folder.segments(rank))
        ends = {attempt: source.size() for attempt, source in sources.items()}
        yield from Curves(folder, rank, sources, ends).records(names)


def summary_of(run: Run) -> Summary:
    folder, rank = RunFolder(run.dir), internal.rank_of(run)
    with contextlib.suppress(OSError):
        return summarize(folder, folder.segments(), rank)
    return Summary()
