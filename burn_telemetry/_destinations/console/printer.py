"""What the console says, and when."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.console.latest import LatestValues
from burn_telemetry._destinations.console.output import Output
from burn_telemetry._destinations.console.screen import PinnedDisplay
from burn_telemetry._destinations.console.words import clipped, duration, short
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.notices import last_words, printable
from burn_telemetry._model.records import Entry, Level
from burn_telemetry._model.values import Number
from burn_telemetry._process.provenance import in_worker
from burn_telemetry._process.system import can_move_cursor
from burn_telemetry.records import (
    Alert,
    Alias,
    Artifact,
    EpochEnd,
    Media,
    Params,
    Plan,
    Record,
    Resumed,
    Rollback,
    Scalars,
)

if TYPE_CHECKING:
    from burn_telemetry._destinations.console.panel import Panel

# How many lines one topic gets in `every` seconds. Past that, only its latest is kept for later.
_SUMMARIES, _NOTES = 100, 5
_MOST_TOPICS = 40
_TICK = 0.5
_epoch_and_level = itemgetter(1, 3)


class Printer:
    def __init__(
        self, run: RunInfo, stream: Any, *, every: float, live: bool, config: bool
    ) -> None:
        self.run = run
        self._every = every
        self._config = config
        self._output = Output(stream)
        self._label = _label(run)
        self._panel: Panel | None = None
        self._screen: PinnedDisplay | None = None
        if live and not self._label and self._output.is_terminal() and can_move_cursor():
            from burn_telemetry._destinations.console import panel

            self._panel = panel.Panel(self._output)
        self._latest = LatestValues(run.definitions, averages=self._panel is not None)
        # Records from before now are a backlog, as on `sync` or a resume, and get no lines.
        self._opened = time.time()
        self._in_backlog = True
        self._started = run.started
        self._lines: list[str] = []
        self._summary: dict[str, Number | str] = {}
        self._summary_at: Scalars | Media | None = None
        self._summary_due = 0.0
        self._said: Counter[str] = Counter()
        self._held: dict[str, str] = {}
        self._next_line = self._next_window = 0.0
        self._in_use_since: float | None = None
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._ticker = threading.Thread(target=self._tick, name=f"bt-{run.key}-tick", daemon=True)

    @property
    def is_live(self) -> bool:
        return self._screen is not None

    def open(self) -> None:
        run = self.run
        if self._panel is not None and (screen := PinnedDisplay(self._output)).acquire():
            self._screen = screen
        self._lines.append(f"run {run.name} | {run.dir}")
        if self._config and not run.rank:
            self._lines += _settings(flatten(run.config, "."))
        self.show()
        self._ticker.start()

    def take(self, records: Sequence[Record]) -> None:
        with self._lock:
            for kind, group in groupby(records, type):
                if kind is Scalars:
                    for _, rows in groupby(group, _epoch_and_level):
                        self._take_rows(cast("list[Scalars]", list(rows)))
                else:
                    for record in group:
                        self._take_other(record)

    def show(self, *, last: bool = False) -> None:
        with self._lock:
            latest, screen, now = self._latest, self._screen, time.monotonic()
            if last or now >= self._summary_due:
                self._end_summary()
            if last or now >= self._next_window:
                self._lines += self._held.values()
                self._held, self._said, self._next_window = {}, Counter(), now + self._every
            live = not last and screen is not None and screen.is_free()
            quiet = self._is_at_a_prompt() or self._in_backlog or now < self._next_line
            if latest.unshown and (last or not quiet):
                # The display has the numbers, so then only media need a line.
                due = {n: v for n, v in latest.unshown.items() if not live or isinstance(v, str)}
                if due:
                    self._end_summary()
                    self._lines.append(self._progress_line(due, speeds=not live))
                    latest.unshown = {n: v for n, v in latest.unshown.items() if n not in due}
                    self._next_line = now + self._every
            self._write()
            if screen is not None and self._panel is not None:
                live = live and bool(latest.latest)
                screen.show(self._panel.lines(latest, time.time() - self._started) if live else ())

    def close(self, status: str) -> None:
        self._closing.set()
        if self._ticker.is_alive():
            self._ticker.join()
        try:
            self.show(last=True)
            if status != "running":
                run = self.run
                took = duration((run.ended or time.time()) - self._started)
                cause = [clipped(last_words(run.error), 300)] if run.error else []
                self._lines.append(" | ".join([f"run {run.name} {status}", took, *cause]))
                self._write()
        finally:
            if self._screen is not None:
                self._screen.release()

    def _tick(self) -> None:
        """Shows what was held back, and moves the clock, while the program logs nothing."""
        while not self._closing.wait(_TICK):
            with contextlib.suppress(Exception):  # the worker meets it too, and reports it
                self.show()

    def _is_at_a_prompt(self) -> bool:
        """Whether someone is typing, as in pdb, and nothing was logged since they began."""
        if self._screen is None or not self._output.is_in_use():
            self._in_use_since = None
            return False
        self._in_use_since = self._in_use_since or time.time()
        return self._latest.time < self._in_use_since

    def _take_rows(self, rows: list[Scalars]) -> None:
        self._latest.take_rows(rows)
        if rows[0].level is Level.BATCH:
            self._is_news(rows[-1])
            self._end_summary()
        else:
            for row in rows:
                self._add_to_summary(row, zip(row.names, row.values, strict=True))

    def _take_other(self, record: Entry) -> None:
        latest = self._latest
        if isinstance(record, Media):
            self._take_media(record)
        elif isinstance(record, EpochEnd):
            self._end_summary()
        elif isinstance(record, Plan):
            latest.pace.expect(record)
        elif isinstance(record, Resumed):
            latest.pace.restart()
            self._started = record.time
            self._say("resumed", f"run {self.run.name} resumed | attempt {record.attempt}")
        elif isinstance(record, Rollback):
            latest.pace.restart()
        elif not self._is_news(record):
            return
        elif isinstance(record, Alert):
            self._say(f"alert {record.kind}", _alert_line(record))
        elif isinstance(record, Artifact):
            self._say("artifact", f"step {record.step} | artifact {record.name}")
        elif isinstance(record, Alias):
            self._say("alias", f"artifact {record.name} is {record.existing}")
        elif isinstance(record, Params) and self._config:
            self._end_summary()
            self._lines += _settings(record.values)

    def _take_media(self, media: Media) -> None:
        latest = self._latest
        latest.pace.note(media)
        latest.time = media.time
        if not self._is_news(media):
            return
        if isinstance(media.value, str):
            parts = [*_place(media), *latest.pairs({media.name: media.value})]
            self._say(f"text {media.name}", " | ".join(parts))
        elif media.level is Level.BATCH:
            latest.unshown[media.name] = short(media.value)
        else:
            self._add_to_summary(media, [(media.name, short(media.value))])

    def _is_news(self, record: Any) -> bool:
        self._in_backlog = self._in_backlog and record.time < self._opened
        return not self._in_backlog

    def _add_to_summary(
        self, record: Scalars | Media, values: Iterable[tuple[str, Number | str]]
    ) -> None:
        """Epoch and fit values of one step share a line, which waits a moment for more of them."""
        if not self._is_news(record):
            self._latest.unshown.update(values)
            return
        new, at = dict(values), self._summary_at
        for name in new:  # a value from the backlog is no longer the latest
            self._latest.unshown.pop(name, None)
        if at is not None and (at[:2] != record[:2] or new.keys() & self._summary.keys()):
            self._end_summary()
        self._summary.update(new)
        self._summary_at, self._summary_due = record, time.monotonic() + _TICK

    def _end_summary(self) -> None:
        at, values = self._summary_at, self._summary
        if at is not None:
            self._summary_at, self._summary = None, {}
            parts = [*_place(at), *self._latest.pairs(values), duration(at.time - self._started)]
            self._say(f"summary {next(iter(values))}", " | ".join(parts), _SUMMARIES)

    def _say(self, topic: str, line: str, most: int = _NOTES) -> None:
        self._end_summary()
        if topic not in self._said and len(self._said) >= _MOST_TOPICS:
            topic = ""
        self._said[topic] += 1
        if self._said[topic] <= most or not self._every:
            self._lines.append(line)
        else:
            self._held[topic] = line

    def _progress_line(self, values: Mapping[str, Number | str], *, speeds: bool) -> str:
        latest = self._latest
        parts = [f"epoch {latest.pace.epoch}", f"step {latest.pace.step}", *latest.pairs(values)]
        if speeds:
            parts += [*latest.speeds(values), duration(latest.time - self._started)]
            parts += [] if self._closing.is_set() else latest.time_left()
        return " | ".join(parts)

    def _write(self) -> None:
        if self._lines:
            text = "".join(printable(self._label + line) + "\n" for line in self._lines)
            self._lines = []
            (self._screen or self._output).write_lines(text)


def _place(record: Scalars | Media) -> list[str]:
    return [f"epoch {record.epoch}", f"step {record.step}"]


def _alert_line(alert: Alert) -> str:
    place = [] if alert.step is None else [f"step {alert.step}"]
    return " | ".join([*place, f"{alert.level}: {clipped(alert.text, 500)}"])


def _settings(values: Mapping[str, Any]) -> list[str]:
    return [f"  {name}: {clipped(str(value), 200)}" for name, value in values.items()]


def _label(run: RunInfo) -> str:
    """What tells this run's lines from those of other processes on the same stream."""
    parts = [run.name] if in_worker() and run.sweep is not None else []
    if run.rank:
        parts.append(f"rank {run.rank}")
    return f"[{' '.join(parts)}] " if parts else ""
