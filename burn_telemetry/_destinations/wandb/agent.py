"""The run that a W&B sweep agent has prepared, and waits to see metrics in."""

from __future__ import annotations

import os
import sys

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._model.notices import Once

_VARIABLES = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_ENTITY", "WANDB_PROJECT")
_KEY = "wandb_agent"

#: By the id of an agent's run, the run and destination of this process that took it.
_taken: dict[str, tuple[str, str]] = {}
_once = Once()


def take(run: RunInfo) -> None:
    """In the training's process: gives the agent's run to the first run that can have it."""
    run_id = os.environ.get("WANDB_RUN_ID")
    if not run_id or run.rank:
        return
    if not os.environ.get("WANDB_SWEEP_ID"):
        reason = "each run has an id of its own"
    elif getattr(sys.modules.get("wandb"), "run", None) is not None:
        reason = "the program's own wandb.init has the agent's run"
    elif (run.sweep is not None and run.sweep.job) or _taken.setdefault(
        run_id, (run.id, run.key)
    ) != (run.id, run.key):
        reason = "an earlier run has the agent's"
    else:
        variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        run.environment = {**run.environment, _KEY: variables}
        return
    _once.warn(run_id, f"{run.key} does not use WANDB_RUN_ID={run_id}, as {reason}.")


def variables(run: RunInfo) -> dict[str, str]:
    """The agent's variables if the run began as an agent's, also in a later `sync`."""
    given = {} if "mode" in run.state else run.environment.get(_KEY, {})
    found = run.state.setdefault("agent", given)
    return {name: str(found[name]) for name in _VARIABLES if name in found}
