"""A sweep with `telemetry.remote`, seen from the process that launches it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.naming import path_part
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._read.sweep_plan import PLAN_FILE, JobNote, read_plan
from burn_telemetry._remote.heads import SHARED
from burn_telemetry._remote.helper import Helper
from burn_telemetry._remote.sweeps import plan_key


class RemoteSweep:
    """Raises `ConfigError` if the store refuses it, so that no job is launched in vain.

    `home` says where the sweep's folder is, unless that is new at each launch.
    """

    def __init__(self, url: str, folder: Path, home: object | None) -> None:
        self._helper = Helper(url)
        self._folder = folder
        self._pointer = None if home is None else f"{SHARED}/sweeps/{fingerprint(home)}.json"
        self._unwritten: dict[str, Any] = {}
        try:
            self._helper.call("probe")
        except BaseException:
            self._helper.close()
            raise

    def address(self, sweep_id: str) -> str:
        return f"{self._helper.url}/{path_part(sweep_id)}"

    def fetch_plan(self, sweep_id: str | None) -> None:
        """Puts the earlier launch's plan into the folder. Without an id, the folder tells which."""
        own = read_plan(self._folder)
        if sweep_id is None and own is None and self._pointer:
            sweep_id = (self._helper.call("read_json", self._pointer) or {}).get("id")
        sweep_id = sweep_id or (own.id if own else None)
        stored = sweep_id and self._helper.call("read_json", plan_key(sweep_id))
        is_own_later = own and own.id == sweep_id and stored and len(own.jobs) > len(stored["jobs"])
        if stored and not is_own_later:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_json(self._folder / PLAN_FILE, stored)

    def send_plan(self, sweep_id: str) -> None:
        """During an outage it is left for `close`, as the jobs need not wait for it."""
        self._add_plan(sweep_id)
        self._write()

    def finished(self, sweep_id: str, jobs: Iterable[int]) -> dict[int, JobNote]:
        """Those of the jobs that the store has as finished, on whichever machine."""
        notes = self._helper.call("finished_notes", sweep_id, list(jobs))
        return {
            job: JobNote(
                self._folder / str(job),
                "finished",
                result=note.get("result"),
                settings=note.get("settings"),
            )
            for job, note in notes.items()
        }

    def close(self, sweep_id: str | None) -> None:
        """With a `sweep_id` it sends the plan once more, which now says that the launch is over."""
        try:
            if sweep_id is not None:
                self._add_plan(sweep_id)
            if problem := self._write():
                warn_of_loss(
                    f"the sweep's plan is not uploaded: {problem}. To upload it, run: "
                    f"burn-telemetry sync {self._folder} telemetry.remote={self._helper.url}"
                )
        finally:
            self._helper.close()

    def _add_plan(self, sweep_id: str) -> None:
        if plan := read_json(self._folder / PLAN_FILE):
            self._unwritten[plan_key(sweep_id)] = plan
            self._unwritten |= {self._pointer: {"id": sweep_id}} if self._pointer else {}

    def _write(self) -> str | None:
        for key in list(self._unwritten):
            if problem := self._helper.call("offer_json", key, self._unwritten[key]):
                return str(problem)
            del self._unwritten[key]
        return None
