"""A multirun, seen from the process that launches it: checks, names, the plan, the leaderboard."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from omegaconf import DictConfig

from burn_telemetry._hydra import nodes, template
from burn_telemetry._hydra.job import sweep_notes
from burn_telemetry._hydra.overrides import fixed_keys, parse, values_of
from burn_telemetry._hydra.reading import peek, redactor_for, unresolved
from burn_telemetry._model.naming import SweepNames, fresh_name, sweep_name
from burn_telemetry._model.notices import warn
from burn_telemetry._process.ranks import detect
from burn_telemetry._read.state import holds_run
from burn_telemetry._read.sweep_plan import PLAN_FILE, PlannedJob, SweepPlan, write_plan

Batch = Sequence[Sequence[str]]


class Multirun:
    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        self.config = config
        self.sweeper: object = None
        self._loader = loader
        self._notes = sweep_notes(config)
        self._fixed = fixed_keys(config)
        self._redactor = redactor_for(config)
        self._redactor.config(unresolved(config))
        self._names = SweepNames()
        self._jobs: dict[int, PlannedJob] = {}
        self._checked: set[str] = set()
        self._templated = False
        self._groups = functools.cache(loader.list_groups)
        self._leads = not detect().rank
        self._dir: Path | None = None

    def prepare(self, batch: Batch, first: int) -> None:
        """Checks, names and records the jobs that are about to be launched."""
        if first in self._jobs:
            return
        if not first and type(self.sweeper).__name__ == "BasicSweeper":  # it knows later batches
            batch = [
                job for jobs in getattr(self.sweeper, "overrides", ()) for job in jobs
            ] or batch
        keys = (parse(line).key for job in batch for line in job)
        known = self._notes["keys"]
        known += [key for key in dict.fromkeys(keys) if key not in self._fixed and key not in known]
        self._check(batch)
        for number, job in enumerate(batch, first):
            self._jobs[number] = self._plan(number, job)
            self._notes["planned"] = number + 1
        if self._leads:
            self._dir = self._dir or Path(self.config.hydra.sweep.dir).absolute()
            try:
                write_plan(self._dir, SweepPlan(self._notes["id"], known, [*self._jobs.values()]))
            except OSError as error:
                warn(f"jobs that never start will be missing from this sweep's list: {error}")

    def run(self, sweep: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls the sweeper's `sweep`, and shows the results however it ends."""
        completed = False
        try:
            result = sweep(*args, **kwargs)
            completed = True
            return result
        finally:
            try:
                self._finish(completed)
            except Exception as error:
                warn(f"the leaderboard could not be shown: {error}")

    def _finish(self, completed: bool) -> None:
        if self._dir is None:
            return
        if not any(holds_run(Path(folder)) for folder, _, _ in os.walk(self._dir)):
            if completed:  # its jobs log elsewhere or not at all, so they only seem not started
                with contextlib.suppress(OSError):  # a plan that stays is only untidy
                    (self._dir / PLAN_FILE).unlink()
        elif peek(self.config, "telemetry.leaderboard") is not False:
            from burn_telemetry._compare import print_leaderboard

            print_leaderboard(self._dir)

    def _check(self, batch: Batch) -> None:
        """Composing is slow, so it is done only for jobs that may log in a way not yet seen."""
        for job in batch:
            lines = {"", *self._about_logging(job)}
            if not lines <= self._checked:
                self._checked |= lines
                config = self._compose(job)
                nodes.check(config)
                self._templated |= template.template_of(config) is not None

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

    def _plan(self, number: int, job: Sequence[str]) -> PlannedJob:
        values = values_of(job, self._notes["keys"])
        shown = self._redactor.config(values)
        public = {key: value for key, value in values.items() if "***" not in str(shown[key])}
        wanted = sweep_name(public) if public else fresh_name()
        if self._templated:
            wanted = template.fill(self._compose(job), wanted, number)
        name = self._names.unique(wanted, number)
        if name != sweep_name(values):
            self._notes["names"][number] = name
        return PlannedJob(number, name, self._redactor.command(job), shown)
