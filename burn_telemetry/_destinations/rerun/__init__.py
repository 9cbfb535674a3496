"""Rerun: a recording in a file and, if asked for, in a viewer as well."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.output_files import unwritable
from burn_telemetry._destinations.rerun.address import LOCAL, viewer_url, why_unreachable
from burn_telemetry._model.errors import ConfigError, DeliveryError
from burn_telemetry._model.options import option
from burn_telemetry._model.versions import require_version
from burn_telemetry._process import system
from burn_telemetry._process.system import has_screen
from burn_telemetry.records import Alert, Archetype, Record, Retract, ScalarTable


@dataclass(kw_only=True)
class Rerun(Destination):
    """Writes an `.rrd` file, and can stream it to a Rerun viewer.

    Args:
        application_id: What the viewer groups recordings by; if unset, the sweep's id or else the
            project.
        path: The `.rrd` file, or a folder for it; in the run's folder if unset. Runs that share it
            get a file each.
        connect: A viewer or relay to stream to as well: `host:port` or a URL such as
            `rerun+http://127.0.0.1:9876/relay`.
        spawn: Starts a viewer on this machine unless one is listening.
        timeline: The timeline that the viewer opens on: step, epoch, wall_time or a counter.
    """

    application_id: str | None = option(
        None, "What the viewer groups recordings by; if unset, the sweep's id or else the project."
    )
    path: str | Path | None = option(
        None,
        "The `.rrd` file, or a folder for it; in the run's folder if unset. "
        "Runs that share it get a file each.",
    )
    connect: str | None = option(
        None, f"A viewer or relay to stream to as well: `host:port` or a URL such as `{LOCAL}`."
    )
    spawn: bool = option(False, "Starts a viewer on this machine unless one is listening.")
    timeline: str = option(
        "step", "The timeline that the viewer opens on: step, epoch, wall_time or a counter."
    )

    requires: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("rerun", "yaml", "anyascii", f"{__name__}.writer"), "burn-telemetry[rerun]"
    )
    also_takes = (Alert, Archetype, Retract, ScalarTable)
    # Rerun cannot delete rows. After a `Retract`, its file is written anew when the run ends.
    follows_rewinds = False
    address_options: ClassVar[tuple[str, ...]] = ("path", "application_id", "connect", "spawn")
    trial_options: ClassVar[Mapping[str, Any]] = {"connect": None, "spawn": False}

    def __post_init__(self) -> None:
        if self.connect is not None:
            self.connect = viewer_url(self.connect)
        super().__post_init__()
        if not self.timeline or self.application_id == "":
            raise ConfigError("Rerun.timeline and Rerun.application_id cannot be empty")
        require_version("Rerun", "rerun-sdk", (0, 26))
        # Next to the program's own `rr.init`, the SDK cannot free a run's threads. A helper process
        # can, but a viewer that it started would end with it.
        own = getattr(sys.modules.get("rerun_bindings"), "get_global_data_recording", None)
        if own is not None and own() is not None and not self.spawn:
            vars(self)["needs_own_process"] = True

    @property
    def interval(self) -> float:
        # A delivery costs a kilobyte and 0.1 ms for each metric, however few its points. So a file
        # that nobody watches gets few deliveries, and so does a run with hundreds of metrics.
        series = self._writer.series if hasattr(self, "_writer") else 0
        return min(60.0, (5.0 if self._url is None else 1.0) * max(1.0, series / 100))

    def open(self, run: RunInfo) -> None:
        from burn_telemetry._destinations.rerun.viewer import Viewer
        from burn_telemetry._destinations.rerun.writer import RrdWriter

        application = self.application_id or (run.sweep.id if run.sweep else run.project)
        application = application or "burn-telemetry"
        path = None if self.path is None else Path(self.path)
        ranks = run.world_size if self.ranks == "all" else 1
        self._writer = RrdWriter(run, path, application, self.timeline, ranks)
        self._viewer = Viewer(run, self._url, self.spawn, application) if self._url else None

    def write(self, records: Sequence[Record]) -> None:
        self._writer.write(records)

    def flush(self) -> None:
        self._writer.flush()
        self.after_interval()

    def after_interval(self) -> None:
        if self._viewer is not None:
            self._viewer.send(self._writer.file.path, self._writer.file.size)

    def close(self, status: str) -> None:
        writer, viewer, problem = self._writer, self._viewer, None
        try:
            if status != "running":
                writer.end(status)
                problem = viewer and viewer.send(writer.file.path, writer.file.size, last=True)
                writer.finalize()
        finally:
            if viewer is not None:
                viewer.stop()
            writer.release()
        if problem and not self.spawn:  # closing a window of ours is no fault
            raise DeliveryError(f"{problem}; the .rrd file is complete", permanent=True)

    def diagnose(self) -> Sequence[str]:
        problems: list[str] = []
        if self.path is not None:
            path = Path(self.path)
            problems += unwritable(path if path.is_dir() else path.parent)
        if self._url is not None and (cause := why_unreachable(self._url)):
            if not self.spawn:
                problems.append(f"no viewer answers at {self._url} ({cause})")
            elif not has_screen():
                problems.append("spawn needs a screen, and DISPLAY is not set")
        return problems

    def needs_trust(self, run_dir: Path) -> str | None:
        if self.spawn:
            return "it starts a viewer"
        return f"it connects to {self.connect}" if self.connect else super().needs_trust(run_dir)

    @property
    def _url(self) -> str | None:
        return self.connect or (LOCAL if self.spawn else None)


def _after_fork() -> None:
    # The SDK would wait for threads that only the parent has, for ever and holding the GIL.
    Rerun.needs_own_process = "rerun" in sys.modules


system.at_fork(after_in_child=_after_fork)
