"""Making a stored run's destinations again, while treating its folder as someone else's data."""

from __future__ import annotations

import os
import pkgutil
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._capture.redact import REDACTED, Redactor
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.targets import judges_its_options
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option_types


class Untrusted(ConfigError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. If the run is yours or you trust it, add --trust")


def rebuild(cursor: Cursor, run_dir: Path, changes: Mapping[str, Any], trust: bool) -> Destination:
    """The destination that `cursor` belongs to, with the user's `changes` to its options."""
    if not trust and not judges_its_options(cursor.target):
        raise Untrusted(f"it would import {cursor.target}, which the run's folder names")
    kind = _load(cursor.target)
    types = option_types(kind)
    if unknown := [name for name in changes if name not in types]:
        raise ConfigError(f"it has no option {unknown[0]!r}: use one of {', '.join(types)}")
    stored = {n: v for n, v in cursor.options.items() if n in types and n not in changes}
    for name in lost_secrets(cursor, changes):
        if name in kind.address_options:
            raise ConfigError(advice_on_secret(cursor, name))
        stored.pop(name, None)
    for name, value in stored.items():
        if isinstance(value, str) and Path in typing.get_args(types[name]):
            stored[name] = run_dir / value
    if not trust:
        as_stored = kind(**stored)
        if reason := as_stored.needs_trust(run_dir):
            raise Untrusted(reason)
        # Only free text can be an address: a choice, such as the protocol, cannot.
        texts = [name for name in kind.address_options if types[name] in (str, str | None)]
        named = [name for name in texts if stored.get(name) is not None]
        theirs = [name for name in named if stored[name] != getattr(kind, name, None)]
        if theirs and REDACTED in repr(Redactor().config(changes)):
            raise Untrusted(f"your secret would go to the {theirs[0]} that the run's folder names")
    return kind(**stored, **changes)


def lost_secrets(cursor: Cursor, changes: Mapping[str, Any]) -> list[str]:
    """The options whose secrets were left out when they were stored, and are not given again."""
    return [n for n, v in cursor.options.items() if n not in changes and REDACTED in repr(v)]


def advice_on_secret(cursor: Cursor, name: str) -> str:
    return (
        f"its {name} held a secret, which is never stored: give it again, as in "
        f"'logger.{cursor.key}.{name}=...'"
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
