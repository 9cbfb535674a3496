"""Making a stored run's destinations again, while treating its folder as someone else's data."""

from __future__ import annotations

import dataclasses
import os
import pkgutil
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._capture.redact import REDACTED, Redactor
from burn_telemetry._delivery.recipes import Recipe, judges_its_options, target_of
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option_types, option_values
from burn_telemetry._read.state import read_state


class Untrusted(ConfigError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. If the run is yours or you trust it, add --trust")


def rebuild(recipe: Recipe, run_dir: Path, changes: Mapping[str, Any], trust: bool) -> Destination:
    """The destination that `recipe` describes, with the user's `changes` to its options."""
    if not trust and not judges_its_options(recipe.target):
        raise Untrusted(f"it would import {recipe.target}, which the run's folder names")
    kind = _load(recipe.target)
    types = option_types(kind)
    if unknown := [name for name in changes if name not in types]:
        raise ConfigError(f"it has no option {unknown[0]!r}: use one of {', '.join(types)}")
    stored = {n: v for n, v in recipe.options.items() if n in types and n not in changes}
    for name in lost_secrets(recipe, changes):
        if name in kind.address_options:
            raise ConfigError(advice_on_secret(recipe, name))
        stored.pop(name, None)
    for name, value in stored.items():
        if isinstance(value, str) and Path in typing.get_args(types[name]):
            stored[name] = run_dir / value
    if not trust:
        _check_trust(kind(**stored), stored, changes, run_dir)
    destination = kind(**stored, **changes)
    ambient = {name: value for name, value in recipe.ambient.items() if name not in changes}
    return _recall(destination, recipe, ambient, changes, run_dir, trust)


def recall_for_chosen(
    chosen: Destination, recipe: Recipe | None, run_dir: Path, trust: bool
) -> Destination:
    """A copy of a destination that the user named, for a run that may have had it before.

    Where the user's options and variables are silent, it goes where the job's went.
    """
    if recipe is None or not recipe.ambient or recipe.target != target_of(type(chosen)):
        return dataclasses.replace(chosen)
    defaults = chosen.ambient_options({})
    said = {n: v for n, v in chosen.ambient_options(os.environ).items() if v != defaults.get(n)}
    if any(recipe.ambient.get(n, said[n]) != said[n] for n in chosen.address_options if n in said):
        return dataclasses.replace(chosen, **said)  # another address, which gets the whole run
    given = {name: value for name, value in option_values(chosen).items() if value}
    ambient = {name: value for name, value in recipe.ambient.items() if name not in given}
    return _recall(dataclasses.replace(chosen), recipe, ambient, given, run_dir, trust)


def _recall(
    destination: Destination,
    recipe: Recipe,
    ambient: Mapping[str, Any],
    given: Mapping[str, Any],
    run_dir: Path,
    trust: bool,
) -> Destination:
    """Sets the options in `ambient`, unless this shell gives them the same values anyway.

    `given` are the options that are the user's own words, and so need no trust.
    """
    options = option_values(destination)
    here = Redactor().config(dict(destination.ambient_options(os.environ)))
    recalled = {n: v for n, v in ambient.items() if n in options and here.get(n) != v}
    if recalled.keys() & destination.project_options and read_state(run_dir).info.project:
        recalled = {n: v for n, v in recalled.items() if n not in destination.project_options}
    readdressed = given.keys() & _free_text_addresses(type(destination))
    for name, value in recalled.items():
        if name in destination.address_options and REDACTED in repr(value) and not readdressed:
            raise ConfigError(advice_on_secret(recipe, name))
    recalled = {name: value for name, value in recalled.items() if REDACTED not in repr(value)}
    if not recalled:
        return destination
    if not trust:
        theirs = {n: v for n, v in (options | recalled).items() if n not in given}
        _check_trust(type(destination)(**theirs), theirs, given, run_dir)
    destination = dataclasses.replace(destination, **recalled)
    vars(destination)["_before_recall"] = {name: options[name] for name in recalled}
    return destination


def _check_trust(
    as_stored: Destination, stored: Mapping[str, Any], given: Mapping[str, Any], run_dir: Path
) -> None:
    """Raises `Untrusted` unless the `stored` options are safe, also beside the user's `given`."""
    if reason := as_stored.needs_trust(run_dir):
        raise Untrusted(reason)
    kind = type(as_stored)
    named = [name for name in _free_text_addresses(kind) if stored.get(name) is not None]
    theirs = [name for name in named if stored[name] != getattr(kind, name, None)]
    if theirs and REDACTED in repr(Redactor().config(given)):
        raise Untrusted(f"your secret would go to the {theirs[0]} that the run's folder names")


def _free_text_addresses(kind: type[Destination]) -> list[str]:
    """The address options that can name a server. A choice, such as the protocol, cannot."""
    types = option_types(kind)
    texts = (str, str | None, Mapping[str, str] | None)
    return [name for name in kind.address_options if types[name] in texts]


def lost_secrets(recipe: Recipe, changes: Mapping[str, Any]) -> list[str]:
    """The options whose secrets were left out when they were stored, and are not given again."""
    return [n for n, v in recipe.options.items() if n not in changes and REDACTED in repr(v)]


def advice_on_secret(recipe: Recipe, name: str) -> str:
    return (
        f"its {name} held a secret, which is never stored: give it again, as in "
        f"'logger.{recipe.key}.{name}=...'"
    )


def check_links(folder: RunFolder) -> None:
    """Refuses links through which a destination would read or write outside the run."""
    root = folder.path.resolve()
    for parent, folders, files in os.walk(folder.path):
        here = Path(parent)
        # W&B links to its own logs, and users to their data; neither is ever read by us.
        read = here.is_relative_to(folder.journal) or here.is_relative_to(folder.artifacts)
        for link in (here / name for name in (folders + files if read else folders)):
            if link.is_symlink() and not Path(os.path.realpath(link)).is_relative_to(root):
                raise Untrusted(f"{link} is a link that leaves the run's folder")


def _load(target: str) -> type[Destination]:
    try:
        kind = pkgutil.resolve_name(target)
    except Exception as error:
        raise ConfigError(
            f"cannot import {target} ({error}): install it, or run sync where it can be imported"
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Destination)):
        raise ConfigError(f"{target} is not a bt.Destination")
    return kind
