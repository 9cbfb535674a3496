"""Closing a job's runs when the job ends."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from hydra.types import TaskFunction
from omegaconf import DictConfig

from burn_telemetry._hydra.job import job_of, running
from burn_telemetry._hydra.nodes import has_our_telemetry
from burn_telemetry._model.notices import warn

if TYPE_CHECKING:
    from burn_telemetry._run.run import Run


class Task:
    """The app's function, which leaves no run open however it ends. Launchers pickle it."""

    def __init__(self, function: TaskFunction) -> None:
        self.__wrapped__ = function

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__"):  # the app's callbacks are handed this object
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __call__(self, config: DictConfig) -> Any:
        before = _open_runs()
        failure = None
        with running(config):
            try:
                return self.__wrapped__(config)
            except BaseException as error:
                failure = error
                if error.__traceback__ and error.__traceback__.tb_next:
                    error.__traceback__ = error.__traceback__.tb_next  # as it is without us
                _record_early_end(config, error)
                raise
            finally:
                _end([run for run in _open_runs() if run not in before], failure)


def _record_early_end(config: DictConfig, error: BaseException) -> None:
    try:
        job = job_of(config)
        if job.is_planned and not job.started and has_our_telemetry(config):
            from burn_telemetry._hydra.start import record_early_end

            record_early_end(config, error)
    except Exception as problem:
        warn(f"this job will be listed as not started, as its end cannot be stored: {problem}")


def _open_runs() -> list[Run]:
    registry = sys.modules.get("burn_telemetry._run.registry")
    return registry.open_runs() if registry else []


def _end(runs: list[Run], error: BaseException | None) -> None:
    if runs:
        try:
            runs.pop()._end(error)
        finally:
            _end(runs, error)
