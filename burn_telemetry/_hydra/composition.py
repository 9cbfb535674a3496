"""The last step of composing a config, after the command line's overrides."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, flag_override

from burn_telemetry._hydra import catalog, command, nodes, site, targets, task
from burn_telemetry._hydra.notes import note_composition
from burn_telemetry._hydra.reading import peek
from burn_telemetry._model.notices import warn


class Composition(list[Override]):
    """The overrides that Hydra applies to the merged config, with what we know of its making."""

    def __init__(self, overrides: Iterable[Override], facts: dict[str, Any], redact: list[str]):
        super().__init__(overrides)
        self._facts = facts
        self._redact = redact

    def finish(self, config: DictConfig) -> None:
        note_composition(config, self._facts)
        _show_defaults(config)
        if nodes.has_our_telemetry(config):
            nodes.our_telemetry_keys(config.telemetry)
            self._add_up_rules(config)
        if command.arguments().cfg in ("job", "all"):
            # It may be shown on a login node that lacks the SDKs.
            doubts = task.check(config, sdks=False).doubts
            for notice in doubts.values() if nodes.has_our_telemetry(config) else ():
                warn(notice)

    def _add_up_rules(self, config: DictConfig) -> None:
        last = site.as_globs(peek(config, "telemetry.redact"))
        if not set(self._redact) <= set(last):
            with flag_override(config.telemetry, ["struct", "readonly"], False):
                config.telemetry.redact = list(dict.fromkeys([*self._redact, *last]))


def _show_defaults(config: DictConfig) -> None:
    """A node that was written with its `_target_` gets the defaults of its kind too."""
    defaults = {catalog.target_of(kind): given for kind, given in site.defaults().logger.items()}
    logger = targets.get(config, "logger") if defaults else None
    for key in logger if isinstance(logger, DictConfig) else ():
        node = targets.get(logger, key)
        if isinstance(node, DictConfig) and isinstance(
            target := targets.get(node, "_target_"), str
        ):
            present = set(node)
            with flag_override(node, ["struct", "readonly"], False):
                node.update({k: v for k, v in defaults.get(target, {}).items() if k not in present})
