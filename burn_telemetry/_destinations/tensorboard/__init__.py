"""TensorBoard event files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.output_files import unwritable
from burn_telemetry._model.options import option, require_positive
from burn_telemetry.records import Alert, Record, Retract, ScalarTable

_MODULES = ("tensorboard", "google_crc32c", "yaml", "PIL.PngImagePlugin", "PIL.GifImagePlugin")


@dataclass(kw_only=True)
class TensorBoard(Destination):
    """Writes event files for TensorBoard.

    Args:
        dir: The folder of the event files; `events/` in the run's folder if unset. Runs that share
            it get a subfolder each.
        split_stages: Puts each stage in its own folder (`train`, `eval`), so that curves share a
            chart.
        flush_interval: Seconds between writes.
        links: Also puts links to the event files in the run's folder.
    """

    dir: str | Path | None = option(
        None,
        "The folder of the event files; `events/` in the run's folder if unset. "
        "Runs that share it get a subfolder each.",
    )
    split_stages: bool = option(
        False, "Puts each stage in its own folder (`train`, `eval`), so that curves share a chart."
    )
    flush_interval: float = option(1.0, "Seconds between writes.")
    links: bool = option(False, "Also puts links to the event files in the run's folder.")

    requires: ClassVar[Mapping[str, str]] = dict.fromkeys(
        (*_MODULES, f"{__name__}.writer"), "burn-telemetry[tensorboard]"
    )
    address_options: ClassVar[tuple[str, ...]] = ("dir",)
    also_takes = (Alert, Retract, ScalarTable)
    trial_options: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "flush_interval")

    @property
    def interval(self) -> float:
        return self.flush_interval

    def open(self, run: RunInfo) -> None:
        from burn_telemetry._destinations.tensorboard.writer import EventWriter

        self._writer = EventWriter(run, self._root(run.dir), self.split_stages, self.links)

    def write(self, records: Sequence[Record]) -> None:
        self._writer.write(records)

    def flush(self) -> None:
        self._writer.flush()

    def close(self, status: str) -> None:
        self._writer.close(status)

    def diagnose(self) -> Sequence[str]:
        return () if self.dir is None else unwritable(Path(self.dir))

    def needs_trust(self, run_dir: Path) -> str | None:
        root = self._root(run_dir)
        if not root.resolve().is_relative_to(run_dir.resolve()):
            return f"its dir is outside the run's folder ({root.resolve()})"
        return None

    def _root(self, run_dir: Path) -> Path:
        return run_dir / "events" if self.dir is None else Path(self.dir)
