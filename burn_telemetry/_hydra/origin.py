"""Where a job's logging config came from: each file, with its package or commit and its digest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.default_element import ResultDefault
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from burn_telemetry._hydra import catalog, site
from burn_telemetry._hydra.config_source import GROUP, OWN, PROVIDER
from burn_telemetry._hydra.notes import composition_of, notes

if TYPE_CHECKING:
    from hydra._internal.config_repository import IConfigRepository

_NODES = {GROUP, "telemetry"}


def files_of(defaults: list[ResultDefault], repo: IConfigRepository) -> Iterator[dict[str, Any]]:
    """The configs in a defaults list that choose or set something about logging."""
    parents = {default.parent for default in defaults if _is_option(default.config_path)}
    for default in defaults:
        name = default.config_path or ""
        loaded = None if name.startswith("hydra/") else repo.load_config(name)
        if loaded is None:
            continue
        is_global = not default.package and isinstance(loaded.config, DictConfig)
        keys = set(loaded.config) if is_global else {(default.package or "").partition(".")[0]}
        if _is_option(name) or name in parents or keys & _NODES or _overrides_logger(loaded):
            yield from _file(name.removesuffix(".yaml"), loaded)


def describe(config: DictConfig) -> dict[str, Any]:
    """What a run stores as `logging`."""
    from burn_telemetry._process.git import git_state

    shared = [{"name": site.VARIABLE, "path": p, "digest": d} for p, d in site.defaults().files]
    files = [*shared, *map(dict, composition_of(config).get("files", ()))]
    for file in files:
        if file.get("path") and not file.get("package"):
            git = git_state(os.path.dirname(os.path.realpath(file["path"])))
            file.update({key: git[key] for key in ("commit", "dirty") if key in git})
    return {"files": files, **notes(config).get("launch", {})}


def _is_option(name: str | None) -> bool:
    return (name or "").startswith((f"{GROUP}/", f"{OWN}/"))


def _overrides_logger(loaded: ConfigResult) -> bool:
    groups = (getattr(default, "group", None) or "" for default in loaded.defaults_list or ())
    return any(group.lstrip("/") == GROUP for group in groups)


def _file(name: str, loaded: ConfigResult) -> Iterator[dict[str, Any]]:
    if loaded.provider == PROVIDER:
        if facts := catalog.origin_of(name.rpartition("/")[2]):  # a joined option has no file
            yield {"name": f"{GROUP}/{name.rpartition('/')[2]}", **facts}
        return
    scheme, _, root = loaded.path.partition("://")
    facts = {}
    try:
        if scheme == "pkg":
            facts = catalog.distribution_of(root)
            root = str(resources.files(root))
        path = Path(root, f"{name}.yaml")
        yield {"name": name, "path": str(path), "digest": site.digest(path.read_bytes()), **facts}
    except (ImportError, OSError, TypeError):  # it is in the ConfigStore, a zip file or a plugin
        yield {
            "name": name,
            "digest": site.digest(OmegaConf.to_yaml(loaded.config).encode()),
            **facts,
        }
