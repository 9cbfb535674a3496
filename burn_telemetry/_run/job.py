"""A starting process's share of a job: it agrees on a name and a run with the other ranks."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import RunIdentity, fingerprint
from burn_telemetry._model.naming import fresh_name, fresh_part, holds_fresh_name
from burn_telemetry._model.records import SweepJob
from burn_telemetry._process.ranks import OPEN_RUNS, Launch, detect
from burn_telemetry._read.state import read_state
from burn_telemetry._run import attempts, hidden_settings, setups
from burn_telemetry._run.attempts import RunAttempt
from burn_telemetry._run.continuing import Search
from burn_telemetry._run.rendezvous import Agreement
from burn_telemetry._run.setups import Setup
from burn_telemetry._run.srun_tasks import sort_out

if TYPE_CHECKING:
    from burn_telemetry._run.remote_start import RemoteStart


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
    #: What it is started with. Its `config` is filled in when the run opens.
    setup: Setup = field(default_factory=Setup)
    #: `telemetry.id`, and the folder in which word of it is left.
    id: str | None = None
    cwd: Path | None = None
    _name: str | None = None
    _agreement: Agreement | None = None
    _last_agreement: Agreement | None = None
    #: The ids of the runs that turned out to be going on, which can take a while.
    _live: set[str] = field(default_factory=set)
    #: The name of the run that it expected to continue, when it had to be named.
    _borrowed: str | None = None

    @property
    def role(self) -> str:
        """Tells apart the runs that one process has open in a job."""
        return self.fingerprint if self.is_child else ""

    def default_name(self, folder: Path | None = None, resume: str = "auto") -> str:
        """A single run's name, the same on every read, rank and restart."""

        def decide(noted: Any) -> str:
            if isinstance(noted, str):
                return noted
            earlier = self._search(folder, resume).find()
            self._borrowed = earlier.name if earlier else None
            # On an empty machine the name is needed before the bucket is asked for the run.
            return earlier.name if earlier else self.id or fresh_name()

        if self._name is None:
            self._sort_out_tasks(folder)
            shared = self._published().get(self.role)
            self._name = shared["name"] if shared else self._agree("name", decide, resume)
        return self._name

    def claim(
        self,
        folder: Path,
        name: str,
        resume: str,
        parameters: Mapping[str, Any] | None = None,
        remote: RemoteStart | None = None,
    ) -> RunAttempt:
        """Takes a new run in or below `folder`, or the next attempt of this job's earlier one.

        With `parameters`, it takes no run that began with other values for them.
        """

        def decide(noted: Any) -> dict[str, Any]:
            if self.is_child:
                return asdict(self._claim_child(folder, name, remote))
            search = self._search(folder, resume)
            search.parameters = parameters or {}
            earlier = remote.find(search, noted) if remote else search.find(noted)
            if remote:
                remote.claim(search, earlier)
            attempt = attempts.claim(earlier)
            if earlier and not attempt and self.id is not None:
                raise search.second_writer(earlier.dir)
            if attempt and attempt.by_hand and self.setup.hidden and resume == "auto":
                with contextlib.suppress(TelemetryError, OSError):  # the search has just read it
                    old = setups.read(read_state(Path(attempt.dir)), attempt.number - 1)
                    hidden_settings.say_what_is_not_compared(old, self.setup, attempt.dir)
            attempt = attempt or search.create(folder, self._own_name(name))
            search.note(attempt)
            return asdict(attempt)

        self._sort_out_tasks(folder)
        published = self._published()
        if taken := published.pop(self.role, None):
            os.environ[OPEN_RUNS] = json.dumps(published)  # later runs meet as any ranks do
        meeting = fingerprint(self.meeting or self.fingerprint, self.id)
        if taken or remote is None:
            attempt = RunAttempt(**(taken or self._agree("place", decide, resume)))
        elif self.launch.rank:
            attempt = remote.join(self._search(folder, resume), meeting, name)
        else:
            remote.lead(self.launch, meeting)
            attempt = RunAttempt(**self._agree("place", decide, resume))
            remote.settle(attempt)
        self.siblings.append(attempt)
        # A further run of this job starts afresh.
        self._last_agreement, self._agreement, self._live = self._agreement, None, set()
        return attempt

    def withdraw(self, attempt: RunAttempt) -> None:
        """It has left the run that it claimed last, and is about to claim another."""
        self.siblings.remove(attempt)
        self._live, self._borrowed = {attempt.id}, attempt.name
        self._agreement = self._last_agreement  # whose note to a requeue has to be replaced

    def first_of_ranks(self, value: str) -> str:
        """The `value` of whichever rank asks first."""
        return str(self._agree("value", lambda _: value, "never")) if self.launch.group else value

    def _sort_out_tasks(self, folder: Path | None) -> None:
        """Tasks of one srun are ranks only if they have the same settings and chosen folder."""
        if self.launch.presumed:
            where = str(folder) if self.fixed_dir else None
            variables = {key: read for key, read in self.setup.interpolated.items() if read}
            run = fingerprint(self.meeting or self.fingerprint, where, variables, self.id)
            self.launch = sort_out(self.launch, run)

    def _agree(self, topic: str, decide: Callable[[Any], Any], resume: str) -> Any:
        if self._agreement is None:
            self._agreement = Agreement(
                self.shared_dir, self.launch, self.fingerprint, self.meeting or self.fingerprint
            )
        return self._agreement.reach(topic, lambda noted: decide(resume != "never" and noted))

    def _published(self) -> dict[str, Any]:
        """The open runs of the rank that started this process, by role."""
        return dict(json.loads(os.environ.get(OPEN_RUNS, "{}"))) if self.launch.has_parent else {}

    def _search(self, folder: Path | None, resume: str) -> Search:
        launch = self.launch
        return Search(
            self.setup.here(launch.job, launch.restart),
            self.fingerprint,
            launch,
            self.shared_dir,
            self.cwd or self.shared_dir,
            folder,
            self.fixed_dir,
            resume,
            self.id,
            self.start,
            self._live,
        )

    def _claim_child(self, folder: Path, name: str, remote: RemoteStart | None) -> RunAttempt:
        """Its fingerprint has the parent's id, so one that is found had its parent continued."""
        search = self._search(folder, "never")
        if remote:
            remote.fetch(search, str(self.id))
        state = attempts.own_run(folder, self.fingerprint)
        earlier = attempts.requeued(state.info.dir, state.info.id) if state else None
        if remote:
            remote.claim(search, earlier)
        return attempts.claim(earlier) or search.create(folder, name)

    def _own_name(self, name: str) -> str:
        """A new run does not keep the made-up name of the one that it was taken for."""
        if self._borrowed and holds_fresh_name(self._borrowed):
            return name.replace(fresh_part(self._borrowed), fresh_name())
        return name


def publish_to_ranks(open_runs: Sequence[tuple[str | None, RunIdentity, int]]) -> None:
    """Tells the ranks that this process may start of its runs, each with its role and attempt."""
    published = {
        role: asdict(
            RunAttempt(
                run.id, run.name, str(run.dir), run.started, attempt, changed_code=run.changed_code
            )
        )
        for role, run, attempt in open_runs
    }
    if published:
        os.environ[OPEN_RUNS] = json.dumps(published)
    else:
        os.environ.pop(OPEN_RUNS, None)
