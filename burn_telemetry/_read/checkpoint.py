"""The earlier name of `Tally`, until verify has moved to that."""

from typing import Any

from burn_telemetry._read.tally import Tally


class Checkpoint:
    @staticmethod
    def stored(folder: Any, path: Any) -> Tally | None:
        return Tally.stored(folder, 0, path)
