"""Which run a starting process belongs to: a new one, its other ranks', or its own earlier one."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.naming import fresh_name
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import SweepJob
from burn_telemetry._process.ranks import OPEN_RUNS, Launch, detect
from burn_telemetry._run import attempts
from burn_telemetry._run.attempts import RunAttempt
from burn_telemetry._run.rendezvous import Agreement
from burn_telemetry._run.srun_tasks import sort_out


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
    choices: Mapping[str, Any] = field(default_factory=dict)
    logging: Mapping[str, Any] = field(default_factory=dict)
    #: Values to hide wherever they turn up, beyond those that their keys give away.
    secrets: Sequence[str] = ()
    #: What the ranks of the job have in common, if their fingerprints may differ.
    meeting: str | None = None
    #: How many runs the job has started before, and those of them that this process knows.
    start: int = 0
    siblings: list[RunAttempt] = field(default_factory=list)
    #: Whether it is for `run.child`.
    is_child: bool = False
    launch: Launch = field(default_factory=detect)
    _name: str | None = None
    _agreement: Agreement | None = None
    #: A folder that was found to hold nothing to resume, which can take a while.
    _searched: Path | None = None

    @property
    def role(self) -> str:
        """Tells apart the runs that one process has open in a job."""
        return self.fingerprint if self.is_child else ""

    def default_name(self, folder: Path | None = None, resume: str = "auto") -> str:
        """A single run's name, the same on every read, rank and restart."""

        def decide(noted: Any) -> str:
            if isinstance(noted, str):
                return noted
            earlier = folder and self._resumable(folder, resume)
            return earlier.name if earlier else fresh_name()

        if self._name is None:
            self._sort_out_tasks(folder)
            shared = self._published().get(self.role)
            self._name = shared["name"] if shared else self._agree("name", decide, resume)
        return self._name

    def claim(self, folder: Path, name: str, resume: str, config: Mapping[str, Any]) -> RunAttempt:
        """Takes a new run in or below `folder`, or the next attempt of this job's earlier one."""

        def decide(noted: Any) -> dict[str, Any]:
            return asdict(
                (noted and attempts.claim(attempts.requeued(noted["dir"], noted["id"])))
                or attempts.claim(self._resumable(folder, resume))
                or self._create(folder, name, resume, config)
            )

        self._sort_out_tasks(folder)
        published = self._published()
        if taken := published.pop(self.role, None):
            os.environ[OPEN_RUNS] = json.dumps(published)  # later runs meet as any ranks do
        attempt = RunAttempt(**(taken or self._agree("place", decide, resume)))
        self.siblings.append(attempt)
        self._agreement = self._searched = None  # a further run of this job starts afresh
        return attempt

    def first_of_ranks(self, value: str) -> str:
        """The `value` of whichever rank asks first."""
        return str(self._agree("value", lambda _: value, "never")) if self.launch.group else value

    def _sort_out_tasks(self, folder: Path | None) -> None:
        """Tasks of one srun are ranks only if they have the same settings and chosen folder."""
        if self.launch.presumed:
            where = str(folder) if self.fixed_dir else None
            self.launch = sort_out(
                self.launch, fingerprint(self.meeting or self.fingerprint, where)
            )

    def _agree(self, topic: str, decide: Callable[[Any], Any], resume: str) -> Any:
        if self._agreement is None:
            self._agreement = Agreement(
                self.shared_dir, self.launch, self.fingerprint, self.meeting or self.fingerprint
            )
        return self._agreement.reach(topic, lambda noted: decide(resume != "never" and noted))

    def _published(self) -> dict[str, Any]:
        """The open runs of the rank that started this process, by role."""
        return dict(json.loads(os.environ.get(OPEN_RUNS, "{}"))) if self.launch.has_parent else {}

    def _resumable(self, folder: Path, resume: str) -> RunAttempt | None:
        if self.is_child:  # its fingerprint has the parent's id, so the parent was continued
            state = attempts.own_run(folder, self.fingerprint)
            return attempts.requeued(state.info.dir, state.info.id) if state else None
        if folder == self._searched:
            return None
        state = None
        if resume == "always":
            state = attempts.main_run(folder, self.fingerprint, self.start)
        elif resume == "auto" and self.fixed_dir:
            state = attempts.own_run(folder, self.fingerprint)
        earlier = attempts.after(state, if_complete=resume == "always")
        self._searched = None if earlier else folder
        return earlier

    def _create(
        self, folder: Path, name: str, resume: str, config: Mapping[str, Any]
    ) -> RunAttempt:
        expected = resume == "never" or not self.fixed_dir or self.start or self.is_child
        advice = "" if expected else _advice(folder, config)
        new = attempts.create(folder, name, self.fingerprint, self.start)
        if new.dir != str(folder) and not self.start:
            warn(f"{folder} already holds another run, so this one is stored in {new.dir}{advice}")
        return new


def publish_to_ranks(open_runs: Sequence[tuple[str | None, RunIdentity, int]]) -> None:
    """Tells the ranks that this process may start of its runs, each with its role and attempt."""
    published = {
        role: asdict(RunAttempt(run.id, run.name, str(run.dir), run.started, attempt))
        for role, run, attempt in open_runs
    }
    if published:
        os.environ[OPEN_RUNS] = json.dumps(published)
    else:
        os.environ.pop(OPEN_RUNS, None)


def _advice(folder: Path, config: Mapping[str, Any]) -> str:
    """Why the run in `folder` is not continued, and how to get what was probably meant."""
    other = attempts.main_run(folder)
    if other is None:
        return ""
    attach = "To add scores to it, use telemetry.attach or bt.attach."
    if other.status == "running":
        return f". That one is still going. {attach}"
    old, new = flatten(other.info.config, "."), flatten(config, ".")
    changed = [
        key
        for key in old | new
        if repr(old.get(key)) != repr(new.get(key))
        and key.partition(".")[0] not in ("logger", "telemetry")
    ]
    keys = ", ".join(changed[:5]) + (" and more" if changed[5:] else "")
    differs = f", and its config differs in {keys}" if changed else ""
    return (
        f". That one is {other.status}{differs}. To continue it, set telemetry.resume=always. "
        f"{attach}"
    )
