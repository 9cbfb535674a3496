"""The `${run_name:}` resolver."""

from __future__ import annotations

from typing import Any

import omegaconf
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, Node, OmegaConf

from burn_telemetry._capture.nesting import ITEM_READERS
from burn_telemetry._hydra import pinning, template
from burn_telemetry._hydra.job import HydraJob, has_hydra, is_planned, job_of, sweep_notes
from burn_telemetry._hydra.notes import notes
from burn_telemetry._hydra.reading import read_item
from burn_telemetry._hydra.saved import Pin


def register() -> None:
    """Also makes `log_params` and `bt.Run` read a config as carefully as `bt.start` does."""
    ITEM_READERS[DictConfig] = ITEM_READERS[ListConfig] = read_item
    if not OmegaConf.has_resolver("run_name"):
        # OmegaConf 2.4 gave the new API its old name back, and warns about the other one.
        modern = not omegaconf.__version__.startswith("2.3.")
        add = OmegaConf.register_resolver if modern else OmegaConf.register_new_resolver
        add("run_name", run_name)


def is_ours() -> bool:
    """The app may have registered a resolver of this name first."""
    cells = getattr(OmegaConf._get_resolver("run_name"), "__closure__", None) or ()
    return any(cell.cell_contents is run_name for cell in cells)


def run_name(*keys: Any, _root_: Any, _node_: Node) -> str:
    if keys:
        listed = (item for key in keys for item in ([key] if isinstance(key, str | int) else key))
        return template.name_from(_root_, map(str, listed))
    if has_hydra(_root_) and _root_.hydra.mode == RunMode.MULTIRUN:
        is_job = not OmegaConf.is_missing(_root_.hydra.job, "num")
        # Jobs resolve the sweep's folder again, and must all find the same one.
        if not is_job or _node_._get_full_key(None) == "hydra.sweep.dir":
            return str(sweep_notes(_root_)["id"])
        if "job" not in notes(_root_) and is_planned(_root_):
            return HydraJob(_root_).name()
    return job_of(_root_).name()


def pin_names(config: DictConfig, job: HydraJob) -> list[Pin]:
    if not is_ours():
        return []

    def name_for(keys: list[str]) -> str:
        job.fingerprints()  # of the config as it was written
        return template.name_from(config, keys) if keys else job.name()

    return pinning.pin(config, name_for)


def check_keys(config: DictConfig) -> None:
    """Raises `ConfigError` before the job for a key in `${run_name:...}` that cannot work."""
    for key in sorted(pinning.keys_in(config)) if is_ours() else ():
        if not template.is_set_later(config, key):
            template.name_from(config, [key])
