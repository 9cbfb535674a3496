"""What the helper process does for a run that starts, for a sweep, and then for the upload."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.files import create_json, read_json
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._process.channel import Channel
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT, is_alive, is_local, this_process
from burn_telemetry._remote import heads, meeting, scanning, starts, sweeps, tickets
from burn_telemetry._remote.assembling import Outdated
from burn_telemetry._remote.heads import SHARED, Files, in_run
from burn_telemetry._remote.place import Place, own_folder, read_place, restoring_claim, write_place
from burn_telemetry._remote.restoring import Restoration, last_attempt
from burn_telemetry._remote.rounds import Report, Rounds, Wish
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.uploading import Share, Upload
from burn_telemetry._remote.urls import Unreachable

_T = TypeVar("_T")
#: How long a start that has to know what the store holds waits for it.
OUTAGE_AT_START = 300.0
# The helper of a process that was killed is gone within this many seconds.
_DYING = 3.0
_WORTH_A_NOTICE = 50 << 20


class Found(NamedTuple):
    """What a start has to know of a run in the store."""

    exists: bool
    is_live: bool
    is_complete: bool
    #: The number of its latest start, and of its last attempt; -1 if there is none.
    claim: int
    attempt: int


class Service:
    """Each public method can be called through `Helper.call`."""

    def __init__(self, url: str, notice: Callable[[str], object]) -> None:
        self._store = Store(url)
        self._notice = notice
        self._host: meeting.Host | None = None
        self._stored: dict[str, starts.Stored] = {}
        self._restorations: dict[tuple[str, Path], Restoration] = {}
        self._leftovers: set[str] = set()
        self._other_ranks: set[int] | None = None
        self._rounds: Rounds | None = None

    def probe(self) -> str | None:
        """Raises `Refused` if nothing can be stored. Returns the reason if that cannot be told."""
        try:
            self._store.write(f"{SHARED}/probe", b"{}")
            self._store.list(f"{SHARED}/nothing")
        except Unreachable as error:
            return str(error)
        return None

    def read_json(self, key: str) -> dict[str, Any] | None:
        return self._insist(partial(self._store.read_json, key))

    def offer_json(self, key: str, data: Any) -> str | None:
        """Writes it, or returns why the store has not taken it."""
        try:
            self._store.write_json(key, data)
        except TelemetryError as error:
            return str(error)
        return None

    def finished_notes(self, sweep_id: str, jobs: list[int]) -> dict[int, dict[str, Any]]:
        def read(job: int) -> dict[str, Any] | None:
            return sweeps.finished_note(self._store, sweep_id, job)

        with ThreadPoolExecutor(8) as pool:
            notes = self._insist(lambda: list(pool.map(read, jobs)))
        return {job: note for job, note in zip(jobs, notes, strict=True) if note}

    def host(self, key: str) -> None:
        self._host = meeting.Host(self._store, key)

    def join(self, key: str, rank: int) -> dict[str, Any] | None:
        return meeting.join(self._store, key, rank, self._insist)

    def look(self, run: str, start: dict[str, Any] | None) -> Found:
        """Waits until it is known whether the run is alive, unless `start` is None.

        `start` is what a claim holds. A scheduler that restarts a job has stopped it elsewhere.
        """
        stored = self._read(run)
        first, started = stored.writers, time.monotonic()
        claimant = stored.claimant
        is_requeue = start is not None and start["job"] and claimant.get("job") == start["job"]
        if start is None or (is_requeue and claimant.get("restart") != start["restart"]):
            first = []
        elif first and not all(map(is_local, first)):
            self._notice(
                f"{in_run(self._store.url, run)} was being written from another machine. Waiting "
                f"up to {HEARTBEAT_TIMEOUT:.0f} s to see whether it has stopped."
            )
        writers = first
        while writers and all(writer in first for writer in writers):
            limit = _DYING if any(map(is_local, writers)) else HEARTBEAT_TIMEOUT + 1
            if time.monotonic() > started + limit:
                break
            time.sleep(limit / 30)
            stored = self._read(run)
            writers = stored.writers
        exists = "journal/run.json" in stored.files
        attempt = last_attempt(stored.files)
        return Found(exists, bool(writers), stored.is_complete, stored.claim, attempt)

    def restore(self, run: str, folder: Path) -> None:
        """Brings `folder` up to the run as `look` has found it."""
        self._restore(run, folder, lambda files: files)

    def claim(self, run: str, folder: Path | None, start: dict[str, Any]) -> int | None:
        """The number of this start; None if another was quicker. `folder` is the run's, if any."""
        number = self._stored[run].claim + 1
        claim = start | this_process() | {"token": os.urandom(8).hex()}
        if not self._insist(partial(self._store.create, starts.claim_key(run, number), claim)):
            return None
        if number:  # from here on, an earlier writer deletes nothing that its heads name
            self._read(run)
        if folder is not None:
            self.restore(run, folder)
        if number:
            find = partial(starts.leftovers, self._store, run, self._stored[run], number)
            self._leftovers = self._insist(find)
        if number and self._host is not None:
            files = self._stored[run].files
            key = in_run(run, heads.DATA, heads.start_object(number))
            self._insist(partial(self._store.write, key, heads.index_bytes(files)))
            self._other_ranks = {entry.version.rank for entry in files.values()} - {0}
        return number

    def restore_for_rank(self, place: Place, folder: Path, attempt: int) -> None:
        """For a folder that is not rank 0's. One of the ranks that share it does the work."""

        def earlier(files: Files) -> Files:
            kept = {}
            for name, entry in files.items():
                written_in = (scanning.writer_of(name) or (0, None))[1]
                if name == "journal/run.json" or (attempt and written_in != attempt):
                    kept[name] = entry
            return kept

        own_folder(folder).mkdir(parents=True, exist_ok=True)
        turn = 0
        while read_place(folder) != place:
            claim = restoring_claim(folder, place.claim, turn)
            if create_json(claim, this_process()):
                stored = self._read(place.run)
                # Rank 0 may have trained on, and replaced the checkpoint that it began with.
                start = self._insist(partial(heads.read_start, self._store, *place[1:]))
                self._stored[place.run] = stored._replace(files=start or stored.files)
                self._restore(place.run, folder, earlier)
                write_place(folder, *place)
            elif is_alive(read_json(claim) or {}):
                time.sleep(0.05)
            else:
                turn += 1

    def upload(self, share: Share, pointers: dict[str, Any], decision: dict[str, Any]) -> None:
        """Starts the rounds. The ranks that wait are told `decision` after the first."""
        upload = Upload(self._store, share)
        upload.obsolete |= self._leftovers
        if self._other_ranks is not None:
            upload.keep_start_for(self._other_ranks)
        announce = partial(self._host.announce, decision) if self._host else lambda: None
        self._rounds = Rounds(upload, share.interval, pointers, self._host, announce)
        self._stored, self._restorations = {}, {}

    def fetch(self, files: list[Path]) -> None:
        """For files of artifacts that a restart has left in the store."""
        self._announce(self._store.url, sum(map(unfetched.size_of, files)))
        stores = {self._store.url: self._store}
        for path in files:
            try:
                self._insist(partial(tickets.redeem, path, stores), "This job needs an artifact")
            except Outdated as error:
                raise TelemetryError(f"{error}. Another node or start has removed it.") from None

    def statuses(self, place: Place, timeout: float) -> dict[int, str] | None:
        """Of the ranks of that start. None after `timeout`, as no report is made meanwhile."""
        pool = ThreadPoolExecutor(1)
        answer = pool.submit(starts.statuses, self._store, place.run, place.claim)
        pool.shutdown(wait=False)
        is_answered = wait([answer], timeout).done and answer.exception() is None
        return answer.result() if is_answered else None

    def report(self, wish: Wish) -> Report:
        assert self._rounds is not None
        return self._rounds.report(wish)

    def _read(self, run: str) -> starts.Stored:
        self._stored[run] = self._insist(partial(starts.read_stored, self._store, run))
        return self._stored[run]

    def _restore(self, run: str, folder: Path, choose: Callable[[Files], Files]) -> None:
        if (run, folder) not in self._restorations:
            announce = partial(self._announce, in_run(self._store.url, run))
            self._restorations[run, folder] = Restoration(self._store, run, folder, announce)
        restoration = self._restorations[run, folder]
        while True:
            stored = self._stored[run]
            try:
                return self._insist(partial(restoration.bring, choose(stored.files)))
            except Outdated:
                if self._read(run).files == stored.files:
                    raise

    def _announce(self, address: str, size: int) -> None:
        if size > _WORTH_A_NOTICE:
            self._notice(f"fetching {byte_size(size)} from {address}")

    def _insist(
        self, call: Callable[[], _T], why: str = "This start has to know what is stored there"
    ) -> _T:
        """Waits out an outage. To go on without an answer could split or overwrite a run."""
        deadline, pause = None, 0.2
        while True:
            try:
                return call()
            except Unreachable as error:
                if deadline is None:
                    deadline = time.monotonic() + OUTAGE_AT_START
                    self._notice(f"{error}. {why}, so it waits up to {OUTAGE_AT_START:.0f} s.")
                if time.monotonic() > deadline:
                    raise Unreachable(
                        f"{error}. Check telemetry.remote and the endpoint, and start again."
                    ) from None
            time.sleep(pause)
            pause = min(2 * pause, 5.0)


def serve(channel: Channel) -> None:
    (url,) = channel.receive()
    service = None
    while True:
        method, arguments = channel.receive()
        try:
            service = service or Service(url, partial(channel.send, "notice"))
            channel.send("result", getattr(service, method)(*arguments))
        except TelemetryError as error:
            channel.send("error", error)
        except Exception as error:
            text = f"the mirror in {url} cannot be used: {type(error).__name__}: {error}"
            channel.send("error", TelemetryError(text))
