"""Writing the run's name into its config, so that a saved copy resolves without our resolver."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from omegaconf import DictConfig, ListConfig, Node, flag_override

from burn_telemetry._hydra.notes import notes
from burn_telemetry._hydra.saved import Pin
from burn_telemetry._model.errors import ConfigError

_CALL = re.compile(r"(?<!\\)\$\{\s*run_name\s*:([^${}]*)\}")


def pin(config: DictConfig, name_for: Callable[[list[str]], str | None]) -> list[Pin]:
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


def keys_in(config: DictConfig) -> set[str]:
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
