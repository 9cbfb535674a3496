"""What earlier imports have stored in a run, so that the next adds only what is new."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._journal.files import load_json, write_json
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._model.errors import TelemetryError

_FILE = Path("journal", "imported.json")


class Taken(NamedTuple):
    """How many records of one file are stored, in which attempt, and their checksum."""

    attempt: int
    records: int = 0
    crc: int = 0
    #: The file's size and time of change when it was read.
    size: int = -1
    changed: int = -1


@dataclass
class Receipt:
    """It holds digests in place of paths, as the name of a job's folder may hold a secret."""

    marks: list[str] = field(default_factory=list)
    files: dict[str, Taken] = field(default_factory=dict)
    #: The size of each attempt's journal. What lies beyond is from an import that broke off.
    sizes: list[int] = field(default_factory=list)
    #: By name, the format that its curve is taken from.
    owners: dict[str, str] = field(default_factory=dict)
    #: By the text of each problem in the source, the number of its note.
    problems: dict[str, int] = field(default_factory=dict)
    #: A digest of the parameters.
    params: str = ""

    def store(self, run: Path) -> None:
        write_json(run / _FILE, asdict(self))


def receipts_in(output: Path) -> Iterator[tuple[Path, Receipt]]:
    for parent, folders, _ in os.walk(output):
        run = Path(parent)
        if "journal" in folders and (run / _FILE).exists():
            folders.clear()
            stored = load_json(run / _FILE)
            try:
                receipt = Receipt(**stored)  # type: ignore[arg-type]
                receipt.files = {key: Taken(*taken) for key, taken in receipt.files.items()}
            except MALFORMED:
                raise TelemetryError(
                    f"{run / _FILE} is damaged: remove {run}, and it is imported again"
                ) from None
            yield run, receipt
