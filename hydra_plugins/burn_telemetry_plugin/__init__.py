"""Hydra imports this in every app, so it does nothing until the app imports `burn_telemetry`."""

import sys

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class BurnTelemetryPlugin(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        # Merely offering a `logger` group would break apps that have a plain `logger` key.
        if sys.modules.get("burn_telemetry") is not None:
            from burn_telemetry._hydra.patches import activate

            activate(search_path)
