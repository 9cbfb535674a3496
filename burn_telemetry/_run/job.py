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

from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.naming import fresh_name
from burn_telemetry._model.records import SweepJob
from burn_telemetry._process.ranks import Launch, detect
from burn_telemetry._run import attempts
from burn_telemetry._run.attempts import RunAttempt
from burn_telemetry._run.rendezvous import Agreement

#: Set while a run is open, for ranks that its process starts itself, as Lightning's DDP does.
_PARENT_VARIABLE = "BURN_TELEMETRY_PARENT_RUN"


def fingerprint(*parts: Any) -> str:
    """A digest of plain data that is equal for restarts of a job, and differs between jobs."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass
class Job:
    """One process's share of one job. Under Hydra it exists before the run, for `${run_name:}`."""

    fingerprint: str
    #: A folder that all ranks and restarts of the job can see.
    shared_dir: Path
    #: False if the run's folder is named after the clock, so a run found there is another job's.
    fixed_dir: bool = True
    sweep: SweepJob | None = None
    overrides: Sequence[str] = ()
    #: Values to hide wherever they turn up, beyond those that their keys give away.
    secrets: Sequence[str] = ()
    #: What the ranks of the job have in common, if their fingerprints may differ.
    meeting: str | None = None
    launch: Launch = field(default_factory=detect)
    _name: str | None = None
    _agreement: Agreement | None = None
    #: A folder that was found to hold nothing to resume, which can take a while.
    _searched: Path | None = None

    def default_name(self, folder: Path | None = None, resume: str = "auto") -> str:
        """A single run's name, the same on every read, rank and restart."""

        def decide(noted: Any) -> str:
            if isinstance(noted, str):
                return noted
            earlier = folder and self._resumable(folder, resume)
            return earlier.name if earlier else fresh_name()

        if self._name is None:
            parent = self._parent()
            self._name = parent.name if parent else self._agree("name", decide, resume)
        return self._name

    def claim(self, folder: Path, name: str, resume: str) -> RunAttempt:
        """Takes a new run in or below `folder`, or the next attempt of this job's earlier one."""

        def decide(noted: Any) -> dict[str, Any]:
            return asdict(
                (noted and attempts.claim(attempts.requeued(noted["dir"], noted["id"])))
                or attempts.claim(self._resumable(folder, resume))
                or attempts.create(folder, name, self.fingerprint)
            )

        if parent := self._parent():
            del os.environ[_PARENT_VARIABLE]  # it meets its parent's later runs as any rank does
            return parent
        attempt = RunAttempt(**self._agree("place", decide, resume))
        self._agreement = self._searched = None  # a further run of this job starts afresh
        return attempt

    def _agree(self, topic: str, decide: Callable[[Any], Any], resume: str) -> Any:
        if self._agreement is None:
            self._agreement = Agreement(
                self.shared_dir, self.launch, self.fingerprint, self.meeting or self.fingerprint
            )
        return self._agreement.reach(topic, lambda noted: decide(resume != "never" and noted))

    def _parent(self) -> RunAttempt | None:
        if self.launch.rank and not self.launch.managed:
            with contextlib.suppress(KeyError, ValueError, TypeError):  # no parent has set it
                return RunAttempt(**json.loads(os.environ[_PARENT_VARIABLE]))
        return None

    def _resumable(self, folder: Path, resume: str) -> RunAttempt | None:
        if resume == "never" or (resume == "auto" and not self.fixed_dir):
            return None
        if folder == self._searched:
            return None
        earlier = attempts.resumable(folder, self.fingerprint if resume == "auto" else None)
        self._searched = None if earlier else folder
        return earlier


def publish_to_ranks(runs: Sequence[tuple[RunIdentity, int]]) -> None:
    """Tells the ranks that this process may start of its open runs, each with its attempt."""
    own = [RunAttempt(r.id, r.name, str(r.dir), r.started, n) for r, n in runs if not r.rank]
    if own:
        os.environ[_PARENT_VARIABLE] = json.dumps(asdict(own[-1]))
    else:
        os.environ.pop(_PARENT_VARIABLE, None)
