"""A text file with one JSON object a line."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.jsonl.dllogger import DlloggerLines
from burn_telemetry._destinations.jsonl.lines import JsonLines
from burn_telemetry._destinations.jsonl.own_file import obstacle, own_file
from burn_telemetry._destinations.output_files import unwritable
from burn_telemetry._journal.files import AppendFile
from burn_telemetry._model.options import option
from burn_telemetry._model.values import Histogram, Table, Tensor, Text
from burn_telemetry.records import Alert, Record, Retract


@dataclass(kw_only=True)
class Jsonl(Destination):
    """Writes one JSON object a line, for `jq` and pandas, or the stream that dllogger writes.

    Args:
        path: The file. Default: `metrics.jsonl`, or `dllogger.json`, in the run's folder. If it
            holds something else already, the run's id is added to the name.
        format: `json` is strict JSON. `dllogger` is the `DLLL` lines of NVIDIA's dllogger.
    """

    path: str | Path | None = option(
        None,
        "The file. Default: `metrics.jsonl`, or `dllogger.json`, in the run's folder. If it holds "
        "something else already, the run's id is added to the name.",
    )
    format: Literal["json", "dllogger"] = option(
        "json", "`json` is strict JSON. `dllogger` is the `DLLL` lines of NVIDIA's dllogger."
    )

    kinds = (Text, Histogram, Tensor, Table)
    address_options = ("path", "format")
    also_takes = (Alert, Retract)
    trial_options: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format == "dllogger":  # it has no line that takes points back
            vars(self).update(follows_rewinds=False, also_takes=(Alert,))

    def open(self, run: RunInfo) -> None:
        self._run, self._closed = run, False
        self._lines = lines = DlloggerLines(run) if self.format == "dllogger" else JsonLines(run)
        wanted = run.dir / lines.file_name if self.path is None else Path(self.path).resolve()
        path, header = own_file(wanted, run, lines.start(), lines.signature)
        if not header <= run.state.get("size", 0) <= path.stat().st_size:
            # The first time, or the file was deleted or cut short since.
            run.state.clear()
            run.replay = True
        self._file = AppendFile(path, run.state.setdefault("size", header))
        run.files = {path: self._file.size}

    def write(self, records: Sequence[Record]) -> None:
        self._file.append(self._lines.records(records).encode("ascii"))

    def flush(self) -> None:
        self._run.state["size"] = self._run.files[self._file.path] = self._file.size

    def close(self, status: str) -> None:
        # The last line stays out of `size`, so that a resume or a truer status replaces it.
        if status == "running":
            self._file.close()
            return
        size, end = self._run.state["size"], self._lines.end(status).encode("ascii")
        if self._closed:  # the last try failed
            self._file = AppendFile(self._file.path, size)
        self._closed = True
        with contextlib.closing(self._file) as file:
            size = max(size, file.size)
            file.append(end)
        self._run.files[file.path] = size + len(end)

    def diagnose(self) -> Sequence[str]:
        if self.path is None:
            return ()
        path = Path(self.path).resolve()
        return [problem] if (problem := obstacle(path)) else unwritable(path.parent)

    def needs_trust(self, run_dir: Path) -> str | None:
        return super().needs_trust(run_dir)  # its path is all that it touches
