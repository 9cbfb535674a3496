"""Uploading stored runs and sweeps, for `sync`, and trying a store, for `check`."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.layout import names_in
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.naming import path_part
from burn_telemetry._read.state import RunState
from burn_telemetry._read.summary import store_summary
from burn_telemetry._read.sweep_plan import NOTES_FOLDER, PLAN_FILE, read_plan
from burn_telemetry._remote import restoring, scanning, starts, sweeps, tickets
from burn_telemetry._remote.heads import ATTACHED_CLAIM, GUEST, SHARED, Entry, Version, in_run
from burn_telemetry._remote.place import Known, Place, read_place, version_mark
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.uploading import Share, Upload


class _StoredUpload(Upload):
    """All ranks' files. It never replaces what another folder has stored since."""

    def __init__(self, store: Store, place: Place, state: RunState, stored: starts.Stored) -> None:
        folder = state.folder.path
        super().__init__(store, Share(place, folder, rank=0, attempt=-1, media_id=""))
        self.line.gives_up = True
        self._store_has = stored.files
        self._is_behind = restoring.is_behind(folder, stored.files)
        own = read_place(folder)
        self._before = Known.read(folder) if own and own[:2] == place[:2] else Known()
        self._removed_here = restoring.removed_here(folder, self._before, stored.files)
        versions = [e.version for e in stored.files.values() if e.version.claim < ATTACHED_CLAIM]
        self._version = Version(max(stored.claim, 0), 0, 0)
        self._files, self._stored = {}, set()
        stamps = {
            name: stamp
            for name, stamp in self._before.stamps.items()
            if self._before.files.get(name) == stored.files.get(name)
        }
        self.take_over(Known(stored.files, stamps), 1 + max((v.turn for v in versions), default=0))
        self._objects.clear()  # a start that is claiming the run just now may need them
        self._status, self._is_changed = state.status, False
        passing = [name for name in stored.files if name.endswith((".alive", ".job"))]
        self._apply(dict.fromkeys(filter(self._is_removed, passing)))

    def send(self) -> bool:
        """Whether the store lacked anything."""
        if not any(self.upload_artifacts(settled=True) for _ in range(3)):
            raise TelemetryError("its artifacts keep changing")
        self.round(self._status, last=True)
        with contextlib.suppress(OSError):  # it may be someone else's folder
            version_mark(self.folder, self._version).touch()
        return bool(self._stored)

    def _is_own(self, name: str) -> bool:
        if scanning.only_grows(name):
            return True
        entry = self._store_has.get(name)
        return not self._is_behind and (entry is None or self._is_later_here(name, entry))

    def _is_own_artifact(self, name: str) -> bool:
        return self._is_own(name)

    def _is_removed(self, name: str) -> bool:
        entry = self._store_has.get(name)
        if entry is None or entry.gone or self._is_behind or scanning.is_lasting(name):
            return False
        was_here = version_mark(self.folder, entry.version).exists() or name in self._removed_here
        is_lost = name.startswith("artifacts/") and not (self.folder / "artifacts").is_dir()
        return was_here and not is_lost and not restoring.has_file(self.folder, name)

    def _is_later_here(self, name: str, entry: Entry) -> bool:
        return restoring.is_later_here(self.folder, self._before, name, entry)


def upload_run(store: Store, state: RunState) -> str:
    """Returns what it did, in a few words. Raises `TelemetryError` or `OSError`."""
    folder = state.folder.path
    run = sweeps.stored_key(folder, store.url)
    address = in_run(store.url, run)
    if state.live:
        return "still being written, so not uploaded"
    stored = starts.read_stored(store, run)
    if stored.writers:
        raise TelemetryError(f"{address} is being written by another job: try again when it ends")
    restoring.check_same_history(folder, stored.files, address)
    tickets.hand_over(folder, store, run, stored.files)
    if not stored.files:
        store_summary(state.folder)  # with it, a listing fetches little of the journal
    if _StoredUpload(store, Place(store.url, run, GUEST), state, stored).send():
        return f"uploaded to {address}"
    return f"{address} is up to date"


def upload_sweep(store: Store, folder: Path) -> None:
    """The plan in `folder` and its jobs' notes, unless the store has later ones."""
    plan = read_plan(folder)
    if plan is None:
        return
    key = sweeps.plan_key(plan.id)
    if len((store.read_json(key) or {}).get("jobs", [])) <= len(plan.jobs):
        store.write_json(key, read_json(folder / PLAN_FILE))
    notes = folder / NOTES_FOLDER / path_part(plan.id)
    for name in (name for name in names_in(notes) if not name.startswith(".")):
        if found := sweeps.note_for_store(notes / name, store.url):
            key, note = found
            pulses = [
                (n or {}).get("process", {}).get("pulse", 0) for n in (store.read_json(key), note)
            ]
            if pulses[0] <= pulses[1]:
                store.write_json(key, note)


def try_store(url: str) -> list[str]:
    """The problems that a run would have with it."""
    try:
        store, key = Store(url), f"{SHARED}/check-{os.urandom(8).hex()}/claim"
        try:
            if not store.create(key, {"token": 1}) or key not in store.list(key.rpartition("/")[0]):
                return [f"{store.url} does not show what has just been written to it"]
            if store.create(key, {"token": 2}):
                return [
                    f"{store.url} cannot create an object only if it is absent, so two jobs that "
                    "start at the same moment with one telemetry.id would both go on"
                ]
        finally:
            store.remove(key)
    except TelemetryError as error:
        return [str(error)]
    return []
