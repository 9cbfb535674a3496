"""Reading an app's config without changing what the app will read or draw afterwards."""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import REDACTED, Redactor
from burn_telemetry._hydra.interpolations import VARIABLE

_UNSTEADY = object()


def unresolved(config: DictConfig) -> dict[Any, Any]:
    """The app's own part of a config as plain data, with interpolations left as they are."""
    return {key: _raw(value) for key, value in config.items_ex(resolve=False) if key != "hydra"}


def resolved(config: DictConfig) -> dict[Any, Any]:
    """As `unresolved`, but with the value of each interpolation that always gives the same one."""
    return {key: _value(config, key) for key in config if key != "hydra"}


def peek(config: DictConfig, key: str) -> Any:
    """The plain value at a dotted key; None if it is absent, missing or does not resolve."""
    with undisturbed(config):
        try:
            return _data(OmegaConf.select(config, key))
        except Exception:  # the app's own resolvers may raise anything
            return None


def read_item(parent: DictConfig | ListConfig, key: Any) -> Any:
    """`parent[key]`, or its interpolation if the app would get another value."""
    node: Any = parent._get_node(key)
    if not node._is_interpolation():
        return parent[key]
    repeatable, value = _read_twice(parent, lambda: parent[key])
    return value if repeatable else node._value()


def is_repeatable(config: DictConfig, key: str) -> bool:
    """Whether the app will get the value that `peek` gives."""
    return _steady_data(config, lambda: OmegaConf.select(config, key)) is not _UNSTEADY


@contextlib.contextmanager
def undisturbed(config: DictConfig | ListConfig) -> Iterator[Callable[[], bool]]:
    """Takes back what the block draws from the global generators, and what it caches of that.

    It yields a function that tells whether anything has been drawn.
    """
    generators = list(_generators())
    states = [get() for get, _ in generators]
    root: Any = config._get_root()
    cache = OmegaConf.get_cache(root)
    cached = {name: set(entries) for name, entries in cache.items()}

    def moved() -> list[bool]:
        return [not _same(get(), state) for (get, _), state in zip(generators, states, strict=True)]

    try:
        yield lambda: any(moved())
    finally:
        if any(changed := moved()):
            for (_, restore), state, is_changed in zip(generators, states, changed, strict=True):
                if is_changed:
                    restore(state)
            for name, entries in cache.items():
                for key in [key for key in entries if key not in cached.get(name, ())]:
                    if isinstance(key, tuple):  # a resolver's arguments, and not a note of ours
                        del entries[key]


def hide_variables(raw: Any, value: Any, redactor: Redactor, found: list[str]) -> Any:
    """`value` without the secret variables that `raw` reads into it, which are added to `found`."""
    if isinstance(raw, dict) and isinstance(value, dict):
        return {k: hide_variables(raw.get(k), v, redactor, found) for k, v in value.items()}
    if isinstance(raw, list) and isinstance(value, list) and len(raw) == len(value):
        return [hide_variables(*pair, redactor, found) for pair in zip(raw, value, strict=True)]
    for name in VARIABLE.findall(raw) if isinstance(raw, str) else ():
        if (secret := os.environ.get(name)) and redactor.is_secret(name, secret):
            found.append(secret)
            value = value.replace(secret, REDACTED) if isinstance(value, str) else REDACTED
    return value


def _generators() -> Iterator[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """How to get and set the state of each global generator that the app has loaded."""
    yield random.getstate, random.setstate
    numpy: Any = sys.modules.get("numpy.random")
    if hasattr(numpy, "set_state"):
        yield lambda: numpy.get_state(legacy=False), numpy.set_state
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "set_rng_state"):
        yield torch.get_rng_state, torch.set_rng_state


def _same(state: Any, other: Any) -> bool:
    if isinstance(state, dict):  # NumPy's, which holds an array
        return pickle.dumps(state) == pickle.dumps(other)
    return bool(state == other if isinstance(state, tuple) else state.equal(other))


def _raw(value: Any) -> Any:
    return OmegaConf.to_container(value) if OmegaConf.is_config(value) else value


def _data(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _value(parent: DictConfig | ListConfig, key: Any) -> Any:
    node: Any = parent._get_node(key)
    if node._is_interpolation():
        value = _steady_data(parent, lambda: parent[key])
        return node._value() if value is _UNSTEADY else value
    if not OmegaConf.is_config(node) or node._is_none() or node._is_missing():
        return node._value()
    if isinstance(node, DictConfig):
        return {child: _value(node, child) for child in node}
    return [_value(node, index) for index in range(len(node))]


def _steady_data(config: DictConfig | ListConfig, read: Callable[[], Any]) -> Any:
    """What `read` gives as plain data, or `_UNSTEADY` if it fails or the app would get another."""
    try:
        repeatable, value = _read_twice(config, lambda: _data(read()))
    except Exception:  # the app's own resolvers may raise anything
        return _UNSTEADY
    return value if repeatable else _UNSTEADY


def _read_twice(config: DictConfig | ListConfig, read: Callable[[], Any]) -> tuple[bool, Any]:
    """Whether `read` gives one value without drawing a random number, and that value."""
    with undisturbed(config) as has_drawn:
        value = read()
        # A container's own items are read in their turn.
        is_same = OmegaConf.is_config(value) or repr(plain(value)) == repr(plain(read()))
        return is_same and not has_drawn(), value
