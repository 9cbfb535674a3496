"""What a job's overrides say: its swept values, and secrets that should not be there."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._hydra.reading import peek
from burn_telemetry._hydra.site import redactor_for
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.notices import warn

_HOME = re.compile(r"(\+{0,2}(?:logger|telemetry)\.[\w.-]+=)(~[^'\",\\]*)")


class Setting(NamedTuple):
    """One override. `value` is a list of the choices if it is `swept` over a list."""

    key: str
    value: Any
    swept: bool


def quote_home(line: str) -> str:
    """Hydra's grammar refuses a bare `~/runs`, and shells do not expand it after a dotted key."""
    match = _HOME.fullmatch(line)
    return f"{match[1]}'{match[2]}'" if match else line


def key_of(line: str) -> str:
    return line.partition("=")[0].lstrip("+~")


@functools.lru_cache(maxsize=4096)
def parse(line: str) -> Setting:
    try:
        override = OverridesParser.create().parse_overrides([line])[0]
    except HydraException:  # a sweeper's own syntax
        return Setting(key_of(line), None, True)
    swept = override.is_sweep_override()
    value = override.value()
    if swept:
        value = [getattr(item, "text", item) for item in getattr(value, "list", ())]
    return Setting(override.get_key_element().lstrip("+~"), value, swept)


def overrides_of(config: DictConfig, kind: str = "task") -> list[str]:
    """The overrides as they were typed, from a config that has its `hydra` node."""
    lines: Any = OmegaConf.to_container(config.hydra.overrides[kind])
    return list(lines)


def values_of(lines: Iterable[str], keys: Iterable[str]) -> dict[str, Any]:
    by_key = {key_of(line): line for line in lines}
    return {key: parse(by_key[key]).value for key in keys if key in by_key}


def fixed_keys(sweep_config: DictConfig) -> set[str]:
    """The keys that all jobs of a sweep are given with one value. Any other key is swept."""
    params = peek(sweep_config, "hydra.sweeper.params")
    lines = [f"{k}={v}" for k, v in params.items()] if isinstance(params, Mapping) else []
    swept = {
        setting.key: setting.swept for setting in map(parse, lines + overrides_of(sweep_config))
    }
    return {key for key in swept if not swept[key]}


def warn_of_secrets(config: DictConfig) -> None:
    redactor = redactor_for(config)
    groups = config.hydra.runtime.choices
    found = {}
    for line in overrides_of(config) + overrides_of(config, "hydra"):
        key, value, _ = parse(line)
        if key in groups:
            continue
        for leaf, item in flatten({key: value}, ".").items():
            typed = {leaf: _without_interpolations(item)}
            hidden = redactor.config(typed)
            if typed[leaf] not in ("", [], {}) and hidden != typed and REDACTED in str(hidden):
                found[leaf] = "++" if line.startswith("+") or leaf != key else ""
    if found:
        warn(
            f"the override of {', '.join(found)} looks like a secret. We hide it, but Hydra writes "
            f"overrides into its own files and output. {_safe_way(*next(iter(found.items())))}"
        )


def _without_interpolations(value: Any) -> Any:
    """What was typed out. Beside an interpolation, as in `Bearer ${...}`, only a URL can tell."""
    if isinstance(value, list):
        return list(filter(None, map(_without_interpolations, value)))
    if isinstance(value, str) and "${" in value:
        before = value.partition("${")[0]
        return before if "@" in before else ""
    return value


def _safe_way(key: str, prefix: str) -> str:
    name = re.sub(r"\W", "_", key.rpartition(".")[2], flags=re.ASCII).upper()
    if key.startswith("hydra.job.env_set."):  # Hydra 1.4 stores these resolved
        return f"Export {name} before you launch instead: jobs inherit it."
    return (
        "Put the value in an environment variable and pass "
        f"'{prefix}{key}=${{oc.env:{name}}}' instead."
    )
