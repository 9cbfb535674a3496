"""Importing a folder: where each old run goes, what it is called, and what came of it."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._compare.progress import track
from burn_telemetry._import.finding import OldRun, find
from burn_telemetry._import.receipt import Receipt, receipts_in
from burn_telemetry._import.source import Source
from burn_telemetry._import.storing import RunImport
from burn_telemetry._journal.claims import claim_turn, holding
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.naming import path_part, sweep_name
from burn_telemetry._model.site_files import site_rules
from burn_telemetry._read.state import RunState, holds_run, read_state
from burn_telemetry._read.summary import summarize


class Outcome(NamedTuple):
    name: str
    dir: str
    source: str
    formats: list[str]
    #: `new`, `updated`, `unchanged`, or `refused` if what is new could not be added.
    change: str
    #: How many points this import added.
    points: int
    status: str
    problems: list[str]


def import_runs(
    given: Path, output: Path, redact: Sequence[str] = ()
) -> tuple[list[Outcome], list[str]]:
    """What became of each run in a folder or file, and what was passed over there."""
    given, output = (Path(os.path.realpath(path.expanduser())) for path in (given, output))
    if not given.exists():
        raise TelemetryError(f"there is no folder {given}")
    if output.is_relative_to(given):
        raise TelemetryError(f"{output} is in {given}, which is never changed: give -o another")
    if output.exists() and (not output.is_dir() or holds_run(output)):
        raise TelemetryError(f"{output} is a file or a run: give -o a folder for runs")
    source, rules = Source(given if given.is_dir() else given.parent), [*redact, *site_rules()]
    passed_over: list[str] = []
    runs: list[OldRun] = []
    for _ in track([given], "looking for runs"):
        runs = find(source, None if given.is_dir() else given, passed_over)
    passed_over = list(map(Redactor(rules).text, passed_over))
    if not runs:
        raise TelemetryError(
            f"found no TensorBoard events, W&B run folder or Lightning metrics.csv in {given}"
            + "".join(f"; passed over {text}" for text in passed_over[:3])
        )
    with _alone_in(output), contextlib.closing(_Progress(runs)) as progress:
        known = {mark: each for each in receipts_in(output) for mark in each[1].marks}
        outcomes = []
        for run in runs:
            outcomes.append(_import(source, run, output, known, Redactor(rules), progress))
            progress.finish(run)
    return outcomes, passed_over


def _alone_in(output: Path) -> contextlib.AbstractContextManager[None]:
    """Two imports at once would both add what is new."""
    output.mkdir(parents=True, exist_ok=True)
    claim = claim_turn(lambda number: output / f".import-{number}.claim", os.urandom(6).hex())
    if claim is None:
        raise TelemetryError(f"another import is writing to {output}: wait for that one to end")
    return holding(claim, "bt-import")


class _Progress:
    """Counts the megabytes of the source, so that one large file shows progress too."""

    def __init__(self, runs: Sequence[OldRun]) -> None:
        self._sizes = {id(run): _size(run) for run in runs}
        self._ticks = track(range(sum(self._sizes.values()) // 10**6 + 1), "importing, in MB")
        self._finished = self._read = 0
        self._shown = next(self._ticks)

    def advance(self, size: int) -> None:
        self._read += size
        for _ in range(self._shown, self._read // 10**6):
            self._shown = next(self._ticks, self._shown)

    def finish(self, run: OldRun) -> None:
        self._read = self._finished = self._finished + self._sizes[id(run)]
        self.advance(0)

    def close(self) -> None:
        for _ in self._ticks:
            pass


def _size(run: OldRun) -> int:
    return sum(os.lstat(file.path).st_size for log in run.logs for file in log.files)


def _import(
    source: Source,
    run: OldRun,
    output: Path,
    known: dict[str, tuple[Path, Receipt]],
    redactor: Redactor,
    progress: _Progress,
) -> Outcome:
    if run.job:  # its secrets may stand in the names of its folders, and in its texts
        redactor.config(run.job.config)
        redactor.command(run.job.overrides)
    name_for = partial(_name, source, run, redactor)
    earlier = next(filter(None, map(known.get, run.marks)), None) or known.pop(run.job_mark, None)
    folder, receipt = earlier or (_new_folder(source, run, output, redactor), Receipt())
    known.update(dict.fromkeys(run.marks, (folder, receipt)))
    work = RunImport(run, folder, receipt, redactor, progress.advance)
    change, refusal = "unchanged", []
    if not work.is_up_to_date():
        is_known = any(receipt.sizes)
        try:
            if work.store(name_for):
                change = "updated" if is_known else "new"
        except TelemetryError as error:
            change, refusal = "refused", [str(error)]
    state = read_state(folder)
    if change != "new" and _shows_secrets(state, redactor):
        why = f"an earlier import stored values that are to be hidden: remove {folder}, and repeat"
        change, refusal = "refused", [*refusal, why]
    return Outcome(
        state.labels.name,
        str(folder),
        redactor.text(str(run.folder)),
        [log.form for log in run.logs],
        change,
        work.sink.points,
        state.status,
        [*refusal, *receipt.problems, *work.sink.skipped.values()],
    )


def _shows_secrets(state: RunState, redactor: Redactor) -> bool:
    """Whether the rules hide more than those of the import that stored the run."""
    stored = (state.info.config, summarize(state.folder, state.segments).params)
    return any(fingerprint(redactor.config(each)) != fingerprint(each) for each in stored)


def _name(source: Source, run: OldRun, redactor: Redactor, logged: str | None) -> str:
    """After what was swept, or else what W&B called it, or else its place in the source."""
    job = run.job
    if job and job.sweep and job.sweep.values:
        return sweep_name(redactor.config({**job.sweep.values, **run.child}))
    return redactor.text(
        logged or source.label(job.folder if job and not run.child else run.folder)
    )


def _new_folder(source: Source, run: OldRun, output: Path, redactor: Redactor) -> Path:
    """Each sweep has a folder of its own, unless it is all of the source."""
    sweep_dir = run.job.sweep_dir if run.job else None
    if sweep_dir and source.root in sweep_dir.parents:
        below = output / path_part(redactor.text(source.label(sweep_dir)))
        output = output if below.is_relative_to(source.root) or holds_run(below) else below
    logged = next(filter(None, (log.name for log in run.logs)), None)
    stem = path_part(_name(source, run, redactor, logged))
    names = itertools.chain([stem], (f"{stem}@{number}" for number in itertools.count(2)))
    return next(output / name for name in names if not os.path.lexists(output / name))
