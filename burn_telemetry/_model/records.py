"""What a journal holds and a destination receives.

Records are named tuples because workers build one for every `log` call, and nothing immutable is
cheaper to build. Times are seconds since the Unix epoch.

`@event` is all that a new kind of record needs: its JSON form and the checks on reading follow from
its annotations, and `Columns.events` collects it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from burn_telemetry._model.values import Number, Value

END_STATUSES = ("finished", "failed", "interrupted", "preempted", "killed")

#: Any record of a journal. `Record` is the part of them that every destination understands.
Entry = tuple[Any, ...]
#: A name that must lead to a place in the run's `artifacts/` folder.
ArtifactName = Annotated[str, "artifact"]
#: Each kind of event by its `type` in the journal.
EVENTS: dict[str, Any] = {}

_Kind = TypeVar("_Kind", bound=type)


def event(name: str) -> Callable[[_Kind], _Kind]:
    def declare(kind: _Kind) -> _Kind:
        EVENTS[name] = kind
        return kind

    return declare


class Level(IntEnum):
    """How often something is logged. A destination takes its own level and the rarer ones."""

    FIT = 1
    EPOCH = 2
    BATCH = 3

    @classmethod
    def _missing_(cls, value: object) -> Level:
        if isinstance(value, str):
            for level in cls:
                if value.strip().upper() in (level.name, str(level.value)):
                    return level
        raise ValueError(f"unknown level {value!r}: use 'fit' (1), 'epoch' (2) or 'batch' (3)")


class Scalars(NamedTuple):
    """The numbers of one `log` call. `values` may hold NaN, infinities and 64-bit integers."""

    step: int
    epoch: int
    time: float
    level: Level
    counters: Mapping[str, Number]
    names: tuple[str, ...]
    values: tuple[Number, ...]


@event("media")
class Media(NamedTuple):
    """One value that is not a number, in its stored form."""

    step: int
    epoch: int
    time: float
    level: Level
    counters: Mapping[str, Number]
    name: str
    value: Value


@event("params")
class Params(NamedTuple):
    """A `log_params` call: flat names, and values that JSON can hold (or NaN and infinities)."""

    time: float
    values: Mapping[str, Any]


@event("define")
class Definition(NamedTuple):
    """What is known about a metric. `format` is a format spec, such as ".3f"."""

    time: float
    name: str
    unit: str | None = None
    format: str | None = None
    goal: str | None = None
    stage: str | None = None
    reduce: str | None = None


@event("artifact")
class Artifact(NamedTuple):
    """A file or folder, stored at `path` inside the run's folder."""

    time: float
    step: int
    name: str
    path: Path


@event("alias")
class Alias(NamedTuple):
    """`name` now stands for the artifact `existing`."""

    time: float
    name: ArtifactName
    existing: str


@event("epoch")
class EpochEnd(NamedTuple):
    """`epoch` is over, and `step` was its last step."""

    time: float
    step: int
    epoch: int


@event("plan")
class Plan(NamedTuple):
    """How long training is expected to be."""

    time: float
    steps: int | None
    epochs: int | None


class Resumed(NamedTuple):
    """The job started again. What follows comes from its attempt number `attempt`."""

    time: float
    attempt: int


@event("rewind")
class Rewind(NamedTuple):
    """A resumed run went back to a checkpoint: earlier points at `step` and later are void."""

    time: float
    step: int


Record = (
    Scalars | Media | Params | Definition | Artifact | Alias | EpochEnd | Plan | Resumed | Rewind
)


class SweepJob(NamedTuple):
    """A run's place in a sweep: the sweep's id, the job's number and its swept values."""

    id: str
    job: int
    values: Mapping[str, Any]
