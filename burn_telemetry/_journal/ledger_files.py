"""How the processes of a run tell each other, and its readers, about their artifacts.

Each process appends its records to a small file of its own in `journal/artifacts/`. The journals
have most of those records too, for the destinations, but a journal is too long to follow and is
read for one rank only.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from heapq import merge
from pathlib import Path
from typing import Any

from burn_telemetry._journal.claims import claim_turn
from burn_telemetry._journal.events import event_fields, parse_event
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import RunFolder, names_in
from burn_telemetry._journal.ledger import Author, Ledger
from burn_telemetry._journal.ledger_nodes import Stream, joined
from burn_telemetry._process.system import flush_to_disk

_FILE = re.compile(r"r(\d+)-a(\d+)\.\w+\.jsonl")
_MARK = re.compile(r"r(\d+)-a(\d+)\.(partial|apart)")


class LedgerFiles:
    """Keeps `ledger` up to date with the other processes' records, and adds those of `author`."""

    def __init__(self, ledger: Ledger, author: Author) -> None:
        self.ledger = ledger
        self.author = author
        self._token = os.urandom(6).hex()
        self._own = f"r{author.rank}-a{author.attempt}.{self._token}.jsonl"
        #: How much of each other file has been applied.
        self._offsets: dict[str, int] = {}
        self._latest = 0.0
        #: Lines that the disk has not taken, and what is written but may still be in its cache.
        self._unwritten = b""
        self._unsynced: set[Path] = set()
        self._is_new = True
        self._turns: set[str] = set()

    def catch_up(self, journals: Iterable[Stream] = ()) -> None:
        """Applies what is new. Raises `OSError`, and has then applied nothing.

        `journals` add the records that no such file has, as in a run of an earlier format.
        """
        folder, offsets = self.ledger.folder.now(), {}
        streams: list[Stream] = []
        names = sorted(names_in(folder.ledger))
        for name in names:
            match = _FILE.fullmatch(name)
            if match is None or name == self._own:
                continue
            author = Author(int(match[1]), int(match[2]))
            is_over = author.attempt < self.author.attempt and not self.author.is_attached
            if not (is_over and name in self._offsets):
                records, offsets[name] = _read(folder, name, self._offsets.get(name, 0))
                streams.append([(author, record) for record in records])
        known = {(type(record), record.time) for stream in streams for _, record in stream}
        apart = _marked(names, "apart")
        streams = joined(streams, apart) if apart else streams
        # A journal from a bucket may name artifacts whose files never got there.
        ahead = _marked(names, "partial")
        for journal in journals:
            unknown = (pair for pair in journal if (type(pair[1]), pair[1].time) not in known)
            streams.append([pair for pair in unknown if pair[0] not in ahead])
        self._offsets |= offsets
        self.apply(streams)

    def apply(self, streams: Iterable[Stream]) -> None:
        for author, record in merge(*streams, key=lambda pair: pair[1].time):
            self._latest = max(self._latest, record.time)
            self.ledger.apply(author, record)

    def add(self, *records: Any) -> list[Any]:
        """Applies and writes them, and returns them with their times. `sync` tells of a failure."""
        stamped = []
        for record in records:
            # Later than every record seen, so that times give the order whatever the nodes' clocks.
            self._latest = max(time.time(), self._latest + 1e-6)
            stamped.append(record._replace(time=self._latest))
            self.ledger.apply(self.author, stamped[-1])
        self._unwritten += "".join(f"{json.dumps(event_fields(r))}\n" for r in stamped).encode()
        with contextlib.suppress(OSError):
            self._write()
        return stamped

    def sync(self) -> None:
        """Returns once all records so far would outlive a power cut. Raises `OSError`."""
        self._write()
        for path in sorted(self._unsynced, reverse=True):
            flush_to_disk(self.ledger.folder.path / path)
            self._unsynced.remove(path)

    @contextlib.contextmanager
    def turn(self, name: str, patience: float) -> Iterator[bool]:
        """Keeps the run's other processes from changing the artifact `name` meanwhile.

        Gives False if another still has it after `patience` seconds.
        """
        if name in self._turns:
            yield True
            return
        claim, deadline, is_free = None, time.monotonic() + patience, True
        # A disk that takes no claim is full or failing, for the other processes too.
        with contextlib.suppress(OSError):
            while (claim := self._claim(name)) is None and time.monotonic() < deadline:
                time.sleep(0.005)
            is_free = claim is not None
        self._turns.add(name)
        try:
            yield is_free
        finally:
            self._turns.discard(name)
            if claim is not None:
                with contextlib.suppress(OSError):  # others see when this process has gone
                    (self.ledger.folder.ledger / claim).unlink()

    def _claim(self, name: str) -> str | None:
        """The name of the claim's file, or None while another process has one."""
        stem = self.ledger.folder.replaced_artifact(name)
        stem.parent.mkdir(exist_ok=True)
        path = claim_turn(lambda number: stem.with_suffix(f".{number}.claim"), self._token)
        return path.name if path else None

    def _write(self) -> None:
        if not self._unwritten:
            return
        folder = self.ledger.folder.now()
        own = folder.ledger.relative_to(folder.path) / self._own
        if self._is_new:
            folder.ledger.mkdir(exist_ok=True)
            self._unsynced.update(own.parents)
        self._unsynced.add(own)
        with (folder.path / own).open("ab", buffering=0) as file:
            self._is_new = False
            while self._unwritten:
                self._unwritten = self._unwritten[file.write(self._unwritten) :]


def read_ledger(
    folder: RunFolder, journals: Iterable[Stream], *, with_files: bool = True
) -> Ledger:
    """For a reader. While the files cannot be read, the journals alone count."""
    files, journals = LedgerFiles(Ledger(folder), Author(0, 0)), list(journals)
    with contextlib.suppress(OSError):
        if with_files:
            files.catch_up(journals)
            return files.ledger
    files.apply(journals)
    return files.ledger


def _marked(names: list[str], mark: str) -> set[Author]:
    matches = filter(None, map(_MARK.fullmatch, names))
    return {Author(int(match[1]), int(match[2])) for match in matches if match[3] == mark}


def _read(folder: RunFolder, name: str, offset: int) -> tuple[list[Any], int]:
    """The records of the whole lines from `offset` on, and where those end."""
    with (folder.ledger / name).open("rb") as file:
        file.seek(offset)
        data = file.read()
    end, records = data.rfind(b"\n") + 1, []
    for line in data[:end].splitlines():
        with contextlib.suppress(*MALFORMED):  # its copy in the journal then counts
            records.append(parse_event(json.loads(line), folder))
    return [record for record in records if record is not None], offset + end
