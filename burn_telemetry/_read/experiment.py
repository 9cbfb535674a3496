"""The settings that make a run, without the checkpoints that its restarts were given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from burn_telemetry._journal import fetched
from burn_telemetry._journal.files import json_object
from burn_telemetry._model.flatten import flatten
from burn_telemetry._read.state import RunState, start_of


class Experiment(NamedTuple):
    #: By dotted key.
    config: dict[str, Any]
    overrides: Sequence[str]
    command: Sequence[str]


def hidden_settings_of(state: RunState) -> dict[str, str]:
    """By dotted key, a digest of each value that a `redact` rule hid from its last attempt."""
    hidden, checkpoints = _in_last_setup(state, "hidden", "checkpoints")
    return {key: str(digest) for key, digest in hidden.items() if key not in checkpoints}


def changed_settings_of(state: RunState) -> dict[str, Any]:
    """The first value of each setting that a restart has changed, as under `resume=always`."""
    return _in_last_setup(state, "changed")[0]


def sources_of_app(state: RunState) -> dict[str, str]:
    """By name, a digest of each of the app's own modules that its last attempt had loaded."""
    (sources,) = _in_last_setup(state, "sources")
    # Neither a notebook's cells, nor multiprocessing's second name for the script.
    return {n: str(digest) for n, digest in sources.items() if not n.startswith(("<", "__mp_"))}


def _in_last_setup(state: RunState, *fields: str) -> list[dict[str, Any]]:
    last = max((segment.attempt for segment in state.segments if not segment.rank), default=0)
    setup = _setup(state, last)
    return [value if isinstance(value := setup.get(name), dict) else {} for name in fields]


def _setup(state: RunState, attempt: int) -> dict[str, Any]:
    try:
        with fetched.open_file(state.folder.setup(attempt)) as file:
            return json_object(file.read()) or {}
    except OSError:  # it may be absent
        return {}


def experiment_of(state: RunState) -> Experiment:
    """Those of its last attempt, but each key that only said where to go on is as at the start.

    So a seed that was restarted is grouped with the others, and its recipe trains from the start.
    """
    info = state.info
    config, command = flatten(info.config, "."), info.environment.get("command") or ()
    own = [segment for segment in state.segments if segment.rank == info.rank]
    keys = _setup(state, own[-1].attempt).get("checkpoints") if len(own) > 1 else None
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
