"""Importing one old run: its new records go to drafts, which are then added to its journals."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._hydra.interpolations import interpolations_in
from burn_telemetry._import.finding import OldRun
from burn_telemetry._import.logs import Log, LogFile
from burn_telemetry._import.receipt import Receipt, Taken
from burn_telemetry._import.sink import Draft, Sink
from burn_telemetry._journal.events import event_fields, event_frame, start_frame
from burn_telemetry._journal.files import AppendFile, write_json
from burn_telemetry._journal.layout import RunFolder, create_numbered
from burn_telemetry._journal.notes import add_note
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.identity import RunIdentity, fingerprint
from burn_telemetry._model.records import End, Label, Params, Problem, StartedOver
from burn_telemetry._run.attempts import store_identity

_PIECE = 1 << 20
_PROBLEMS_OF_A_FILE = 5


class _Part(NamedTuple):
    """A file, with its key in the receipt and what is stored of it."""

    log: Log
    file: LogFile
    key: str
    taken: Taken
    starts_over: bool = False


class RunImport:
    """`advance` is told how many more bytes of the source have been read."""

    def __init__(
        self,
        run: OldRun,
        folder: Path,
        receipt: Receipt,
        redactor: Redactor,
        advance: Callable[[int], None],
    ) -> None:
        self._run, self._folder, self._receipt = run, RunFolder(folder), receipt
        self._redactor, self._advance = redactor, advance
        self.sink = Sink(self._folder, redactor, receipt.owners)
        self._drafts = self._folder.journal / "importing"
        #: By attempt: its drafts that hold something new, and its first and last time.
        self._new: dict[int, list[Path]] = {}
        self._times: dict[int, tuple[float, float]] = {}
        self._problems = list(run.job.problems) if run.job else []

    def is_up_to_date(self) -> bool:
        known = self._receipt.files
        return any(self._receipt.sizes) and all(
            known.get(_key(log, file), Taken(0))[3:] == _stamp(file.path)
            for log in self._run.logs
            for file in log.files
        )

    def store(self, name_for: Callable[[str | None], str]) -> bool:
        """Returns whether anything was new. `name_for` is given the name that the logger had."""
        receipt, run = self._receipt, self._run
        if len(self._folder.segments(0)) > len(receipt.sizes):
            raise TelemetryError("the run was continued after its import, so nothing is added")
        self._drafts.mkdir(parents=True, exist_ok=True)
        receipt.marks = list(dict.fromkeys([*run.marks, *receipt.marks]))
        if run.logs and run.job_mark in receipt.marks:
            receipt.marks.remove(run.job_mark)
        receipt.store(self._folder.path)
        try:
            for log in reversed(run.logs):
                self.sink.configure(log.settings(self._problems))
            parts = [part for log in run.logs for part in self._parts(log)]
            taken = {part.key: self._read(part, number) for number, part in enumerate(parts)}
            attempts = max((each.attempt + 1 for each in taken.values()), default=1)
            receipt.sizes += [0] * (attempts - len(receipt.sizes))
            is_new = bool(self._new) or not all(receipt.sizes)
            if is_new:
                receipt.store(self._folder.path)  # the journals that follow are this import's
                self._add_to_journals(self._identity(name_for(self.sink.about.name)))
            receipt.files |= taken
            self._note_problems()
            receipt.store(self._folder.path)
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)
        return is_new

    def _parts(self, log: Log) -> list[_Part]:
        """Gives each file its attempt, and puts them in the order in which to read them."""
        parts, fresh = [], []
        for file in log.files:
            taken = self._receipt.files.get(key := _key(log, file))
            if taken and (taken[3:] == _stamp(file.path) or _has_only_grown(log, file, taken)):
                parts.append(_Part(log, file, key, taken))
            else:
                fresh.append((file, key, taken is not None))
        attempt = max((part.taken.attempt for part in parts), default=0)
        strands = {part.file.strand for part in parts if part.taken.attempt == attempt}
        for file, key, was_replaced in fresh:
            if was_replaced:
                attempt, strands = max(attempt + 1, len(self._receipt.sizes)), set()
            elif file.strand in strands:
                attempt, strands = attempt + 1, set()
            strands.add(file.strand)
            starts_over = was_replaced and len(log.files) == len(self._run.logs) == 1
            parts.append(_Part(log, file, key, Taken(attempt), starts_over))
        return sorted(parts, key=lambda part: (part.taken.attempt, part.file.turn))

    def _read(self, part: _Part, number: int) -> Taken:
        """Reads the file from its start, as later records may depend on those that are stored."""
        log, file, sink, attempt = part.log, part.file, self.sink, part.taken.attempt
        stamp, label = _stamp(file.path), log.source.label(file.path)
        found: list[str] = []
        count = crc = 0

        def report(text: str) -> None:
            if len(found) <= _PROBLEMS_OF_A_FILE and text not in found:
                found.append(text if len(found) < _PROBLEMS_OF_A_FILE else "has more damage")

        def counted(records: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal count, crc
            stored, unreported = part.taken.records, 0
            for record in records:
                if count == stored:
                    sink.is_muted = False
                count, crc, unreported = count + 1, crc32(record, crc), unreported + len(record)
                if unreported > _PIECE:
                    self._advance(unreported)
                    unreported = 0
                yield record

        try:
            opened = log.source.open(file.path)
        except ValueError as error:
            self._problems.append(f"{label} is left out: {error}")
            return part.taken
        path = self._drafts / f"{number}.journal"
        with opened, contextlib.closing(Draft(path, self._folder)) as draft:
            sink.begin(draft, log.form, attempt)
            sink.is_muted = False
            if part.starts_over:
                sink.write(StartedOver(time.time()))
            sink.is_muted = True
            try:
                log.read(file, counted(log.records(opened, report)), sink, report)
            except ValueError as error:  # it has been replaced since it was found
                report(f"is left out: {error}")
            draft.finish()
        self._problems += [f"{label} {text}" for text in found]
        if count > part.taken.records:
            self._new.setdefault(attempt, []).append(path)
        first, last = self._times.get(attempt, (math.inf, -math.inf))
        self._times[attempt] = min(first, sink.first_time), max(last, sink.last_time)
        return Taken(attempt, count, crc, *stamp)

    def _identity(self, name: str) -> RunIdentity:
        run, about, hide = self._run, self.sink.about, self._redactor
        job, forms = run.job, [log.form for log in run.logs]
        config = hide.config(job.config if job and job.config else about.config)
        environment: dict[str, Any] = {"host": hide.text(about.host), "imported_from": forms}
        if about.commit:
            environment["git"] = {"commit": about.commit}
        started = min((first for first, _ in self._times.values()), default=math.inf)
        if started == math.inf:
            started = os.stat(run.logs[0].files[0].path if run.logs else run.folder).st_mtime
        sweep = job.sweep if job else None
        identity = RunIdentity(
            id=run.marks[0],
            name=name,
            dir=self._folder.path,
            started=started,
            project=about.project,
            tags=tuple(about.tags),
            config=config,
            overrides=tuple(job.overrides if job else ()),
            environment=environment,
            sweep=sweep,
            choices=job.choices if job else {},
            logging={"derived": interpolations_in(config, hide).derived},
            parent=run.parent,
            child=run.child,
            fingerprint=run.marks[0],
        )
        return hide.identity(identity)

    def _add_to_journals(self, identity: RunIdentity) -> None:
        """A journal only grows, past its earlier end record, so that caches and cursors hold."""
        receipt, about = self._receipt, self.sink.about
        if store_identity(self._folder, identity) and about.note:
            add_note(self._folder, Label(identity.started, note=self._redactor.text(about.note)))
        for cursor in Cursor.stored(self._folder):  # or `sync` would take it for complete
            cursor.progress.closed = None
            cursor.save()
        params = flatten(self._redactor.config(about.config))
        final, ended = len(receipt.sizes) - 1, identity.started
        for attempt, size in enumerate(receipt.sizes):
            first, last = self._times.get(attempt, (math.inf, -math.inf))
            started, ended = ended if first == math.inf else first, max(ended, last)
            if size and attempt not in self._new and attempt != final:
                continue
            path = self._folder.segment(0, attempt).path
            with contextlib.closing(AppendFile(path, size)) as journal:
                if not size:
                    journal.append(start_frame(identity, attempt, time=started, destinations={}))
                if params and fingerprint(params) != receipt.params:
                    if size or params != flatten(identity.config):
                        journal.append(event_frame(Params(started, params)))
                    receipt.params = fingerprint(params)
                for draft in self._new.get(attempt, ()):
                    with draft.open("rb") as frames:
                        for piece in iter(partial(frames.read, _PIECE), b""):
                            journal.append(piece)
                ending = about.endings.get(-1 if attempt == final else attempt, ("unknown", None))
                journal.append(event_frame(End(float(ended), *ending)))
                receipt.sizes[attempt] = journal.size

    def _note_problems(self) -> None:
        """They are notes, so that one can be taken back when a file's torn end has been written."""
        noted, notes = self._receipt.problems, self._folder.notes
        texts = list(map(self._redactor.text, self._problems))
        for text in [text for text in noted if text not in texts]:
            write_json(notes / f"{int(noted.pop(text))}.json", event_fields(Label(time.time())))
        for text in texts:
            if text not in noted:
                noted[text] = create_numbered(
                    notes, "json", event_fields(Problem(time.time(), text))
                )


def _key(log: Log, file: LogFile) -> str:
    return fingerprint(log.form, file.key)


def _stamp(path: Path) -> tuple[int, int]:
    try:
        facts = path.stat()
    except OSError:
        return 0, 0
    return facts.st_size, facts.st_mtime_ns


def _has_only_grown(log: Log, file: LogFile, taken: Taken) -> bool:
    crc = 0
    try:
        with log.source.open(file.path) as opened:
            for record in islice(log.records(opened, lambda _: None), taken.records):
                crc = crc32(record, crc)
    except ValueError:
        return True  # what is stored stays, and reading it says what is wrong
    return crc == taken.crc
