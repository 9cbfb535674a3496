"""What we keep in a config's resolver cache, which is copied and pickled with the config.

Notes pickle as plain data. Hydra hands those of a sweep's config to each of its jobs.

| note | holds |
|---|---|
| `composed` | the group choices and the files that the config was composed from |
| `launch` | the program, folder and flags that Hydra was started with |
| `sweep` | the sweep's id, folder and swept keys, and the jobs being launched |
| `job` | the `HydraJob` |
| `pinned` | the values in which `${run_name:}` was replaced by the name |
"""

from __future__ import annotations

from typing import Any

from omegaconf import DictConfig, OmegaConf

_KEY = "burn_telemetry"


def notes(config: DictConfig) -> dict[str, Any]:
    root: Any = config._get_root()
    cached: dict[str, Any] = OmegaConf.get_cache(root)[_KEY]
    return cached


def note_composition(config: DictConfig, facts: dict[str, Any]) -> None:
    # Hydra replaces a job's notes by the sweep's, but leaves the `hydra` node's cache alone.
    notes(config)["composed"] = OmegaConf.get_cache(config.hydra)[_KEY]["composed"] = facts


def composition_of(config: DictConfig) -> dict[str, Any]:
    node: Any = config._get_node("hydra", validate_access=False)
    own = OmegaConf.get_cache(node).get(_KEY, {}) if isinstance(node, DictConfig) else {}
    facts: dict[str, Any] = own.get("composed") or notes(config).get("composed", {})
    return facts
