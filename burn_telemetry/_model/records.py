"""What a journal holds and a destination receives.

Records are named tuples because workers build one for every `log` call, and nothing immutable is
cheaper to build. Times are seconds since the Unix epoch.

`@event` is all that a new kind of record needs: its JSON form and the checks on reading follow from
its annotations, and `Columns.events` collects it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from burn_telemetry._model.values import Number, Value

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

END_STATUSES = ("finished", "failed", "interrupted", "preempted", "killed", "pruned", "unknown")

#: Any record of a journal. `Record` is the part of them that every destination understands.
Entry = tuple[Any, ...]
#: A name that must lead to a place in the run's `artifacts/` folder.
ArtifactName = Annotated[str, "artifact"]
#: Each kind of event by its `type` in the journal.
EVENTS: dict[str, Any] = {}

_EMPTY: Mapping[str, Any] = MappingProxyType({})
_Kind = TypeVar("_Kind", bound=type)


def event(name: str) -> Callable[[_Kind], _Kind]:
    def declare(kind: _Kind) -> _Kind:
        EVENTS[name] = kind
        return kind

    return declare


class Level(IntEnum):
    """How often something is logged. A destination takes its own level and the rarer ones.

    The levels are `FIT` (1, once in a run), `EPOCH` (2) and `BATCH` (3). Wherever one is asked for,
    its name in any case or its number works too.
    """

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
    """The numbers of one `log` call. `values` may hold NaN, infinities and 64-bit integers.

    Args:
        step: The step.
        epoch: The epoch.
        time: When it was logged, in seconds since 1970.
        level: How often such a call is made.
        counters: The call's other clocks, by name.
        names, values: The metrics and their numbers, in the same order.
        side: Whether the step is a child process's or an attached job's, not the trainer's.
    """

    step: int
    epoch: int
    time: float
    level: Level
    counters: Mapping[str, Number]
    names: tuple[str, ...]
    values: tuple[Number, ...]
    #: Whether the step is not the trainer's, but a child process's or an attached job's.
    side: bool = False


@event("media")
class Media(NamedTuple):
    """One value that is not a number, in its stored form.

    Args:
        step: The step.
        epoch: The epoch.
        time: When it was logged, in seconds since 1970.
        level: How often such a call is made.
        counters: The call's other clocks, by name.
        name: What it was logged as.
        value: Such as an `Image`.
        side: Whether the step is a child process's or an attached job's, not the trainer's.
        static: Whether it holds at every step.
    """

    step: int
    epoch: int
    time: float
    level: Level
    counters: Mapping[str, Number]
    name: str
    value: Value
    #: As in `Scalars`.
    side: bool = False
    #: Whether it holds at every step, so that no rewind or restart takes it off its curve.
    static: bool = False


@event("params")
class Params(NamedTuple):
    """A `log_params` call: flat names, and values that JSON can hold (or NaN and infinities).

    Args:
        time: When it was logged, in seconds since 1970.
        values: The parameters by name.
    """

    time: float
    values: Mapping[str, Any]


@event("define")
class Definition(NamedTuple):
    """What is known about a metric. `format` is a format spec, such as ".3f".

    Args:
        time: When it was logged, in seconds since 1970.
        name: The metric, or a glob.
        unit, format, goal, stage, reduce: As given to `Run.define`, or None.
    """

    time: float
    name: str
    unit: str | None = None
    format: str | None = None
    goal: str | None = None
    stage: str | None = None
    reduce: str | None = None


@event("artifact")
class Artifact(NamedTuple):
    """A file or folder, stored at `path` inside the run's folder.

    Args:
        time: When it was logged, in seconds since 1970.
        step: The step.
        name: Its name in the run.
        path: Where it is stored.
    """

    time: float
    step: int
    name: str
    path: Path


@event("alias")
class Alias(NamedTuple):
    """`name` now stands for the artifact `existing`.

    Args:
        time: When it was logged, in seconds since 1970.
        name: The further name.
        existing: The artifact's name.
    """

    time: float
    name: ArtifactName
    existing: str


@event("epoch")
class EpochEnd(NamedTuple):
    """`epoch` is over, and `step` was its last step.

    Args:
        time: When it was logged, in seconds since 1970.
        step: The step.
        epoch: The epoch.
    """

    time: float
    step: int
    epoch: int


@event("plan")
class Plan(NamedTuple):
    """How long training is expected to be.

    Args:
        time: When it was logged, in seconds since 1970.
        steps, epochs: As given to `Run.expect`, or None.
    """

    time: float
    steps: int | None
    epochs: int | None


class Resumed(NamedTuple):
    """The job started again. What follows comes from its attempt number `attempt`.

    Args:
        time: When it was logged, in seconds since 1970.
        attempt: The number of the new attempt.
    """

    time: float
    attempt: int


@event("rewind")
class Rewind(NamedTuple):
    """The run went back: the points so far at `step` and later are void.

    Those of them that are still on the curves come again: at once after `run.rewind`, and otherwise
    when the restart has passed the steps that it redoes, or has ended. A destination that does not
    follow rewinds can name it in `also_takes`. Unless it also takes `Retract`, it then gets one for
    each `run.rewind` of all names, and one at the first other change in an attempt.

    Only journals of format 1 hold one, and there it spares the points of its own attempt.

    Args:
        time: When it was logged, in seconds since 1970.
        step: The first step that is taken back.
    """

    time: float
    step: int


Record = (
    Scalars | Media | Params | Definition | Artifact | Alias | EpochEnd | Plan | Resumed | Rewind
)


# The kinds below reach only a destination that names them in `also_takes`.


class Retract(NamedTuple):
    """The points so far of these `names`, from `step` to `last_step` inclusive, are void.

    Only the present points of those names and steps follow it. That saves much if, say, each
    restart evaluates at step 0: after a `Rewind` to step 0, the whole run would come again. A
    destination that follows rewinds must still obey `Rewind`.

    Args:
        time: When it was logged, in seconds since 1970.
        names: The metrics.
        step, last_step: The first and the last step that are taken back.
    """

    time: float
    names: tuple[str, ...]
    step: int
    last_step: int


class CurveSummary(NamedTuple):
    """By name, the last, least and greatest value of every curve of numbers, as they are now.

    It comes after points have left the curves, once a restart has passed the steps that it redoes.
    The extremes are None if no value is finite.

    Args:
        time: When it was logged, in seconds since 1970.
        values: The three numbers, by name.
    """

    time: float
    values: Mapping[str, tuple[Number, Number | None, Number | None]]


class ScalarTable(NamedTuple):
    """Many `Scalars` in a row that have the same level, names and counters, as arrays.

    `values` has a line for each of them, and holds every number exactly. It saves most of a row's
    cost. Some rows still come as `Scalars`.

    Args:
        steps, epochs, times: One item for each row.
        level: How often such a call is made.
        counters: An array for each counter.
        names: The names of the columns of `values`.
        values: The numbers.
    """

    steps: NDArray[np.int64]
    epochs: NDArray[np.int64]
    times: NDArray[np.float64]
    level: Level
    counters: Mapping[str, NDArray[Any]]
    names: tuple[str, ...]
    values: NDArray[np.float64]

    @property
    def time(self) -> float:
        """The time of the last row."""
        return float(self.times[-1])

    def rows(self, chosen: slice | list[int] = slice(None)) -> list[Scalars]:
        """The rows as `Scalars`.

        Args:
            chosen: A slice or a list of the rows' indices. By default, all.
        """
        arrays = (self.steps, self.epochs, self.times, self.values, *self.counters.values())
        rows = []
        for step, epoch, time, values, *ticks in zip(
            *(array[chosen].tolist() for array in arrays), strict=True
        ):
            counters = dict(zip(self.counters, ticks, strict=True))
            rows.append(Scalars(step, epoch, time, self.level, counters, self.names, tuple(values)))
        return rows


def length_of(record: object) -> int:
    """How many records this one stands for."""
    return len(record.steps) if type(record) is ScalarTable else 1


@event("configured")
class ConfiguredDefinition(Definition):
    """A definition from the config, which yields to one made in code."""

    __slots__ = ()


@event("start")
class Start(NamedTuple):
    """Opens a journal. On disk it also has the other fields of `RunIdentity`."""

    time: float
    attempt: int
    format: int
    overrides: Sequence[str] = ()
    environment: Mapping[str, Any] = _EMPTY
    objective: str | None = None
    #: How far each attached journal had got, as in `Rollback`.
    attached: Mapping[str, int] = _EMPTY


@event("end")
class End(NamedTuple):
    """Closes a journal. `error` is the traceback or cause of an attempt that did not finish."""

    time: float
    status: str
    error: str | None = None


@event("rollback")
class Rollback(NamedTuple):
    """`run.rewind`: what was logged so far at `step` and later leaves the curves.

    `names` are globs that limit it. `attached` is how far each attached journal had got. A
    destination that takes it and sets `follows_rewinds = False` works out itself which points stay.

    Args:
        time: When it was logged, in seconds since 1970.
        step: The first step that is taken back.
        names: Globs, or None for all names.
        attached: The size of each attached job's journal.
    """

    time: float
    step: int
    names: Sequence[str] | None = None
    attached: Mapping[str, int] = _EMPTY


@event("started_over")
class StartedOver(NamedTuple):
    """This attempt trains from scratch: the points of all earlier attempts leave the curves.

    So do the attached ones that were there when it started.
    """

    time: float


@event("result")
class Result(NamedTuple):
    """What the job's function returned."""

    time: float
    value: Number | Sequence[Number] | None


