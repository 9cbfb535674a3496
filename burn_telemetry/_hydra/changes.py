"""Overrides as plain data, for when there is no config to apply them to."""

from __future__ import annotations

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._hydra.overrides import quote_home
from burn_telemetry._model.errors import ConfigError


def parse_changes(overrides: list[str]) -> Any:
    """Nested mappings of what the overrides set, with their interpolations resolved."""
    config = OmegaConf.create()
    for text in overrides:
        key = text.partition("=")[0]  # the value may be a secret
        try:
            override = OverridesParser.create().parse_override(quote_home(text))
            if override.is_sweep_override():
                raise ConfigError(f"{key} takes one value: put a value with commas in quotes")
            OmegaConf.update(config, override.key_or_group, override.value())
        except HydraException:
            raise ConfigError(f"cannot parse the value of {key}: put it in quotes") from None
    try:
        return OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise ConfigError(str(error).partition("\n")[0]) from None
