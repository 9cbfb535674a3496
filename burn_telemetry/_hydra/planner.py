"""Numbering and naming a sweep's jobs, and continuing the sweep that its folder already holds."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._hydra import command, template
from burn_telemetry._hydra.job import is_clocked, settings_of, sweep_notes
from burn_telemetry._hydra.overrides import fixed_keys, key_of, overrides_of, values_of
from burn_telemetry._hydra.reading import peek
from burn_telemetry._hydra.site import redactor_for
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.room import was_removed
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.naming import SweepNames, fresh_name, sweep_name
from burn_telemetry._model.notices import warn
from burn_telemetry._read.state import RunState, find_runs, read_state
from burn_telemetry._read.sweep_plan import JobNote, PlannedJob, SweepPlan, read_job_note, read_plan
from burn_telemetry._run.attempts import COMPLETE
from burn_telemetry._run.job import Job
from burn_telemetry._run.rendezvous import shared_folder

if TYPE_CHECKING:
    from burn_telemetry._hydra.remote_sweep import RemoteSweep


class Planner:
    def __init__(self, config: DictConfig, settings: Mapping[str, Any]) -> None:
        self._config = config
        self._notes = sweep_notes(config)
        self._fixed = fixed_keys(config)
        self._redactor = redactor_for(config)
        self._objective = settings["objective"]
        self._directions = _directions(config)
        self._names = SweepNames()
        self._counts: Counter[str] = Counter()
        self._jobs: dict[int, PlannedJob] = {}
        #: The earlier launch's jobs that this one has not yet repeated, by what they compute.
        self._earlier: dict[frozenset[str], deque[PlannedJob]] = defaultdict(deque)
        self.dir = Path(str(peek(config, "hydra.sweep.dir") or config.hydra.sweep.dir)).absolute()
        self._notes.update(own_dir=str(self.dir), clocked=is_clocked(config, self.dir))
        if self._notes["clocked"]:  # each rank has read the clock itself
            ranks = Job(fingerprint("folder", self._notes["id"]), Path(config.hydra.runtime.cwd))
            self.dir = Path(ranks.first_of_ranks(str(self.dir)))
        named = peek(config, "telemetry.id") is not None
        if named:
            self.dir = _folder_of_sweep(self._notes["id"], self.dir, Path(config.hydra.runtime.cwd))
        self._notes.update(dir=str(self.dir), repeats={})

        study = [peek(config, f"hydra.sweeper.{key}") for key in ("storage", "study_name")]
        self._stored_study = bool(study[0])
        self._fingerprint = self._identify(study)
        self.remote = self._open_remote(settings["remote"])
        if self.remote and (named or settings["skip_finished"]):
            self.remote.fetch_plan(self._notes["id"] if named else None)
        if earlier := read_plan(self.dir):
            is_same = self._fingerprint and self._fingerprint == earlier.fingerprint
            goes_on = settings["skip_finished"] or (is_same and not self._notes["clocked"])
            if (earlier.id == self._notes["id"]) if named else goes_on:
                self._continue(earlier, repeats=settings["skip_finished"] or not self._stored_study)

    def goal(self) -> dict[str, Any]:
        return {"directions": list(self._directions)} if self._directions else {}

    def note_objective(self, objective: Any) -> None:
        self._objective = self._objective or objective

    def add_keys(self, batch: Iterable[Sequence[str]]) -> None:
        keys = dict.fromkeys(key_of(line) for job in batch for line in job)
        known = self._notes["keys"]
        known += [key for key in keys if key not in self._fixed and key not in known]

    def add(self, lines: Sequence[str], templated: DictConfig | None) -> PlannedJob:
        """`templated` is the job's config, if its name follows a template."""
        job = self._add(lines, templated)
        # Jobs with equal values, or hidden ones, are told apart by their order.
        values = fingerprint(job.values)
        if self._counts[values]:
            self._notes["repeats"][job.job] = self._counts[values]
        self._counts[values] += 1
        return job

    def _add(self, lines: Sequence[str], templated: DictConfig | None) -> PlannedJob:
        overrides = self._redactor.command(lines)
        if repeats := self._earlier.get(self._computes(overrides)):
            return repeats.popleft()
        number = next(reversed(self._jobs), -1) + 1
        values = values_of(lines, self._notes["keys"])
        shown = self._redactor.config(values)
        public = {key: value for key, value in values.items() if REDACTED not in str(shown[key])}
        wanted = sweep_name(public) if public else fresh_name()
        if templated is not None:
            wanted = template.fill(templated, wanted, number)
        self._jobs[number] = PlannedJob(
            number, self._names.unique(wanted, number), overrides, shown
        )
        return self._jobs[number]

    def plan(self) -> SweepPlan:
        return SweepPlan(
            self._notes["id"],
            self._notes["keys"],
            list(self._jobs.values()),
            directions=self._directions,
            stored_study=self._stored_study,
            objective=self._objective and str(self._objective),
            command=command.sweep_command(self._config, self.dir),
            cwd=self._config.hydra.runtime.cwd,
            fingerprint=self._fingerprint,
            clocked=self._notes["clocked"],
        )

    def finished_among(self, jobs: Sequence[PlannedJob]) -> dict[int, JobNote]:
        """The notes of those that need not be run again, by their numbers."""
        notes = {job.job: note for job in jobs if (note := self._finished(job))}
        if self.remote is not None:
            others = (job.job for job in jobs if job.job not in notes)
            found = self.remote.finished(self._notes["id"], others).items()
            notes |= {job: n for job, n in found if not self._directions or n.result is not None}
        return notes

    def _open_remote(self, url: object) -> RemoteSweep | None:
        if not url:
            return None
        from burn_telemetry._hydra.remote_sweep import RemoteSweep  # other sweeps need not load it

        cwd = self._config.hydra.runtime.cwd
        home = [self._config.hydra.job.name, os.path.relpath(self.dir, cwd)]
        return RemoteSweep(str(url), self.dir, None if self._notes["clocked"] else home)

    def _finished(self, job: PlannedJob) -> JobNote | None:
        """The job's note, if its function returned and its runs and their children are complete."""
        note = read_job_note(self.dir, self._notes["id"], job.job)
        if note is None:
            return None
        kept = [folder for folder in note.runs if not was_removed(folder)]
        if self._directions and note.result is None:
            return None
        if note.runs and not kept:  # what was removed on purpose is not run again
            return note
        if note.status != "finished" or not note.dir.is_dir():
            return None
        try:
            states = [state for folder in kept for state in _with_children(folder)]
        except (OSError, TelemetryError):
            return None
        return note if all(state.status in COMPLETE for state in states) else None

    def has_runs(self) -> bool:
        """Whether a job has opened a run, wherever that is stored."""
        found = (read_job_note(self.dir, self._notes["id"], number) for number in self._jobs)
        return any(note and note.runs for note in found)

    def _identify(self, study: list[Any]) -> str | None:
        """None for a sweeper that picks other values each time and remembers none of them."""
        if self._stored_study:
            return study[1] and fingerprint(self._redactor.config({"study": study}))
        if not str(peek(self._config, "hydra.sweeper._target_")).endswith(".BasicSweeper"):
            return None
        lines = self._redactor.command(overrides_of(self._config))
        swept = [line for line in lines if key_of(line) not in self._fixed]
        params = self._redactor.config(peek(self._config, "hydra.sweeper.params") or {})
        return fingerprint(
            settings_of(self._config), sorted({*self._computes(lines), *swept}), params
        )

    def _continue(self, earlier: SweepPlan, *, repeats: bool) -> None:
        self._notes.update(id=earlier.id, keys=list(earlier.keys), clocked=earlier.clocked)
        for job in sorted(earlier.jobs, key=lambda job: job.job):
            self._jobs[job.job] = job
            self._names.unique(job.name, job.job)
            if repeats:
                self._earlier[self._computes(job.overrides)].append(job)

    def _computes(self, lines: Iterable[str]) -> frozenset[str]:
        """The overrides without those that only say how every job is logged."""
        return frozenset(
            line.lstrip("+")
            for line in lines
            if (key := key_of(line)).partition(".")[0] not in ("logger", "telemetry")
            or key in self._notes["keys"]
        )


