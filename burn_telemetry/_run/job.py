"""Which run a starting process belongs to: a new one, its other ranks', or its own earlier one."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from burn_telemetry._model.naming import fresh_name
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import SweepJob
from burn_telemetry._process.ranks import Launch, detect
from burn_telemetry._run import attempts
from burn_telemetry._run.attempts import RunAttempt
from burn_telemetry._run.rendezvous import Rendezvous, RestartNotes

#: Set while a run is open, for ranks that its process starts itself, as Lightning's DDP does.
PARENT_VARIABLE = "BURN_TELEMETRY_PARENT_RUN"


def fingerprint(*parts: Any) -> str:
    """A digest of plain data that is equal for restarts of a job, and differs between jobs."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass
class Job:
    """One process's share of one job. Under Hydra it exists before the run, for `${run_name:}`."""

    fingerprint: str
    #: A folder that all ranks and restarts of the job can see.
    shared_dir: Path
    #: False if the run's folder is named after the clock, so a run found there is a stranger's.
    fixed_dir: bool = True
    sweep: SweepJob | None = None
    overrides: Sequence[str] = ()
    #: Values to hide wherever they turn up, beyond those that their keys give away.
    secrets: Sequence[str] = ()
    #: What the ranks of the job have in common, if their fingerprints may differ.
    meeting: str | None = None
    launch: Launch = field(default_factory=detect)
    _name: str | None = None
    _rendezvous: Rendezvous | None = None
    _restart_notes: RestartNotes | None = None
    _seated: bool = False
    #: A folder with nothing to resume, which it can take a while to find out.
    _barren: Path | None = None

    def default_name(self, folder: Path | None = None, resume: str = "auto") -> str:
        """A single run's name, the same on every read, rank and restart."""

        def decide(noted: Any) -> str:
            if isinstance(noted, str):
                return noted
            earlier = folder and self._resumable(folder, resume)
            return earlier.name if earlier else fresh_name()

        if self._name is None:
            parent = self._parent()
            self._name = parent.name if parent else self._settle("name", decide, resume)
        return self._name

    def place(self, folder: Path, name: str, resume: str) -> RunAttempt:
        """Claims a run in or below `folder`."""

        def decide(noted: Any) -> dict[str, Any]:
            return asdict(
                (noted and attempts.claim(attempts.requeued(noted["dir"], noted["id"])))
                or attempts.claim(self._resumable(folder, resume))
                or attempts.create(folder, name, self.fingerprint)
            )

        if parent := self._parent():
            del os.environ[PARENT_VARIABLE]  # it meets its parent's later runs as any rank does
            return parent
        place = RunAttempt(**self._settle("place", decide, resume))
        self._rendezvous = self._restart_notes = self._barren = (
            None  # a further run of this job starts afresh
        )
        self._seated = False
        return place

    def _settle(self, topic: str, decide: Callable[[Any], Any], resume: str) -> Any:
        """What `decide` makes of an earlier start's note. One rank decides for all."""
        launch, decided = self.launch, []

        def decide_here() -> Any:
            noted = (
                self._restart_notes.notes.get(topic)
                if self._restart_notes and resume != "never"
                else None
            )
            decided.append(decide(noted))
            return decided[0]

        try:
            if not self._seated:
                self._seated = True
                if launch.group is not None:
                    self._rendezvous = Rendezvous(
                        self.shared_dir, launch, self.meeting or self.fingerprint
                    )
                if launch.job is not None:
                    self._restart_notes = RestartNotes(self.shared_dir, launch, self.fingerprint)
            decided = [
                self._rendezvous.agree(topic, decide_here) if self._rendezvous else decide_here()
            ]
            if self._restart_notes is not None:
                self._restart_notes.note(topic, decided[0])
        except OSError as error:
            self._rendezvous = self._restart_notes = None
            warn(f"ranks and requeues of this job may become separate runs: {error}")
        return decided[0] if decided else decide_here()

    def _parent(self) -> RunAttempt | None:
        if self.launch.rank and not self.launch.managed:
            with contextlib.suppress(KeyError, ValueError, TypeError):
                return RunAttempt(**json.loads(os.environ[PARENT_VARIABLE]))
        return None

    def _resumable(self, folder: Path, resume: str) -> RunAttempt | None:
        if resume == "never" or (resume == "auto" and not self.fixed_dir) or folder == self._barren:
            return None
        earlier = attempts.resumable(folder, self.fingerprint if resume == "auto" else None)
        self._barren = None if earlier else folder
        return earlier
