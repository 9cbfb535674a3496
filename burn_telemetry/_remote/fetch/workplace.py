"""The local folder of a job that attaches to a run at a URL."""

from __future__ import annotations

import contextlib
import math
import os
import posixpath
import shutil
import time
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, cast

from burn_telemetry._journal import fetched
from burn_telemetry._journal.files import link_or_copy, read_json, write_json
from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, numbered
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn, warn_of_loss
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL, is_alive, this_process
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._read.summary import summarize
from burn_telemetry._remote import heads, uploading
from burn_telemetry._remote.fetch import screening
from burn_telemetry._remote.fetch.places import Disk
from burn_telemetry._remote.fetch.sending import Sender, Stamps, stamps_in
from burn_telemetry._remote.fetch.shelf import UNSENT
from burn_telemetry._remote.fetch.view import View
from burn_telemetry._remote.mirror import Mirror
from burn_telemetry._remote.place import Place
from burn_telemetry._remote.uploading import Share, Upload


class Workplace(fetched.Origin):
    """A copy of the run's view, stand-ins and all, that only this job writes to.

    What the job adds goes to a mirrored run as any rank's files do, and to a plain one by `Sender`.
    """

    def __init__(self, view: View, settings: Telemetry) -> None:
        self._view = view
        self._settings = settings
        self.url = str(view.address)
        self._send_left_over()
        view.refresh()
        try:
            state = read_state(view.folder)
        except TelemetryError as error:
            raise type(error)(view.shown(str(error))) from None
        self.is_mirrored = view.address.path in view.site.mirrors
        if self.is_mirrored and view.address.scheme == "sftp":
            raise TelemetryError(f"{self.url} is a mirror, to which SFTP cannot add a job's files")
        if not (self.is_mirrored or isinstance(view.site.place, Disk)):
            raise TelemetryError(
                f"{self.url} is a copy of a run's folder, which a bucket cannot append to: upload "
                "the run with `burn-telemetry sync DIR telemetry.remote=URL`, and attach to that"
            )
        self.path = view.shelf.workplaces / os.urandom(8).hex() / "run"
        with view.shelf.turn(str(view.home)):
            for part in ("journal", "artifacts"):
                if (view.folder / part).is_dir():
                    shutil.copytree(
                        view.folder / part, self.path / part, True, copy_function=self._copy
                    )
        self._fetch_replaceable(state)
        self._stamps = stamps_in(self.path)
        fetched.register(self.path, self)

    def new_attached(self) -> Segment:
        """Reserves the number of a journal, among the jobs on all machines."""
        folder, run = RunFolder(self.path), self._view.address.path
        attached = folder.journal / "attached"
        first = max([-1, *numbered(attached, "claim"), *numbered(attached, "journal")]) + 1
        name = "journal/attached/{}.claim"
        if self.is_mirrored:
            name = heads.CLAIMS + "/attached-{}.json"
        claim = this_process() | {"token": os.urandom(8).hex()}
        number = self._view.site.create_numbered(posixpath.join(run, name), claim, first)
        attached.mkdir(exist_ok=True)
        write_json(attached / f"{number}.claim", claim)
        return folder.segment(0, ATTACHED + number)

    def mirror(self, folder: RunFolder, segment: Segment, media_id: str) -> Mirror:
        """Starts to upload what the job adds."""
        address, patience = self._view.address, self._settings.close_timeout
        record = _Unsent(self.path.parent, address.path, segment.attempt, media_id)
        if self.is_mirrored:
            record.store(None)
            share = record.share(address.site)._replace(interval=self._settings.remote_interval)
            return _MirrorOfGuest(folder, share, patience, record, self._mark_removed)
        record.store(self._stamps)
        disk = cast("Disk", self._view.site.place)
        sender = Sender(disk, self.path, address.path, self._stamps, record.store)
        sender.start(min(self._settings.remote_interval, HEARTBEAT_INTERVAL))
        return cast("Mirror", _SenderAsMirror(sender, patience, record))

    def _mark_removed(self, attempt: int) -> None:
        """For the files that another attached job's folder had before this one replaced it."""
        names = [name for name in self._stamps if name.startswith("artifacts/")]
        removed = set(names).difference(stamps_in(self.path))
        if removed:
            gone = heads.Entry(uploading.attached_version(attempt), gone=True)
            self._view.site.add_files(self._view.address.path, dict.fromkeys(removed, gone))

    def _send_left_over(self) -> None:
        """For the jobs that were killed, or that ended while the site could not be reached."""
        site = self._view.address.site
        for path in sorted(self._view.shelf.workplaces.glob(f"*/{UNSENT}")):
            # The turn keeps two jobs that start together from both sending it.
            with self._view.shelf.turn(str(path)):
                stored = read_json(path)
                if not stored or is_alive(stored["process"]):
                    continue
                record = _Unsent(path.parent, *stored["job"])
                try:
                    if not self._is_same_run(record):
                        raise TelemetryError(f"{site}{record.run} no longer holds its run")
                    if stored["sent"] is None:
                        _upload_at_once(record.share(site))
                    else:
                        disk = cast("Disk", self._view.site.place)
                        Sender(disk, record.folder, record.run, stored["sent"], len).send()
                    record.remove()
                except (TelemetryError, OSError) as error:
                    warn_of_loss(f"what an earlier job left in {path.parent} is not sent: {error}")

    def _is_same_run(self, record: _Unsent) -> bool:
        there = View(self._view.address._replace(path=record.run)).refresh()
        ids = [(read_json(RunFolder(at).identity) or {}).get("id") for at in (there, record.folder)]
        return ids[0] == ids[1]

    def open(self, path: Path) -> BufferedReader:
        return (
            self._view.open(self._in_view(path)) if self._is_as_fetched(path) else path.open("rb")
        )

    def local(self, path: Path) -> Path:
        files = [file for file in path.rglob("*") if file.is_file()] or [path]
        stand_ins = [file for file in files if self._is_as_fetched(file.resolve())]
        if len(stand_ins) == len(files):
            return self._view.local(self._in_view(path))
        if stand_ins:
            raise TelemetryError(f"{path.name} is only in part this job's own: name a file in it")
        return path

    def add_note(self, run: Path, fields: dict[str, Any]) -> bool:
        return self._view.add_note(self._view.folder, fields)

    def shown(self, text: str) -> str:
        return text.replace(str(self.path), self.url)

    def _fetch_replaceable(self, state: RunState) -> None:
        """A job may keep a version of what other attached jobs stored, so that has to be real."""
        ledger = summarize(state.folder, state.segments, 0).facts.ledger(state.folder)
        for item in ledger.items.values():
            if item.author.is_attached and not (item.reference or item.target):
                for file in ledger.files(item):
                    name = file.relative_to(state.folder.path)
                    (self.path / name).unlink(missing_ok=True)
                    link_or_copy(self._view.local(file), self.path / name)

    def _in_view(self, path: Path) -> Path:
        return self._view.folder / path.relative_to(self.path)

    def _is_as_fetched(self, path: Path) -> bool:
        name = path.relative_to(self.path).as_posix()
        if name not in self._stamps or screening.is_read_directly(f"/{name}"):
            return False
        facts = path.lstat()
        return self._stamps[name] == [facts.st_ino, facts.st_size, facts.st_mtime_ns]

    def _copy(self, source: str, target: str) -> None:
        if screening.is_read_directly(self._view.name_of(Path(source))):
            shutil.copyfile(source, target)
        else:
            with open(target, "wb") as file:
                file.truncate(os.path.getsize(source))


