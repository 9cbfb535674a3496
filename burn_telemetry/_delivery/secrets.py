"""The secrets in the options of destinations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._destinations.base import Destination
from burn_telemetry._model.options import option_values


def options_redactor(
    destinations: Mapping[str, Destination], globs: Iterable[str] = ()
) -> Redactor:
    """A redactor that knows the secrets in the destinations' options."""
    redactor = Redactor(globs)
    for destination in destinations.values():
        redactor.learn([getattr(destination, name) for name in destination.secret_options])
        redactor.config(option_values(destination))
    return redactor
