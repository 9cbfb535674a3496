"""One rank's records into its `.rrd` file, exactly once."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.rerun import columns, layout, rrd
from burn_telemetry._destinations.rerun.own_file import RrdFile
from burn_telemetry._destinations.rerun.recording import Recording, new_stream
from burn_telemetry._model.notices import Once
from burn_telemetry.records import (
    Alert,
    Definition,
    Media,
    Params,
    Record,
    Resumed,
    Retract,
    Scalars,
    ScalarTable,
)

_NUMBERS = (Scalars, ScalarTable)
_MOST_POINTS = 1 << 19
# The viewer plays a file from its start, and shows no image until it gets to one.
_USUAL_FPS, _SECONDS_TO_PLAY = 30, 10


class RrdWriter:
    """`write` gathers in memory. `flush` appends to the file, and keeps what it cannot append."""

    def __init__(
        self, run: RunInfo, path: Path | None, application: str, timeline: str, ranks: int
    ) -> None:
        self._run, self._application = run, application
        self._timeline, self._ranks = timeline, ranks
        #: How many series the last delivery of numbers held.
        self.series = 0
        self._numbers = columns.Numbers()
        self._unwritten: list[bytes] = []
        self._has_media = False
        self._laid_out: object = None
        self._once = Once()
        self._live: Recording | None = None
        try:
            self.file = RrdFile(run, path, self._recording.read() or b"")
            if run.replay:
                self._recording.send_opening()
                self._store()
        except BaseException:
            self.release()
            raise

    @property
    def _recording(self) -> Recording:
        if self._live is None:
            self._live = Recording(self._run, self._application)
        return self._live

    def write(self, records: Sequence[Record | Alert | Retract | ScalarTable]) -> None:
        # All that can fail comes before anything is taken.
        if self._has_media or self._numbers.points > _MOST_POINTS:
            self._store()
        rows = [record for record in records if isinstance(record, _NUMBERS)]
        self._numbers.add(rows)
        state = self._run.state
        if self._numbers.has_counter(self._timeline):
            state["counted"] = self._timeline
        if rows:
            state["ticks"] = max(state.get("ticks", 0), self._ticks(rows[-1]))
        if len(rows) == len(records):
            return
        kinds = set(map(type, records))
        if Definition in kinds:
            self._recording.send_definitions()
        if Params in kinds:
            self._recording.send_params()
        for record in records:
            if not isinstance(record, _NUMBERS):
                self._other(record)

    def flush(self) -> None:
        self._send_numbers()
        self._lay_out()
        self._store()

    def end(self, status: str) -> None:
        if self._run.state.get("status") != status:
            self._recording.send_status(status, self._run.error)
            self.flush()
            self._run.state["status"] = status

    def finalize(self) -> None:
        """Rewrites the ended file without the points that were rewound, and with an index."""
        run = self._run
        if self._opening_timeline() != self._timeline:
            self._once.warn(
                "timeline",
                f"{run.key} has no timeline {self._timeline!r}, and opens on step: "
                "use step, epoch, wall_time or the name of a counter.",
            )
        if run.state.get("rewound"):
            self._restate()
        try:
            if not run.state["indexed"]:
                self._add_index()
            run.files = {self.file.path: self.file.path.stat().st_size}
        except (OSError, RuntimeError) as error:
            self._once.warn("index", f"{self.file.path} is complete but has no index: {error}")

    def _ticks(self, row: Scalars | ScalarTable) -> int:
        """How far along the opening timeline `row` is; 0 if that is the wall clock."""
        found = columns.clocks_of(row)
        timeline = self._opening_timeline()
        return int(found[timeline][-1]) if timeline in found.keys() - {columns.WALL_TIME} else 0

    def _other(self, record: Record | Alert | Retract) -> None:
        run, state = self._run, self._run.state
        if isinstance(record, Media):
            self._has_media = True
            try:
                self._recording.send_media(record)
            except Exception as error:  # it would fail again, and hold up all that follows
                problem = f"{run.key} cannot show {record.name!r}: {error}"
                self._once.warn(record.name, problem, loss=True)
        elif isinstance(record, Alert):
            self._recording.send_alert(record)
        elif isinstance(record, Resumed):
            self._recording.send_opening()
            if state.pop("status", None):
                self._recording.send_status("running")
        elif isinstance(record, Retract):
            state["rewound"] = True

    def _send_numbers(self) -> None:
        numbers, self._numbers = self._numbers, columns.Numbers()
        if numbers.points:
            self.series = self._recording.send_numbers(numbers)

    def _store(self) -> None:
        self._send_numbers()
        if recording := self._recording.read():
            self._unwritten.append(recording)
        while self._unwritten:
            self.file.append(self._unwritten[0])
            del self._unwritten[0]
        self._has_media = False

    def _lay_out(self) -> None:
        # Only when it changes, as it replaces what someone has arranged in the viewer.
        wanted = (self._recording.shown(), self._opening_timeline())
        if wanted != self._laid_out:
            self._laid_out = wanted
            if (blueprint := self._blueprint()) is not None:
                self._recording.send_blueprint(blueprint)

    def _opening_timeline(self) -> str:
        known = (columns.STEP, "epoch", columns.WALL_TIME, self._run.state.get("counted"))
        return self._timeline if self._timeline in known else columns.STEP

    def _blueprint(self, fps: float | None = None) -> Any:
        """None where the file is to have no layout."""
        run, shown = self._run, self._recording.shown()
        if run.rank:
            return None
        try:
            swept = run.sweep is not None
            return layout.blueprint(shown, self._opening_timeline(), self._ranks, swept, fps)
        except Exception as error:  # this part of the SDK changes often, and the points come first
            self._once.warn("layout", f"{run.key} leaves the layout to the viewer: {error}")
            return None

    def _restate(self) -> None:
        """Rerun cannot delete rows, so the journal gives those that are left."""
        state, status = self._run.state, self._run.state["status"]
        self._laid_out = None
        try:
            with self.file.replacing() as draft:
                draft.append(self.file.blank)
                self._recording.send_opening()
                for records in self._run.records():
                    self.write(records)
                    self._run.progress()
                self._recording.send_status(status, self._run.error)
                self.flush()
            del state["rewound"]
        finally:
            state["status"] = status
            self._numbers, self._unwritten = columns.Numbers(), []

    def _add_index(self) -> None:
        run, file = self._run, self.file
        fps = run.state.get("ticks", 0) // _SECONDS_TO_PLAY
        stream = new_stream(self._application, run)
        with file.replacing() as draft, rrd.saving(stream, draft.append):
            for piece in rrd.pieces(file.path, 0, file.size):
                stream.log_file_from_contents("piece.rrd", piece)
                stream.flush()
                run.progress()
            if fps > _USUAL_FPS and (blueprint := self._blueprint(fps)) is not None:
                layout.send(stream, blueprint)
        run.state["indexed"] = True

    def release(self) -> None:
        live, self._live = self._live, None
        if live is not None:
            live.close()
        if hasattr(self, "file"):
            self.file.release()