class _Unsent(NamedTuple):
    """A job's file `UNSENT`, from which a later job can finish its upload."""

    home: Path
    #: The run's path at the site.
    run: str
    attempt: int
    media_id: str

    @property
    def folder(self) -> Path:
        return self.home / "run"

    def share(self, site: str) -> Share:
        place = Place(site + self.run, "", heads.GUEST)
        return Share(place, self.folder, 0, self.attempt, self.media_id)

    def store(self, sent: Stamps | None) -> None:
        with contextlib.suppress(OSError):  # a later job would then send some bytes again
            stored = {"job": self[1:], "sent": sent, "process": this_process()}
            write_json(self.home / UNSENT, stored)

    def give_up(self) -> None:
        with contextlib.suppress(OSError):  # it is then sent once this process has ended
            write_json(self.home / UNSENT, (read_json(self.home / UNSENT) or {}) | {"process": {}})
        warn_of_loss(
            f"not all that this job logged has reached {fetched.shown(self.folder)}. It is kept in "
            f"{self.home}, and the next `attach` to that bucket or host from here sends it."
        )

    def remove(self) -> None:
        with contextlib.suppress(OSError):  # a later job then sends it again, which does no harm
            (self.home / UNSENT).unlink()


class _MirrorOfGuest(Mirror):
    def __init__(
        self,
        folder: RunFolder,
        share: Share,
        patience: float,
        record: _Unsent,
        mark_removed: Callable[[int], None],
    ) -> None:
        self._record = record
        self._mark_removed = mark_removed
        super().__init__(folder, share, patience)

    def close(self, deadline: Callable[[], float]) -> bool:
        if is_whole := super().close(deadline):
            self._record.remove()
            try:
                self._mark_removed(self._record.attempt)
            except fetched.FetchError as error:
                warn(f"a folder that this job has replaced keeps some of its old files: {error}")
        return is_whole

    def _say_what_is_left(self) -> None:
        """Not with `sync`, which would upload the stand-ins."""
        if self._report.done < self._ending:
            self._record.give_up()


class _SenderAsMirror:
    """What an open run asks of a `Mirror`. A plain folder needs no word of a signal or a job."""

    stays = False

    def __init__(self, sender: Sender, patience: float, record: _Unsent) -> None:
        self._sender = sender
        self._patience = patience
        self._record = record
        self._is_whole: bool | None = None

    def flush(self, timeout: float | None) -> bool:
        if self._is_whole is not None:
            return self._is_whole
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        return self._sender.wait(self._patience if timeout is None else timeout, lambda: deadline)

    def close(self, deadline: Callable[[], float]) -> bool:
        if self._is_whole is None:
            self._is_whole = self._sender.wait(self._patience, deadline)
            self._sender.stop()
            self._record.remove() if self._is_whole else self._record.give_up()
        return self._is_whole

    def _ignore(self, *_: object) -> None:
        pass

    hurry = note_end = follow_note = leave = _ignore


def _upload_at_once(share: Share) -> None:
    from burn_telemetry._remote.store import Store

    # Its files have to win over those that the job itself got into the store.
    upload = Upload(Store(share.place.url), share._replace(generation=int(time.time())))
    upload.upload_artifacts(settled=True)
    upload.round(last=True)
    upload.leave()