def _with_children(folder: Path) -> Iterator[RunState]:
    """The run in `folder`, its children and theirs. Other runs may be stored below it too."""
    state = read_state(folder)
    family = {state.info.id}
    yield state
    for path in find_runs(folder):
        below = read_state(path) if path != folder else None
        if below is not None and below.info.parent in family:
            family.add(below.info.id)
            yield below


def _folder_of_sweep(sweep_id: str, own: Path, cwd: Path) -> Path:
    """Where the sweep with this `telemetry.id` is already, or else `own`."""
    try:
        path = shared_folder(cwd, f"sweep {sweep_id}", lasting=True) / "place.json"
        noted = Path(str((read_json(path) or {}).get("dir", own)))
        if (plan := read_plan(noted)) and plan.id == sweep_id:
            return noted
        write_json(path, {"dir": str(own)})
    except OSError as error:
        warn(f"a later launch of {sweep_id!r} may list its jobs in another folder: {error}")
    return own


def _directions(config: DictConfig) -> tuple[str, ...]:
    """What Optuna, Nevergrad or Ax is told to do with the numbers that a job returns."""
    if direction := plain(peek(config, "hydra.sweeper.direction")):
        words = direction if isinstance(direction, list) else [direction]
        return tuple("max" if "max" in str(word).lower() else "min" for word in words)
    if (maximize := peek(config, "hydra.sweeper.optim.maximize")) is not None:
        return ("max" if maximize else "min",)
    if (minimize := peek(config, "hydra.sweeper.ax_config.experiment.minimize")) is not None:
        return ("min" if minimize else "max",)
    return ()