@event("problem")
class Problem(NamedTuple):
    """Something that was logged is not stored, or may not be. `dropped` counts lost records."""

    time: float
    text: str
    dropped: int = 0


@event("alert")
class Alert(NamedTuple):
    """An incident. `kind` is non_finite, stall, died, delivery or user.

    Args:
        time: When it was logged, in seconds since 1970.
        kind: What raised it.
        text: What happened.
        level: "info", "warning" or "error".
        step: The step.
        rank: The rank that it is about.
        name: The metric that it is about, if any.
    """

    time: float
    kind: str
    text: str
    level: str = "warning"
    step: int | None = None
    rank: int = 0
    name: str | None = None


@event("span")
class Span(NamedTuple):
    """One timed stretch of work that began at `time`. Ids are in hexadecimal, as in OTLP.

    Args:
        time: When it began.
        step: The step.
        name: The phase.
        seconds: How long it took.
        trace_id, span_id, parent_id: Its place in a trace.
        error: What was raised inside it, if anything.
        attributes, scope, kind: As in OpenTelemetry.
    """

    time: float
    step: int
    name: str
    seconds: float
    trace_id: str
    span_id: str
    parent_id: str | None = None
    error: str | None = None
    attributes: Mapping[str, Any] = _EMPTY
    scope: str | None = None
    kind: str = "internal"


