"""A multirun, seen from the process that launches it: checks, the plan, the leaderboard."""

from __future__ import annotations

import contextlib
import functools
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, flag_override

from burn_telemetry._hydra import command, nodes, task, template
from burn_telemetry._hydra.job import settings_of, sweep_notes
from burn_telemetry._hydra.notes import notes
from burn_telemetry._hydra.overrides import parse, values_of
from burn_telemetry._hydra.planner import Planner
from burn_telemetry._hydra.reading import peek, unresolved
from burn_telemetry._hydra.schema import DEFAULT_NAME
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.naming import sweep_name
from burn_telemetry._model.notices import Once, logger, warn
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL, this_process
from burn_telemetry._process.periodic import Periodic
from burn_telemetry._process.ranks import detect
from burn_telemetry._read.state import find_runs
from burn_telemetry._read.sweep_plan import (
    NOTES_FOLDER,
    PLAN_FILE,
    PlannedJob,
    note_launcher,
    write_plan,
)

Batch = Sequence[Sequence[str]]


class Multirun:
    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        self.config = config
        self.sweeper: object = None
        self._loader = loader
        self._notes = sweep_notes(config)
        nodes.add_telemetry(config)
        self._settings = nodes.sweep_settings(config)
        self._planner = Planner(config, self._settings)
        notes(config)["launch"] = command.launch_facts(config) | self._planner.goal()
        #: By the number that the sweeper gives each.
        self._jobs: dict[int, PlannedJob] = {}
        self._checked: set[str] = set()
        self._templated = False
        self._logs = nodes.has_our_telemetry(config)
        self._groups = functools.cache(loader.list_groups)
        self._leads = not detect().rank
        self._notices = Once()
        self._plan_lock = threading.Lock()
        self._leave_name_to_jobs()

    def prepare(self, batch: Batch, first: int) -> dict[int, JobReturn]:
        """Checks, names and records the jobs that are about to be launched.

        Returns the results of those that need not be, by their index in `batch`.
        """
        if first not in self._jobs:
            self._plan(batch, first)
        jobs = [self._jobs[number] for number in range(first, first + len(batch))]
        skipped = self._finished(batch, jobs) if self._settings["skip_finished"] else {}
        left = [
            pair for index, pair in enumerate(zip(batch, jobs, strict=True)) if index not in skipped
        ]
        self._notes["planned"] = first + len(left)
        self._notes["renumbered"] = bool(self._settings["skip_finished"])
        self._notes["jobs"] = {
            number: (job.job, job.name)
            for number, (lines, job) in enumerate(left, first)
            if (job.job, job.name) != (number, sweep_name(values_of(lines, self._notes["keys"])))
        }
        return skipped

    def run(self, sweep: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls the sweeper's `sweep`, and shows the results however it ends."""
        completed = False
        heartbeat = Periodic([(HEARTBEAT_INTERVAL, self._note_launcher)], "bt-sweep")
        # Other launchers may wait in a queue for hours, while no job shows that the sweep is live.
        if not str(peek(self.config, "hydra.launcher._target_")).endswith(".BasicLauncher"):
            heartbeat.start()
        try:
            result = sweep(*args, **kwargs)
            completed = True
            return result
        finally:
            try:
                heartbeat.stop(HEARTBEAT_INTERVAL)
                self._note_launcher(has_ended=True)
                if self._planner.remote is not None:
                    self._planner.remote.close(self._notes["id"] if self._has_plan else None)
                self._finish(completed)
            except Exception as error:
                warn(f"the leaderboard could not be shown: {error}")

    @property
    def _has_plan(self) -> bool:
        return self._leads and bool(self._jobs)

    def _note_launcher(self, *, has_ended: bool = False) -> None:
        # If this fails, readers go by whether the process is there, or by the age of its last sign.
        with self._plan_lock, contextlib.suppress(OSError):
            if self._has_plan:
                note_launcher(self._planner.dir, has_ended=has_ended)

    def _leave_name_to_jobs(self) -> None:
        """Hydra saves the sweep's config too, and it should resolve without our resolver."""
        config = self.config
        is_default = self._logs and unresolved(config.telemetry).get("name") == DEFAULT_NAME
        if is_default and "${telemetry.name}" not in str(config):
            with flag_override(config.telemetry, "readonly", False):
                config.telemetry.name = None

    def _plan(self, batch: Batch, first: int) -> None:
        if not first and type(self.sweeper).__name__ == "BasicSweeper":  # it knows later batches
            batches = getattr(self.sweeper, "overrides", None) or [batch]
            batch = [job for jobs in batches for job in jobs]
        self._check(batch)
        self._planner.add_keys(batch)
        for number, job in enumerate(batch, first):
            self._jobs[number] = self._planner.add(
                job, self._compose(job) if self._templated else None
            )
        if self._leads:
            plan = self._planner.plan()._replace(launcher=this_process())
            try:
                with self._plan_lock:
                    write_plan(self._planner.dir, plan)
            except OSError as error:
                warn(f"jobs that never start will be missing from this sweep's list: {error}")
            if self._planner.remote is not None:
                self._planner.remote.send_plan(self._notes["id"])

    def _finished(self, batch: Batch, jobs: list[PlannedJob]) -> dict[int, JobReturn]:
        results, finished = {}, self._planner.finished_among(jobs)
        for index, (lines, job) in enumerate(zip(batch, jobs, strict=True)):
            if (note := finished.get(job.job)) is None:
                continue
            config = self._compose(lines)
            if note.settings != fingerprint(settings_of(config)):
                self._say("jobs that finished with another config are run again")
                continue
            result = results[index] = JobReturn(list(lines), working_dir=str(note.dir))
            result.status, result.return_value = JobStatus.COMPLETED, note.result
        if results and self._leads:
            logger.info("burn-telemetry: skipping %d finished of %d jobs", len(results), len(batch))
        return results

    def _finish(self, completed: bool) -> None:
        folder = self._planner.dir
        if not self._has_plan:
            return
        remote = self._planner.remote
        if remote or any(find_runs(folder)) or self._planner.has_runs():
            if self._settings["leaderboard"] is not False:
                from burn_telemetry._compare import print_leaderboard

                print_leaderboard(remote.address(self._notes["id"]) if remote else folder)
        elif completed or not self._logs:  # its jobs log nothing, and only seem not started
            shutil.rmtree(folder / NOTES_FOLDER, ignore_errors=True)
            with contextlib.suppress(OSError):  # a plan that stays is only untidy
                (folder / PLAN_FILE).unlink()

    def _check(self, batch: Batch) -> None:
        """Composing is slow, so it is done only for jobs that may log in a way not yet seen."""
        doubts: dict[str, str] = {}
        opened = set()
        for job in batch:
            lines = {"", *self._about_logging(job)}
            if not lines <= self._checked:
                self._checked |= lines
                config = self._compose(job)
                chosen = task.check(config)
                if nodes.has_our_telemetry(config):
                    self._logs = True
                    self._templated |= template.template_of(config) is not None
                    self._planner.note_objective(peek(config, "telemetry.objective"))
                    doubts |= chosen.doubts
                opened |= {f"logger.{key}" for key in chosen.found}
                for notice in nodes.lost_choices(config, job):
                    self._say(notice)
        # With `++logger.jsonl.level=...`, an option may be for some of the jobs only.
        for notice in (notice for key, notice in doubts.items() if key not in opened):
            self._say(notice)

    def _about_logging(self, job: Sequence[str]) -> Iterator[str]:
        for line in job:
            key, value, _ = parse(line)
            is_ours = key.split(".")[0] in ("logger", "telemetry")
            if is_ours or (isinstance(value, str | list) and self._is_group(key)):
                yield line

    def _is_group(self, key: str) -> bool:
        parent, _, name = key.partition("@")[0].rpartition("/")
        return "." not in name and name in self._groups(parent)

    def _compose(self, job: Sequence[str]) -> DictConfig:
        return self._loader.load_sweep_config(self.config, list(job))

    def _say(self, notice: str) -> None:
        if self._leads:
            self._notices.warn(notice, notice)
