"""A run's identity and config, in W&B's terms."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.wandb import account, wandb_names
from burn_telemetry._model.notices import Once

if TYPE_CHECKING:
    from burn_telemetry._destinations.wandb import Wandb

_OURS = "burn_telemetry"
_LONGEST_GROUP = 128
# The server refuses a config of over 15 MB.
_MOST_CONFIG_BYTES = 14_000_000
_LEFT_OUT = "(left out: too large for W&B)"


def identity(options: Wandb, run: RunInfo, run_id: str | None = None) -> dict[str, Any]:
    """Arguments of `wandb.init`. The SDK fills those that are None from its variables.

    `run_id` is the id to use if it is not the run's own.
    """
    run_id = run_id or wandb_names.run_id(run)
    several = options.ranks == "all" and run.world_size > 1
    group = options.group or os.environ.get("WANDB_RUN_GROUP")
    group = group or (run.sweep.id if run.sweep else run.name if several else None)
    tags = [*run.tags, *options.tags, *account.tags_in(os.environ)]
    tags += [f"rank{run.rank}"] if several else []
    job_type = options.job_type or os.environ.get("WANDB_JOB_TYPE", "")
    # A run that is online stays where it is, whatever this shell's defaults are.
    entity, project = run.state.get("online_in", (None, None))
    project = options.project or run.project or project
    place = {
        "entity": options.entity or entity,
        "project": project and wandb_names.project(project),
    }
    return {
        **({} if run.state.get("agent") else place),
        **({} if run.state.get("agent") and not run.state.get("deleted") else {"id": run_id}),
        "name": utf8(f"{run.name} (rank {run.rank})" if run.rank else run.name),
        "group": utf8(group)[:_LONGEST_GROUP] if group else None,
        "job_type": utf8(job_type)[: wandb_names.LONGEST_JOB_TYPE] or None,
        "tags": list(dict.fromkeys(utf8(t)[: wandb_names.LONGEST_TAG] for t in tags if t)) or None,
    }


def config(run: RunInfo, once: Once) -> dict[str, Any]:
    """The run's config and parameters, and what we know about it under one key."""
    fields = ("unit", "format", "goal", "stage")
    ours = {
        "id": run.id,
        "sweep": run.sweep and run.sweep._asdict(),
        "overrides": run.overrides,
        "environment": run.environment,
        "rank": run.rank,
        "world_size": run.world_size,
        "device": run.device,
        "metrics": {
            name: {field: value for field in fields if (value := getattr(definition, field))}
            for name, definition in run.definitions.items()
        },
    }
    inert: dict[str, Any] = _inert({**run.config, **run.params, _OURS: ours})
    sizes = {key: len(json.dumps(value)) for key, value in inert.items()}
    total = sum(sizes.values()) + sum(len(json.dumps(key)) + 16 for key in sizes)
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if total <= _MOST_CONFIG_BYTES:
            break
        inert[key], total = _LEFT_OUT, total - sizes[key] + len(_LEFT_OUT) + 2
        once.warn("config", f"W&B takes 15 MB of config, so it does not get {key!r}.", loss=True)
    return inert


def _inert(value: Any) -> Any:
    """The SDK would fetch what looks like a reference to an artifact, or raise on it."""
    if isinstance(value, Mapping):
        return {utf8(str(key)): _inert(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_inert(item) for item in value]
    if isinstance(value, str):
        return utf8(f" {value}" if value.startswith("wandb-artifact://") else value)
    return value
