"""One process's share of a run, uploaded round after round.

Each rank sends its own journal and media. What the ranks in one folder share, such as the
artifacts, is sent by one of them: the folder's keeper. When it has left, the next rank to look
takes a turn.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from burn_telemetry._journal.files import create_json, json_object, read_json, write_json
from burn_telemetry._journal.layout import ATTACHED, RunFolder, names_in
from burn_telemetry._journal.ledger_files import read_ledger
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT, is_alive, this_process
from burn_telemetry._remote import heads, scanning
from burn_telemetry._remote.heads import CLAIMS, DATA, GUEST, HEADS, Entry, Files, Head, Version
from burn_telemetry._remote.packing import Line, Packer
from burn_telemetry._remote.place import (
    Known,
    Place,
    media_mark,
    own_folder,
    restoring_claim,
    version_mark,
)
from burn_telemetry._remote.snapshots import Snapshots
from burn_telemetry._remote.urls import Refused, Unreachable

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

#: A head is written at least this often, as it is the run's sign of life.
PULSE = HEARTBEAT_TIMEOUT / 3
_ROUNDS_PER_JOIN = 32
_LONGEST_FETCH = 1800.0


class Share(NamedTuple):
    """Whose files are uploaded. `generation` counts the helper processes that have died at it."""

    place: Place
    folder: Path
    rank: int
    attempt: int
    media_id: str
    interval: float = PULSE
    generation: int = 0


def attached_version(attempt: int, generation: int = 0) -> Version:
    """A later attached job's files win over an earlier one's."""
    return Version(heads.ATTACHED_CLAIM, ((attempt - ATTACHED) << 40) + generation, 0)


class Replaced(Exception):
    """A later start has claimed the run."""


@dataclass
class _Snapshot:
    """Artifacts that are in the store, and wait to be named by the head."""

    known: Known
    objects: set[str]


class Upload:
    """`round` and `upload_artifacts` may each be called by one thread."""

    def __init__(self, store: Store, share: Share) -> None:
        self.folder = share.folder
        self.line = line = Line(store, share.place.run)
        self._share = share
        is_attached = share.attempt >= ATTACHED
        self._claim = GUEST if is_attached else share.place.claim
        self._version = Version(self._claim, share.generation, share.rank)
        if is_attached:
            self._version = attached_version(share.attempt, share.generation)
        self._writer = f"{'g' if self._claim == GUEST else self._claim}r{share.rank}"
        self._writer += f"-{os.urandom(4).hex()}"
        self._packer = Packer(line, f"{self._writer}-", self.pulse)
        self._artifact_packer = Packer(line, f"{self._writer}-a", self._let_journal_pass)
        self._scanner = scanning.Scanner(self._packer, self._is_own)
        self.snapshots: Snapshots | None = None
        self._snapshot: _Snapshot | None = None
        self._lock = threading.Lock()
        #: Held while the journal goes up, which comes before any artifact.
        self._in_round = threading.Lock()
        #: All files that it knows of, the names of those it took over, and of those it stored.
        self._files: Files = {}
        self._inherited: set[str] = set()
        self._stored: set[str] = set()
        self._artifacts = Known()
        self._keeper_file: str | None = None
        self._status: str | None = None
        self._is_changed, self._is_leaving = True, False
        self._rounds = 0
        self._head_number = 0
        self._pulsed_at = time.monotonic()
        self._index: str | None = None
        self._indexed: Files = {}
        self._spent_on_heads = 0
        #: The objects that are its to delete once nothing needs them, and further keys to delete.
        self._objects: set[str] = set()
        self.obsolete: set[str] = set()
        self._awaited: set[int] = set()
        self._awaited_until = time.monotonic() + _LONGEST_FETCH
        self._node = ""
        if share.rank and restoring_claim(share.folder, self._claim).exists():
            self._node = fingerprint(read_json(restoring_claim(share.folder, self._claim)))[:8]
        for mark in ("partial", "apart") if self._node else ("partial",):
            name = f"journal/artifacts/r{share.rank}-a{share.attempt}.{mark}"
            self._apply({name: Entry(self._version, text="")})
        if is_attached:
            self._start_artifacts(Known())

    def round(self, status: str | None = None, *, last: bool = False, join: bool = False) -> None:
        """Sends what is new, and then the head. `status` is how the journal ended, if it has."""
        if not RunFolder(self.folder).identity.exists():
            raise FileNotFoundError(f"the run's folder {self.folder} is gone")
        self._take_turn()
        with self._in_round:
            with self._lock:  # before the journal, which then has every step up to a checkpoint
                snapshot, self._snapshot = self._snapshot, None
            join |= self._rounds >= _ROUNDS_PER_JOIN
            sent = self._packer.sent_bytes
            try:
                self._apply(
                    self._scanner.changes(
                        self.folder, self._files, self._version, last=last, join=join
                    )
                )
            except OSError:
                self._hand_over(snapshot, is_newer=False)
                raise
            self._rounds = 0 if join else self._rounds + (self._packer.sent_bytes > sent)
            if snapshot is not None:
                self._adopt(snapshot)
            self._objects |= self._packer.take_sent()
            self._is_changed |= status != self._status
            self._status = status
            if not (self._is_changed or time.monotonic() > self._pulsed_at + PULSE / 2):
                return
            self._write_head()
        self._tidy()

    def upload_artifacts(self, *, settled: bool) -> bool:
        """Whether all are in the store. The next round then lists them."""
        snapshots = self.snapshots
        if snapshots is None:
            return True
        before = snapshots.known
        is_whole = snapshots.upload(self.folder, settled=settled)
        if snapshots.known is not before:
            self._hand_over(_Snapshot(snapshots.known, self._artifact_packer.take_sent()))
        return is_whole

    @property
    def has_new_artifacts(self) -> bool:
        return self._snapshot is not None

    def pulse(self) -> None:
        """Shows that the run is alive, between rounds or within a long one."""
        if self._head_number and time.monotonic() > self._pulsed_at + PULSE:
            for name in [name for name in self._stored if name.endswith((".alive", ".job"))]:
                with contextlib.suppress(OSError):  # the next round finds out
                    if text := scanning.heartbeat_text((self.folder / name).read_bytes()):
                        self._apply({name: Entry(self._version, text=text)})
            self._write_head()

    def keep_start_for(self, ranks: set[int]) -> None:
        """Deletes nothing of earlier starts while these ranks may still have to fetch it."""
        self._awaited = ranks
        self._objects.add(heads.start_object(self._claim))

    def keeper_is_leaving(self) -> bool:
        """If so, it may have taken its last look before this rank stored something."""
        if self._keeper_file is not None or self._claim == GUEST:
            return False
        self._take_turn()
        return self._keeper_file is None and bool(self._keeper()[1].get("leaving"))

    def begin_leaving(self) -> None:
        self._is_leaving = True
        self._tell_other_ranks(self._as_keeper())

    def leave(self) -> None:
        self._tell_other_ranks({"left": True})

    def _as_keeper(self) -> dict[str, object]:
        return this_process() | {"leaving": self._is_leaving}

    def _tell_other_ranks(self, state: dict[str, object]) -> None:
        if self._keeper_file is not None:
            with contextlib.suppress(OSError):  # they see when this process has gone
                write_json(own_folder(self.folder) / self._keeper_file, state)

    def _keeper(self) -> tuple[int, dict[str, object]]:
        """How many turns have been taken, and the process of the last one."""
        names = set(names_in(own_folder(self.folder)))
        turns = next(n for n in itertools.count() if f"c{self._claim}.{n}.keeper" not in names)
        return turns, read_json(
            own_folder(self.folder) / f"c{self._claim}.{turns - 1}.keeper"
        ) or {}

    def _take_turn(self) -> None:
        if self._keeper_file is not None or self._claim == GUEST:
            return
        version_mark(self.folder, self._version).touch()
        turn, keeper = self._keeper()
        name = f"c{self._claim}.{turn}.keeper"
        if is_alive(keeper) or not create_json(own_folder(self.folder) / name, self._as_keeper()):
            return
        self._keeper_file = name
        self.take_over(Known.read(self.folder), turn + self._share.generation)
        version_mark(self.folder, self._version).touch()

    def take_over(self, known: Known, turn: int) -> None:
        """Goes on from what the store has of this folder."""
        self._version = self._version._replace(turn=turn)
        self._inherited = set(known.files)
        self._files = known.files | self._files
        self._objects |= heads.objects_of(
            {name: entry for name, entry in known.files.items() if self._may_remove(entry)}
        )
        self._is_changed = True
        self._start_artifacts(known)

    def _start_artifacts(self, known: Known) -> None:
        snapshots = Snapshots(self._artifact_packer, self._version, known, self._is_own_artifact)
        self._artifacts, self.snapshots = snapshots.known, snapshots

    def _may_remove(self, entry: Entry) -> bool:
        """Another node does not know what rank 0 still needs of the files that it stored."""
        return not self._share.rank or bool(entry.version.rank)

    def _is_own(self, name: str) -> bool:
        share, writer, media = self._share, scanning.writer_of(name), scanning.media_id(name)
        if media == share.media_id or writer == (share.rank, share.attempt):
            return True
        if writer is not None and writer[1] is None:
            return writer[0] == share.rank and self._claim != GUEST
        if self._keeper_file is None:
            return False
        if media is not None:
            return not media_mark(self.folder, self._claim, media).exists()
        return writer is None or not share.attempt <= (writer[1] or 0) < ATTACHED

    def _is_own_artifact(self, name: str) -> bool:
        share = self._share
        if share.attempt < ATTACHED:
            return True
        if not name.startswith("artifacts/"):
            return scanning.writer_of(name) == (share.rank, share.attempt)
        files = RunFolder(self.folder).ledger.glob(f"r0-a{share.attempt}.*.jsonl")
        records = [json_object(line) or {} for f in files for line in f.read_bytes().splitlines()]
        names = {record.get(key) for record in records for key in ("name", "kept_as")}
        return any(f"{name}/".startswith(f"artifacts/{each}/") for each in names if each)

    def _let_journal_pass(self) -> None:
        with self._in_round:
            pass

    def _hand_over(self, snapshot: _Snapshot | None, *, is_newer: bool = True) -> None:
        with self._lock:
            waiting = self._snapshot
            if snapshot is not None and waiting is not None:
                known = snapshot.known if is_newer else waiting.known
                snapshot = _Snapshot(known, snapshot.objects | waiting.objects)
            self._snapshot = snapshot or waiting

    def _adopt(self, snapshot: _Snapshot) -> None:
        before, now = self._artifacts.files, snapshot.known.files
        removed = [name for name in before.keys() - now.keys() if self._is_removed(name)]
        self._apply(dict.fromkeys(removed))
        new = {name: entry for name, entry in now.items() if before.get(name) != entry}
        self._apply(dict(self._with_authors(new) if self._node else new))
        self._artifacts = snapshot.known
        self._objects |= snapshot.objects

    def _with_authors(self, files: Files) -> Iterator[tuple[str, Entry]]:
        """Where another node has a file's name too, the rank that stored it gives it its own."""
        ledger = read_ledger(RunFolder(self.folder), [])
        for name, entry in files.items():
            item = ledger.holder(name.removeprefix("artifacts/"))
            rank = item.author.rank if item and item.author.rank else self._share.rank
            yield name, entry._replace(version=entry.version._replace(rank=rank))

    def _is_removed(self, name: str) -> bool:
        """For an artifact's file that the folder lacks."""
        return name.startswith("artifacts/") and self._may_remove(self._files[name])

    def _apply(self, changes: dict[str, Entry | None]) -> None:
        for name, entry in changes.items():
            if entry is None and (name not in self._files or scanning.is_lasting(name)):
                continue
            self._is_changed = True
            if entry is None and name not in self._inherited:
                del self._files[name]
                self._stored.discard(name)
            else:
                self._files[name] = entry or Entry(self._version, gone=True)
                self._stored.add(name)

    def _write_head(self) -> None:
        lists_all = self._claim != GUEST and not self._share.rank
        files = dict(self._files) if lists_all else {n: self._files[n] for n in self._stored}
        index = heads.index_bytes(files) if self._spent_on_heads > 4096 else b""
        # An index pays once the heads have repeated more than it would cost.
        if index and self._spent_on_heads > 4 * len(index):
            self._index = f"{self._writer}-i{os.urandom(3).hex()}"
            self.line.put(self._index, index)
            self._objects.add(self._index)
            self._indexed, self._spent_on_heads = files, 0

        def write() -> None:
            process = this_process() if self._status is None else {}
            head = Head(
                self._claim, self._share.rank, process, self._status, files, self._index, self._node
            )
            data, number = heads.head_bytes(head, self._indexed), self._head_number or 1
            key = heads.in_run(self.line.run, HEADS, f"{self._writer}.{number}")
            self._head_number = number + 1
            self.obsolete.add(key)
            self.line.store.write(key, data)
            self._head_number = number
            self.obsolete.remove(key)
            self._spent_on_heads += max(0, len(data) - 1024)

        self.line.patiently(write)
        self._is_changed, self._pulsed_at = False, time.monotonic()
        if self._keeper_file is not None:
            with contextlib.suppress(OSError):  # a later keeper then sends some files again
                Known(self._files, self._artifacts.stamps).write(self.folder)
            self._tell_other_ranks(self._as_keeper())

    def _tidy(self) -> None:
        """Deletes what the head that was just written does not need.

        A later start reads the heads after its claim, so while there is none, that is safe.
        """
        line, store = self.line, self.line.store
        later = heads.in_run(line.run, CLAIMS, f"{self._claim + 1}.json")
        if self._claim != GUEST and line.patiently(lambda: store.read(later)) is not None:
            raise Replaced
        unused = self._objects - heads.objects_of(self._files) - {self._index}
        if self._awaited and unused and time.monotonic() < self._awaited_until:
            listed = line.patiently(lambda: store.list(heads.in_run(line.run, HEADS)))
            begun = {key.rpartition("/")[2].partition("-")[0] for key in listed}
            self._awaited = {rank for rank in self._awaited if f"{self._claim}r{rank}" not in begun}
            if self._awaited:
                unused = {name for name in unused if name.startswith(self._writer)}
        keys = {heads.in_run(line.run, DATA, name) for name in unused} | self.obsolete

        def remove(key: str) -> None:
            with contextlib.suppress(Refused, Unreachable):  # it only takes room
                store.remove(key)
                line.progress += 1

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(remove, keys))
        self._objects -= unused
        self.obsolete.clear()
