"""A start with `telemetry.remote`: rank 0 finds and claims the run in the store, the others join.

An earlier run is fetched into a local folder first, so that the same rules decide as on a disk.
"""

from __future__ import annotations

import dataclasses
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.notices import logger, printable, warn
from burn_telemetry._model.records import SweepJob
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.ranks import Launch
from burn_telemetry._remote.heads import SHARED
from burn_telemetry._remote.helper import Helper
from burn_telemetry._remote.meeting import PATIENCE
from burn_telemetry._remote.mirror import Mirror
from burn_telemetry._remote.place import Place, key_of_run, read_place, write_place
from burn_telemetry._remote.service import Found
from burn_telemetry._remote.uploading import Share
from burn_telemetry._remote.urls import clean_url
from burn_telemetry._run import attempts
from burn_telemetry._run.attempts import RunAttempt
from burn_telemetry._run.continuing import Search, run_id

#: How often this process has met under each key. The nth run of each rank meets the others' nth.
_meetings: Counter[str] = Counter()


class RemoteStart:
    """`parent` is the folder of the run that this one is a child of."""

    def __init__(
        self, settings: Telemetry, sweep: SweepJob | None = None, parent: Path | None = None
    ) -> None:
        self._url = clean_url(str(settings.remote))
        self._settings = settings
        self._sweep = sweep
        above = read_place(parent) if parent else None
        self._parent = above.run if above else None
        self._is_child = parent is not None
        self._helper: Helper | None = None
        #: By a run's id: its key, if it is not the usual one, and whether it has been looked for.
        self._keys: dict[str, str] = {}
        self._looked_for: set[str] = set()
        #: The keys under which later starts of a job without an id look for its run.
        self._pointers: list[str] = []
        self._claim = 0
        self._attempt: RunAttempt | None = None

    def lead(self, launch: Launch, meeting: str) -> None:
        """Raises `ConfigError` if the store refuses this job."""
        outage = self._call("probe")
        if outage:
            warn(f"{outage}. If that passes, the upload will catch up.")
        if launch.group:
            self._call("host", _meeting_key(launch, meeting))

    def find(self, search: Search, noted: Any) -> RunAttempt | None:
        """As `search.find`, among the store's runs too."""
        made = None
        if search.id is not None:
            wanted = run_id(search.id)
            had = _local_copy(search, wanted, noted)
            folder = self.fetch(search, wanted, noted)
            made = None if had else folder
        elif pointed := self._follow_pointers(search):
            wanted, is_requeue = pointed
            had = _local_copy(search, wanted, noted)
            folder = self.fetch(search, wanted, noted, if_complete=is_requeue)
            made = None if had else folder
            noted = {"dir": str(folder), "id": wanted} if folder and is_requeue else noted
        try:
            earlier = search.find(noted)
        except ConfigError as error:
            if made is None:
                raise
            _discard(made)
            address = f"{self._url}/{self._key(wanted)}"
            raise ConfigError(str(error).replace(str(made), address)) from None
        if earlier and earlier.id not in self._looked_for:
            self.fetch(search, earlier.id, {"dir": earlier.dir})
            earlier = search.find(noted)
        if made and not (earlier and Path(earlier.dir) == made):  # it was another training's
            _discard(made)
        return earlier

    def fetch(
        self, search: Search, wanted: str, noted: Any = None, *, if_complete: bool = True
    ) -> Path | None:
        """The folder that now has the store's run with that id, if it has one that has stopped."""
        self._looked_for.add(wanted)
        start = None if self._is_child else _start(search.launch)
        found: Found = self._call("look", self._key(wanted), start)
        if found.is_live and search.id is not None:
            raise search.second_writer(f"{self._url}/{self._key(wanted)}")
        if found.is_live:
            search.live.add(wanted)
        is_over = found.is_complete and not if_complete and search.resume != "always"
        if not found.exists or is_over or wanted in search.live:
            return None
        folder = _local_copy(search, wanted, noted) or _free_folder(search)
        self._call("restore", self._key(wanted), folder)
        return folder

    def claim(self, search: Search, earlier: RunAttempt | None) -> None:
        """Shuts out the run's earlier writers. A new run with a random id has none."""
        wanted = earlier.id if earlier else search.id and run_id(search.id)
        if not wanted:
            return
        if wanted not in self._looked_for:
            self._call("look", self._key(wanted), None)
        folder = Path(earlier.dir) if earlier else None
        number = self._call("claim", self._key(wanted), folder, _start(search.launch))
        if number is None:
            raise search.second_writer("another job that has just started")
        self._claim = number

    def settle(self, attempt: RunAttempt) -> None:
        place = Place(self._url, self._key(attempt.id), self._claim)
        self._attempt = attempt
        try:
            write_place(Path(attempt.dir), *place)
        except OSError as error:
            warn(f"this run will not be uploaded, as its folder takes no files: {error}")
        logger.info("%s", printable(f"burn-telemetry: mirroring to {place.address}"))

    def join(self, search: Search, meeting: str, name: str) -> RunAttempt:
        """For a rank other than 0."""
        launch = search.launch
        decision = self._call("join", _meeting_key(launch, meeting), launch.rank)
        if decision is None:
            attempt, place = self._without_rank_zero(search, name)
        else:
            attempt, place = RunAttempt(**decision["attempt"]), Place(self._url, *decision["place"])
        theirs = Path(attempt.dir)
        # Where the folder is named after the clock, each rank has read the clock itself.
        own = search.folder if search.fixed_dir else search.cwd
        if own and theirs.is_relative_to(own) and read_place(theirs) == place:
            return attempt
        free = _free_folder(search)  # first, as a rank beside this one may be fetching into it
        folder = _local_copy(search, attempt.id, None) or free
        self._call("restore_for_rank", place, folder, attempt.number)
        if not RunFolder(folder).identity.exists():
            attempts.create(folder, attempt.name, search.fingerprint, search.start, attempt.id)
        stored = read_json(RunFolder(folder).identity) or {}
        shared = {key: stored[key] for key in ("name", "started") if key in stored}
        return dataclasses.replace(attempt, dir=str(folder), **shared)

    def mirror(self, folder: RunFolder, segment: Segment, media_id: str) -> Mirror | None:
        """Starts the upload, unless the folder belongs to no run below `telemetry.remote`."""
        place, settings = read_place(folder.path), self._settings
        if place is None or place.url != self._url:
            self.abandon()
            return None
        share = Share(place, folder.path, *segment[:2], media_id, settings.remote_interval)
        pointers: dict[str, Any] = {}
        decision: dict[str, Any] = {}
        if self._attempt is not None:
            pointers = {key: {"id": self._attempt.id, "run": place.run} for key in self._pointers}
            decision = {"attempt": dataclasses.asdict(self._attempt), "place": place[1:]}
        helper, self._helper = self._helper, None
        return Mirror(folder, share, settings.close_timeout, helper, (pointers, decision))

    def abandon(self) -> None:
        """For a start that has failed."""
        if self._helper is not None:
            self._helper.close()

    def _without_rank_zero(self, search: Search, name: str) -> tuple[RunAttempt, Place]:
        """With an id, this is what a rank 0 that comes later will decide too."""
        wanted = run_id(search.id) if search.id else fingerprint(name, search.setup.time)[:16]
        found: Found = self._call("look", self._key(wanted), None)
        then = "joins its run" if search.id else "makes another run, as there is no telemetry.id"
        warn(
            f"this process is rank {search.launch.rank}, but rank 0 has not opened the run within "
            f"{PATIENCE:.0f} s. This rank goes on, and a rank 0 that comes later {then}."
        )
        attempt = RunAttempt(wanted, name, "", search.setup.time, found.attempt + 1)
        return attempt, Place(self._url, self._key(wanted), found.claim + 1)

    def _follow_pointers(self, search: Search) -> tuple[str, bool] | None:
        """The id of the run of this job's earlier start, and whether the scheduler vouches."""
        launch, sweep = search.launch, self._sweep
        kind = search.setup.kind or search.fingerprint
        places = []
        if launch.job:
            key = fingerprint(launch.job, search.fingerprint, search.fixed_dir and _tail(search))
            places.append((key, True, launch.restart != "0"))
        if sweep:
            places.append((fingerprint(sweep.id, sweep.job, search.start, kind), False, True))
        self._pointers = [f"{SHARED}/runs/{key}.json" for key, _, _ in places]
        for pointer, (_, is_requeue, may_exist) in zip(self._pointers, places, strict=True):
            found = may_exist and search.resume != "never" and self._call("read_json", pointer)
            if found and not search.parameters:
                self._keys[str(found["id"])] = str(found["run"])
                return str(found["id"]), is_requeue
        return None

    def _key(self, wanted: str) -> str:
        return self._keys.get(wanted) or key_of_run(wanted, self._sweep, self._parent)

    def _call(self, method: str, *arguments: object) -> Any:
        self._helper = self._helper or Helper(self._url)
        return self._helper.call(method, *arguments)


def _start(launch: Launch) -> dict[str, Any]:
    """What tells a scheduler's or torchrun's restart from a second job."""
    return {"job": launch.job or launch.agent, "restart": [launch.restart, launch.agent_restart]}


def _tail(search: Search) -> str | None:
    """The name of the run's folder. The path to it may differ from machine to machine."""
    return search.folder.name if search.folder else None


def _meeting_key(launch: Launch, meeting: str) -> str:
    key = fingerprint(launch.group, meeting)
    _meetings[key] += 1
    return f"{SHARED}/ranks/{key}-{_meetings[key]}"


def _local_copy(search: Search, wanted: str, noted: Any) -> Path | None:
    for place in [*([noted] if isinstance(noted, dict) else []), *search.places()]:
        folder = Path(place["dir"])
        if (read_json(RunFolder(folder).identity) or {}).get("id") == wanted:
            return folder
    return None


def _discard(fetched: Path) -> None:
    """For a copy of a run that this start has made, and does not continue."""
    for part in (RunFolder(fetched).journal, RunFolder(fetched).artifacts):
        shutil.rmtree(part, ignore_errors=True)


def _free_folder(search: Search) -> Path:
    assert search.folder is not None
    return attempts.free_folder(search.folder)