@event("span_totals")
class SpanTotals(NamedTuple):
    """By name, `[count, seconds]` of all spans in the `seconds` since the last such record.

    Args:
        time: When it was logged, in seconds since 1970.
        step: The step.
        seconds: The length of the period.
        totals: The count and the seconds, by name.
    """

    time: float
    step: int
    seconds: float
    totals: Mapping[str, Sequence[Number]]


@event("artifact_facts")
class ArtifactFacts(NamedTuple):
    """More about the artifact now called `name`. A field that is None stays as it was.

    `reference` is where it is, if it was not copied into the run.
    """

    time: float
    name: str
    digest: str | None = None
    size: int | None = None
    metadata: Mapping[str, Any] | None = None
    reference: str | None = None


@event("artifact_kept")
class ArtifactKept(NamedTuple):
    """`name` is being stored again, and its files so far are now the artifact `kept_as`."""

    time: float
    name: str
    kept_as: ArtifactName


@event("artifact_removed")
class ArtifactRemoved(NamedTuple):
    """An artifact or alias was removed on purpose."""

    time: float
    name: str


@event("artifact_content")
class ArtifactContent(NamedTuple):
    """What the artifact `name` holds from now on. An earlier digest no longer counts.

    `files` are the files of a folder. `has_step` is false if its process had logged no step, and
    `in_place` is true if the app saved it in `artifacts/` itself.
    """

    time: float
    name: ArtifactName
    size: int
    files: Sequence[str] | None = None
    has_step: bool = True
    in_place: bool = False


@event("artifact_changing")
class ArtifactChanging(NamedTuple):
    """The files of `name` are about to be replaced or, with `leaving`, removed."""

    time: float
    name: ArtifactName
    leaving: bool = False


@event("outputs_removed")
class OutputsRemoved(NamedTuple):
    """`clean` removed these files of destinations. The paths are relative to the run's folder."""

    time: float
    files: Sequence[str]


@event("artifact_use")
class ArtifactUse(NamedTuple):
    """An input of the job, with `run_id` and `name` if a run stored it.

    A later record with the same `time` and `path` replaces it, as when the digest is ready.
    """

    time: float
    path: str
    digest: str | None = None
    run_id: str | None = None
    name: str | None = None


@event("label")
class Label(NamedTuple):
    """An edit after the fact. A field that is None stays as it was."""

    time: float
    tag: Sequence[str] = ()
    untag: Sequence[str] = ()
    note: str | None = None
    name: str | None = None
    excluded: bool | None = None
    completed: bool | None = None


class SweepJob(NamedTuple):
    """A run's place in a sweep: the sweep's id, the job's number and its swept values."""

    id: str
    job: int
    values: Mapping[str, Any]
