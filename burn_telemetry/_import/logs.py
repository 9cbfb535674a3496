"""What one logger left of one run, in terms that all formats share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar

from burn_telemetry._import.framing import Report
from burn_telemetry._import.sink import Sink
from burn_telemetry._import.source import Source


@dataclass
class LogFile:
    path: Path
    #: Tells it from the log's other files, wherever the source is moved.
    key: str
    #: Files of one strand follow one another: a second one means that the job started again.
    strand: str = ""
    #: Within an attempt, files are read from the lowest to the highest.
    turn: int = 0


@dataclass
class Log(ABC):
    form: ClassVar[str]

    source: Source
    folder: Path
    #: The oldest first.
    files: list[LogFile]
    #: Digests by which a later import knows it again. One that matches is enough.
    marks: list[str]
    #: What the logger called the run when it started.
    name: str | None = None

    @abstractmethod
    def records(self, file: BinaryIO, report: Report) -> Iterator[bytes]:
        """The intact records. A file that has only grown starts with the same ones as before."""

    @abstractmethod
    def read(self, file: LogFile, records: Iterable[bytes], sink: Sink, report: Report) -> None:
        """Gives the sink what the records mean."""

    def settings(self, problems: list[str]) -> dict[str, object]:
        """The config that lies beside the files."""
        found: dict[str, object] = self.source.settings(
            self.folder / "hparams.yaml", dict, problems
        )
        return found
