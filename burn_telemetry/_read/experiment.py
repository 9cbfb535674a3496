"""The settings that make a run, without the checkpoints that its restarts were given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from burn_telemetry._journal.files import read_json
from burn_telemetry._model.flatten import flatten
from burn_telemetry._read.state import RunState, start_of


class Experiment(NamedTuple):
    #: By dotted key.
    config: dict[str, Any]
    overrides: Sequence[str]
    command: Sequence[str]


def hidden_settings_of(state: RunState) -> dict[str, str]:
    """By dotted key, a digest of each value that a `redact` rule hid from its last attempt."""
    last = max((segment.attempt for segment in state.segments if not segment.rank), default=0)
    setup = read_json(state.folder.setup(last)) or {}
    hidden, checkpoints = setup.get("hidden"), setup.get("checkpoints")
    if not (isinstance(hidden, dict) and isinstance(checkpoints, dict)):
        return {}
    return {key: str(digest) for key, digest in hidden.items() if key not in checkpoints}


def experiment_of(state: RunState) -> Experiment:
    """Those of its last attempt, but each key that only said where to go on is as at the start.

    So a seed that was restarted is grouped with the others, and its recipe trains from the start.
    """
    info = state.info
    config, command = flatten(info.config, "."), info.environment.get("command") or ()
    own = [segment for segment in state.segments if segment.rank == info.rank]
    setup = read_json(state.folder.setup(own[-1].attempt)) if len(own) > 1 else None
    keys = (setup or {}).get("checkpoints")
    first = start_of(own[0]) if keys else {}
    if not (isinstance(keys, dict) and isinstance(first.get("config"), dict)):
        return Experiment(config, info.overrides, command)
    at_first = flatten(first["config"], ".")
    config = {key: value for key, value in config.items() if key not in keys}
    config |= {key: at_first[key] for key in keys if key in at_first}

    def is_about_them(override: str) -> bool:
        return override.partition("=")[0].lstrip("+~") in keys

    overrides = [word for word in info.overrides if not is_about_them(word)]
    overrides += [word for word in map(str, first.get("overrides") or ()) if is_about_them(word)]
    if config == at_first:  # a script's flags cannot be told apart, so its command goes as a whole
        command = (first.get("environment") or {}).get("command") or command
    return Experiment(config, overrides, command)
