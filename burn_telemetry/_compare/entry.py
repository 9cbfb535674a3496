"""What listings, filters and rankings know about one run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._compare.points import PointReader, Reading
from burn_telemetry._journal.fetched import shown
from burn_telemetry._model.notices import damage_in, last_words
from burn_telemetry._model.records import SweepJob
from burn_telemetry._model.values import Number
from burn_telemetry._read.attempts import attempts_of
from burn_telemetry._read.experiment import (
    changed_settings_of,
    experiment_of,
    hidden_settings_of,
    sources_of_app,
)
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._read.summary import Summary, summarize

T = TypeVar("T")

#: The status of a folder that holds a run of which not even the name can be read.
UNREADABLE = "unreadable"
#: Every status in a listing, with the cause that is given where no error was recorded.
STATUSES = {
    "finished": None,
    "unknown": "it ended, and nothing says how",
    "running": "still running",
    "pruned": "stopped early by the search",
    "failed": "no error was recorded",
    "killed": "it died without closing the run",
    UNREADABLE: None,
    "missing": "the job started, and its folder is gone",
    "interrupted": "stopped by Ctrl-C",
    "preempted": "stopped by SIGTERM or the scheduler",
    "not_started": "the job has not opened a run",
}


@dataclass(eq=False)
class Entry:
    """A run, or a job that has none. Every field is plain data, which the index can store."""

    name: str
    status: str
    #: Its folder in full, and as seen from the one that was asked for.
    path: str | None = None
    where: str = ""
    #: None for a job without a run that can be read.
    id: str | None = None
    project: str | None = None
    host: str | None = None
    started: float | None = None
    #: Its running time in seconds, up to its end or else its last number.
    duration: float | None = None
    #: Its last step, and one more if it counts from 0.
    steps: int | None = None
    #: When it last logged a number, other than the samples of `system_metrics`.
    last_time: float | None = None
    error: str | None = None
    live: bool = False
    problems: list[str] = field(default_factory=list)
    #: Whether a later version of the format is why it cannot be read.
    too_new: bool = False

    #: Its config by dotted key, less the checkpoints of restarts; without one, its parameters.
    config: Mapping[str, Any] = field(default_factory=dict)
    #: Digests that tell apart the values which a `redact` rule hid.
    hidden: Mapping[str, str] = field(default_factory=dict)
    #: The first value of each setting that a restart changed after something had been logged.
    changed: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    #: The names of those that it logged before its first number.
    early_params: Sequence[str] = ()
    choices: Mapping[str, Any] = field(default_factory=dict)
    #: The config keys that were interpolated from other keys or the clock, each as it was written.
    derived: Mapping[str, str] = field(default_factory=dict)
    overrides: Sequence[str] = ()
    #: What stood before the overrides on its command line, such as `-cn other`.
    options: Sequence[str] = ()
    commit: str | None = None
    #: A digest of the uncommitted changes, or "dirty" if only their presence is known.
    changes: str | None = None
    #: `<file>:<digest of its content>` for each file that it imported and git does not track.
    imported: Sequence[str] = ()

    sweep: SweepJob | None = None
    #: For a run inside a job, the id of the job's first run and the keywords that tell it apart.
    parent: str | None = None
    child: Mapping[str, Any] = field(default_factory=dict)
    #: Why its job did not end well, where the run itself did.
    job_error: str | None = None
    #: Whether its sweep is still being launched, and this job or a further one is to come.
    more_to_come: bool = False

    #: Each metric's last, least and greatest value.
    values: Mapping[str, Sequence[Number | None]] = field(default_factory=dict)
    #: The metric and the step at which it diverged.
    diverged: Sequence[Any] | None = None
    result: Sequence[Number] = ()
    objective: str | None = None
    #: The sweeper's goal for each number of `result`.
    directions: Sequence[str] = ()

    tags: Sequence[str] = ()
    note: str | None = None
    excluded: bool = False
    completed: bool = False
    #: The other folders that hold a run with its id.
    copies: Sequence[str] = ()
    #: Whether other runs or a sweep's plan had a say in its fields.
    linked: bool = False

    @classmethod
    def of(cls, state: RunState, summary: Summary, where: str) -> Entry:
        info, metrics = state.info, summary.metrics.values()
        code = code_facts(info.environment)
        config, overrides, _ = experiment_of(state)
        config.pop("telemetry.name", None)  # it only repeats the run's name
        times = (s.last_time for n, s in summary.metrics.items() if not n.startswith("system/"))
        last_time = max(times, default=None)
        end = state.ended or max((stats.last_time for stats in metrics), default=None)
        result = state.result if isinstance(state.result, Sequence) else [state.result]
        entry = cls(
            info.name,
            state.status,
            str(info.dir),
            where,
            id=info.id,
            project=info.project,
            host=info.host,
            started=info.started,
            duration=None if end is None else max(0.0, end - info.started - _waits(state, summary)),
            steps=summary.steps,
            last_time=last_time,
            error=state.error,
            live=state.live or state.job_running,
            job_error=state.job_error,
            problems=[*state.problems, *summary.problems],
            config=config or summary.params,
            hidden=hidden_settings_of(state) if REDACTED in str(config) else {},
            changed=changed_settings_of(state) if len(summary.attempt_steps) > 1 else {},
            params=summary.params,
            early_params=summary.early_params if config else (),
            overrides=overrides,
            choices=info.choices,
            derived=info.logging.get("derived", {}),
            options=info.logging.get("flags", ()),
            commit=str(code["commit"]) if code.get("commit") else None,
            changes=str(code.get("changes") or "dirty" * bool(code.get("dirty"))) or None,
            imported=_imported(state, code),
            sweep=info.sweep,
            parent=info.parent,
            child=info.child or {},
            diverged=summary.diverged and (summary.diverged.name, summary.diverged.step),
            result=[number for number in result if number is not None],
            objective=info.objective,
            directions=info.logging.get("directions", ()),
            values={name: (s.last, s.min, s.max) for name, s in summary.metrics.items()},
        )
        entry.state, entry.summary = state, summary
        entry.label(state)
        return entry

    def label(self, state: RunState) -> None:
        labels = state.labels
        self.name, self.tags, self.note = labels.name or state.info.name, labels.tags, labels.note
        self.excluded, self.completed = bool(labels.excluded), bool(labels.completed)

    @cached_property
    def state(self) -> RunState | None:
        """Read on first use if the entry comes from the index, as is `summary`."""
        if not (self.id and self.path):
            return None
        state = read_state(Path(self.path))
        state.info.environment = {}  # most of a run's weight in memory
        return state

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.state.folder, self.state.segments) if self.state else Summary()

    @cached_property
    def points(self) -> PointReader:
        return PointReader()

    def read(self, names: Sequence[str], clock: str) -> Reading:
        """Those of its curves against `clock`. Damage that only this shows joins `problems`."""
        if self.state is None:
            return Reading({})
        reading = self.points.read(self.state, self.summary, names, clock)
        self.problems += [each for each in self.points.problems if each not in self.problems]
        return reading

    @property
    def dir(self) -> Path | None:
        return None if self.path is None else Path(self.path)

    @property
    def code(self) -> str | None:
        """The version of its code, in short: the commit, and the changes on top of it."""
        if self.commit is None:
            return None
        return self.commit[:10] + (f"+{self.changes[:6]}" if self.changes else "")

    @property
    def ran_to_its_end(self) -> bool:
        """Whether it ended, and nothing says that it broke off."""
        vouched = self.completed and self.status in ("preempted", "interrupted")
        return vouched or self.status in ("finished", "unknown")

    @property
    def is_pending(self) -> bool:
        """Whether its job has yet to end, if that ever starts."""
        return self.live or self.more_to_come or (self.status == "not_started" and not self.error)

    @property
    def swept(self) -> dict[str, Any]:
        return {**(self.sweep.values if self.sweep else {}), **self.child}

    @property
    def cause(self) -> str | None:
        """In one line, why it has not finished, or finished in vain."""
        if self.status == UNREADABLE:
            return self.problems[0]
        cause = last_words(self.error) if self.error else STATUSES.get(self.status)
        diverged = self.diverged and "diverged: {} is not finite from step {}".format(
            *self.diverged
        )
        job = None if cause else self.job_trouble
        return "; ".join(str(part) for part in (cause, job, diverged) if part) or None

    @property
    def job_trouble(self) -> str | None:
        """How its job broke off after the run had closed."""
        return f"its job: {self.job_error}" if self.job_error and not self.live else None

    @property
    def all_problems(self) -> list[str]:
        twins = [f"{where} holds a run with the same id" for where in self.copies]
        return [*self.problems, *twins]

    @property
    def damage(self) -> list[str]:
        """Its problems, apart from values that it skipped."""
        return damage_in(self.all_problems)

    def facts(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What every command's JSON says about it."""
        return {
            "name": self.name,
            "status": self.status,
            "dir": self.path and shown(self.path),
            "id": self.id,
            "sweep": self.sweep and self.sweep.id,
            "job": self.sweep and self.sweep.job,
            "parent": self.parent,
            "values": dict(values),
            "overrides": list(self.overrides),
            "commit": self.commit,
            "started": self.started,
            "steps": self.steps,
            "duration": self.duration,
            "last_step_time": self.last_time,
            "result": self.result[0] if len(self.result) == 1 else list(self.result) or None,
            "diverged": self.diverged and dict(zip(("name", "step"), self.diverged, strict=True)),
            "cause": self.cause,
            "problems": self.all_problems,
            "tags": list(self.tags),
            "note": self.note,
            "excluded": self.excluded,
        }


def _waits(state: RunState, summary: Summary) -> float:
    """The seconds between its attempts. One that was killed ended with its last number."""
    if len({segment.attempt for segment in state.segments}) < 2:
        return 0.0
    waits = 0.0
    for before, after in pairwise(attempts_of(state)):
        ended = before.ended or summary.last_times.get(before.number) or before.started
        waits += max(0.0, after.started - ended) if after.started and ended else 0.0
    return waits


def _imported(state: RunState, code: Mapping[str, Any]) -> list[str]:
    if code.get("commit"):
        return [str(each) for each in code.get("imported", ())]
    return [f"{name}:{digest}" for name, digest in sources_of_app(state).items()]


def code_facts(environment: Mapping[str, Any]) -> dict[str, Any]:
    """What a run knows of its repository, and of the changes that it stored."""
    parts = (environment.get(name) for name in ("git", "code"))
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def by_sweep(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Each sweep's jobs by number, and each lone run with its children."""
    sweeps = grouped(entries, lambda e: (e.sweep.id,) if e.sweep else e.parent or e.id or e)
    return [sorted(jobs, key=lambda e: e.sweep.job if e.sweep else 0) for jobs in sweeps]
