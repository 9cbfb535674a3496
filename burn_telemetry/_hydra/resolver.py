"""The `${run_name:}` resolver, and pinning: writing the name into the job's config in its place.

A saved copy of that config then resolves where this package is not installed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import omegaconf
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, Node, OmegaConf, flag_override

from burn_telemetry._capture.nesting import ITEM_READERS
from burn_telemetry._hydra import template
from burn_telemetry._hydra.job import HydraJob, has_hydra, is_planned, job_of, sweep_notes
from burn_telemetry._hydra.notes import notes
from burn_telemetry._hydra.reading import read_item
from burn_telemetry._hydra.saved import Pin
from burn_telemetry._model.errors import ConfigError

_CALL = re.compile(r"(?<!\\)\$\{\s*run_name\s*:([^${}]*)\}")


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

    return _pin(config, name_for)


def check_keys(config: DictConfig) -> None:
    """Raises `ConfigError` before the job for a key in `${run_name:...}` that cannot work."""
    for key in sorted(_keys_in(config)) if is_ours() else ():
        if not template.is_set_later(config, key):
            template.name_from(config, [key])


def _pin(config: DictConfig, name_for: Callable[[list[str]], str | None]) -> list[Pin]:
    """Replaces each `${run_name:keys}` by `name_for(keys)`, unless that is None."""
    pins = []
    for path, node in _interpolations(config):
        raw = node._value()
        value = _CALL.sub(lambda call: _replacement(call, name_for), raw)
        if value != raw:
            _set(node, value)
            pins.append(Pin(path, raw, value))
    notes(config)["pinned"] = [tuple(each) for each in pins]
    return pins


def unpin(config: DictConfig, pins: Iterable[Sequence[Any]]) -> None:
    """Puts back the interpolations, where the app has not set another value since."""
    for path, raw, value in pins:
        node: Any = config
        for key in path:
            content = node._value() if isinstance(node, Node) else None
            fits = isinstance(content, list) and key in range(len(content))
            node = content[key] if fits or (isinstance(content, dict) and key in content) else None  # type: ignore[index]
        if node is not None and node._value() == value:
            _set(node, raw)


def _keys_in(config: DictConfig) -> set[str]:
    """The keys that the config's `${run_name:...}` name, those in the `hydra` node included."""
    return {key for call in _CALL.finditer(str(config)) for key in _keys(call)}


def _keys(call: re.Match[str]) -> list[str]:
    return [key for part in call[1].split(",") if (key := part.strip(" '\"\\[]"))]


def _replacement(call: re.Match[str], name_for: Callable[[list[str]], str | None]) -> str:
    try:
        name = name_for(_keys(call))
    except ConfigError:  # its key gets a value later, or reading it will give this error
        name = None
    if name is None:
        return call[0]
    before = call.string[: call.start()]
    # As another resolver's argument, a name with commas has to stay one value.
    is_nested = before.count("${") > before.count("}")
    return f"${{oc.select:_run_name_,'{name}'}}" if is_nested else name


def _interpolations(node: Any, path: Sequence[Any] = ()) -> Iterator[tuple[list[Any], Node]]:
    content = node._value()
    if isinstance(content, str):
        if "run_name" in content:
            yield list(path), node
    elif isinstance(node, DictConfig | ListConfig) and content is not None:
        for key, child in content.items() if isinstance(content, dict) else enumerate(content):
            if path or key != "hydra":
                yield from _interpolations(child, [*path, key])


def _set(node: Node, value: str) -> None:
    with flag_override(node, "readonly", False):
        node._set_value(value)
