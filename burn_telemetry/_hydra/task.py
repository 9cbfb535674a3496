"""Closing a job's runs when the job ends."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from hydra.types import TaskFunction
from omegaconf import DictConfig

from burn_telemetry._hydra.job import job_of, running
from burn_telemetry._hydra.nodes import has_our_telemetry
from burn_telemetry._model.notices import warn

if TYPE_CHECKING:
    from burn_telemetry._run.run import Run


def closing_runs(function: TaskFunction) -> TaskFunction:
    """The app's function, made to leave no run open however it ends."""

    @functools.wraps(function)
    def task(config: DictConfig) -> Any:
        before = _open_runs()
        failure = None
        with running(config):
            try:
                return function(config)
            except BaseException as error:
                failure = error
                if error.__traceback__ and error.__traceback__.tb_next:
                    error.__traceback__ = error.__traceback__.tb_next  # without this frame
                _record_early_end(config, error)
                raise
            finally:
                _end([run for run in _open_runs() if run not in before], failure)

    return task


def _record_early_end(config: DictConfig, error: BaseException) -> None:
    try:
        job = job_of(config)
        if job.is_planned and not job.started and has_our_telemetry(config):
            from burn_telemetry._hydra.start import record_early_end

            record_early_end(config, error)
    except Exception as problem:
        warn(f"this job will be listed as not started, as its end cannot be stored: {problem}")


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
