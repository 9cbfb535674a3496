"""A job, in the process that runs it: the checks before it, and closing its runs after it."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.types import TaskFunction
from omegaconf import DictConfig, flag_override

from burn_telemetry._hydra import command, nodes, resolver, saved, template
from burn_telemetry._hydra.job import HydraJob, running
from burn_telemetry._hydra.job_progress import JobProgress, followed
from burn_telemetry._hydra.notes import composition_of, notes
from burn_telemetry._hydra.overrides import overrides_of, warn_of_secrets
from burn_telemetry._hydra.targets import Targets
from burn_telemetry._model.notices import warn
from burn_telemetry._process.ranks import detect

if TYPE_CHECKING:
    from burn_telemetry._run.run import Run


def check(config: DictConfig, *, sdks: bool = True) -> Targets:
    """Raises `ConfigError` for the mistakes that are known before the job."""
    nodes.add_telemetry(config)
    chosen = nodes.check(config, sdks=sdks)
    resolver.check_keys(config)
    if nodes.has_our_telemetry(config):
        template.fill(config, "auto")
    return chosen


def prepare(config: DictConfig, *, in_sweep: bool) -> HydraJob:
    """`config` is the job's whole config, before Hydra has worked out its folder."""
    notes(config)["composed"] = composition_of(config)
    if in_sweep:  # it was checked before the launch
        nodes.add_telemetry(config)
        job = notes(config)["job"] = HydraJob(config)
        _take_number(job)
        return job
    chosen = check(config)
    if not detect().rank:
        warn_of_secrets(config)
        doubts = chosen.doubts.values() if nodes.has_our_telemetry(config) else ()
        for notice in (*nodes.lost_choices(config, overrides_of(config)), *doubts):
            warn(notice)
    notes(config)["launch"] = command.launch_facts(config)
    job = notes(config)["job"] = HydraJob(config)
    rerun = command.arguments().experimental_rerun
    folder = Path(rerun, ".hydra") if rerun else composition_of(config).get("saved_in")
    if folder and (earlier := saved.read(Path(folder))):
        job.repeat(earlier)
    return job


def _take_number(job: HydraJob) -> None:
    """Where finished jobs are skipped, the launcher counts only those that are left."""
    if job.sweep is None:
        return
    sweep, node = notes(job.config)["sweep"], job.config.hydra.job
    sweep["jobs"] = {}  # this job's copy, which would be copied and pickled with its config
    if sweep["renumbered"]:
        with flag_override(node, "readonly", False):
            for prefix in ("", f"{node.name}_"):  # the ids that launchers make of the number
                if str(node.get("id")) == f"{prefix}{node.num}":
                    node.id = f"{prefix}{job.sweep.job}"
                    break
            node.num = job.sweep.job


def closing_runs(function: TaskFunction, job: HydraJob) -> TaskFunction:
    """The app's function, made to leave no run open however it ends."""

    @functools.wraps(function)
    def task(config: DictConfig) -> Any:
        before = _open_runs()
        failure = returned = None
        with running(job, config):
            _begin(job, config)
            try:
                returned = function(config)
                return returned
            except BaseException as error:
                failure = error
                if error.__traceback__ and error.__traceback__.tb_next:
                    error.__traceback__ = error.__traceback__.tb_next  # without this frame
                _record_early_end(job, config, error)
                raise
            finally:
                try:
                    _end([run for run in _open_runs() if run not in before], failure)
                finally:
                    _finish(job, failure, returned)

    return task


def _begin(job: HydraJob, config: DictConfig) -> None:
    try:
        job.fingerprints()  # before the function can change or resolve its config
        pins = resolver.pin_names(config, job)
        followed[job] = JobProgress(job, config, pins)
        if pins or nodes.has_our_telemetry(config) or nodes.has_logger_group(config):
            followed[job].begin()
    except Exception as problem:
        warn(f"this job's saved config may need burn-telemetry to resolve: {problem!r}")


def _finish(job: HydraJob, error: BaseException | None, returned: Any) -> None:
    progress = followed.pop(job, None)
    try:
        if progress is not None:
            progress.end(error, returned)
    except Exception as problem:
        warn(f"what this job returned cannot be stored: {problem!r}")


def _record_early_end(job: HydraJob, config: DictConfig, error: BaseException) -> None:
    try:
        if job.sweep is not None and not job.started and nodes.has_our_telemetry(config):
            from burn_telemetry._hydra.start import record_early_end

            record_early_end(job, config, error)
    except Exception as problem:
        warn(f"the traceback of this job cannot be stored: {problem}")


def _open_runs() -> list[Run]:
    if "burn_telemetry._run.run" not in sys.modules:  # a job that logs nothing need not load it
        return []
    from burn_telemetry._run import internal

    return internal.open_runs()


def _end(runs: list[Run], error: BaseException | None) -> None:
    if runs:
        from burn_telemetry._run import internal

        try:
            internal.end(runs.pop(), error)
        finally:
            _end(runs, error)
