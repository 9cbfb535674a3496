"""Reading an app's config without being stopped by the parts that do not resolve."""

from __future__ import annotations

import os
import re
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from burn_telemetry._capture.redact import REDACTED, Redactor

_VARIABLE = re.compile(r"\$\{\s*(?:oc\.)?env\s*:\s*['\"]?(\w+)")


def unresolved(config: DictConfig) -> dict[Any, Any]:
    """The app's own part of a config as plain data, with interpolations left as they are."""
    return {key: _raw(value) for key, value in config.items_ex(resolve=False) if key != "hydra"}


def resolved(config: DictConfig) -> dict[Any, Any]:
    """As `unresolved`, but with the value of every interpolation that has one."""
    return {key: _value(config, key) for key in config if key != "hydra"}


def peek(config: DictConfig, key: str) -> Any:
    """The plain value at a dotted key; None if it is absent, missing or does not resolve."""
    try:
        value = OmegaConf.select(config, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except Exception:
        return None


def redactor_for(config: DictConfig) -> Redactor:
    globs = peek(config, "telemetry.redact") or ()
    return Redactor(map(str, globs if isinstance(globs, list | tuple) else [globs]))


def hide_variables(raw: Any, value: Any, redactor: Redactor, found: list[str]) -> Any:
    """`value` without the secret variables that `raw` reads into it, which are added to `found`."""
    if isinstance(raw, dict) and isinstance(value, dict):
        return {k: hide_variables(raw.get(k), v, redactor, found) for k, v in value.items()}
    if isinstance(raw, list) and isinstance(value, list) and len(raw) == len(value):
        return [hide_variables(*pair, redactor, found) for pair in zip(raw, value, strict=True)]
    for name in _VARIABLE.findall(raw) if isinstance(raw, str) else ():
        if (secret := os.environ.get(name)) and redactor.is_secret(name):
            found.append(secret)
            value = value.replace(secret, REDACTED) if isinstance(value, str) else REDACTED
    return value


def _raw(value: Any) -> Any:
    return OmegaConf.to_container(value) if OmegaConf.is_config(value) else value


def _value(parent: DictConfig | ListConfig, key: Any) -> Any:
    try:
        value = parent[key]
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except Exception:
        node: Any = parent._get_node(key)
        if isinstance(node, DictConfig | ListConfig) and not isinstance(node._value(), str):
            if isinstance(node, DictConfig):
                return {child: _value(node, child) for child in node}
            return [_value(node, index) for index in range(len(node))]
        return node._value()
