"""The base class of destinations, and what a destination knows about its run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.options import check_options, option, option_values
from burn_telemetry._model.records import Level
from burn_telemetry._model.stages import STAGES
from burn_telemetry._model.values import KINDS, Value
from burn_telemetry.records import Definition, Record


@dataclass(kw_only=True)
class RunInfo(RunIdentity):
    """One rank of a run as one destination sees it: its identity, and that destination's notes."""

    #: The destination's key, as in `logger.<key>`.
    key: str = ""
    #: The destination's own notes, in JSON types. They are stored with the cursor after each
    #: `flush`, so at `open` they describe exactly what had been delivered. Empty the first time.
    state: dict[str, Any] = field(default_factory=dict)
    #: Set it in `open` to receive the journal from its start, whatever was delivered before.
    replay: bool = False
    #: All definitions and parameters so far, those of the batch being written included.
    definitions: dict[str, Definition] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    #: Set before `close`: the traceback or cause of a run that did not finish, and when it ended.
    error: str | None = None
    ended: float | None = None
    #: The files it writes, each with the size that is delivered; stored like `state`. If their
    #: bytes are later found changed, it is opened with an empty `state` and gets the whole run.
    files: dict[Path, int] = field(default_factory=dict)
    #: Set it after changing bytes that were already delivered, which is then no damage.
    files_edited: bool = False
    #: While `write` has the records of an attached job: its number.
    attached_job: int | None = None
    #: While `write` has metrics that only another rank logs: that rank. Otherwise None.
    from_rank: int | None = None
    #: While refused records are sent again: the `part` that their `DeliveryError` named.
    resending: str | None = None

    @property
    def provisional(self) -> bool:
        """Set it when delivery is a stand-in, such as offline: `sync` then asks `needs_resync`."""
        return bool(self.state.get("provisional"))

    @provisional.setter
    def provisional(self, value: bool) -> None:
        self.state["provisional"] = value

    def progress(self) -> None:
        """Says from within a long call that work is advancing, so `close` keeps waiting."""

    def wait_for_delivery(self) -> None:
        """Returns once this destination has taken all that is logged. Not for its own methods."""

    def records(self) -> Iterator[Sequence[Record]]:
        """For `close`: the whole run in batches, less its void points. The points come last."""
        return iter(())

    def stage_of(self, name: str) -> tuple[str | None, str]:
        """A metric's stage and its name within it: "val/loss" gives ("valid", "loss").

        Args:
            name: The metric's whole name.
        """
        head, _, rest = name.partition("/")
        implied = STAGES.get(head.lower()) if rest else None
        definition = self.definitions.get(name)
        if definition is None or not definition.stage:
            return implied, rest if implied else name
        stage = STAGES.get(definition.stage.lower(), definition.stage)
        return stage, rest if rest and stage in (implied, head) else name


@dataclass(kw_only=True)
class Destination:
    """Somewhere a run's records go: a dataclass of options with four methods.

    One worker thread calls `open`, then `write` and `flush` in turn, then `close`. A call that
    raises is repeated with the same arguments, so `write` should take a batch whole or not at all.
    Records count as delivered once a later `flush` has returned. After a crash or a resume, `open`
    is called again for the same run, followed by the records that were not yet delivered.

    Args:
        level: The most frequent level taken: fit, epoch, batch.
        include: Globs on names. If any is given, only matches are taken.
        exclude: Globs on names that are left out.
        ranks: `zero` gives one curve a name: rank 0's, or else that of the lowest rank that logs
            it. With `all`, every rank delivers its own.
    """

    level: Level | str | int = option("batch", "The most frequent level taken: fit, epoch, batch.")
    include: Sequence[str] = option((), "Globs on names. If any is given, only matches are taken.")
    exclude: Sequence[str] = option((), "Globs on names that are left out.")
    ranks: Literal["zero", "all"] = option(
        "zero",
        "`zero` gives one curve a name: rank 0's, or else that of the lowest rank that logs it. "
        "With `all`, every rank delivers its own.",
    )

    #: The kinds of value it can show. Others are left out, with one notice for each kind.
    kinds: ClassVar[tuple[type[Value], ...]] = KINDS
    #: Modules it needs, each with the `pip install` argument that brings it. They are imported
    #: when the run starts, so that no import races with the program's own or with a fork.
    requires: ClassVar[Mapping[str, str]] = {}
    #: Runs in a helper process, for an SDK that would hold the training's GIL.
    needs_own_process: ClassVar[bool] = False
    #: The options that say where records go. When one changes, delivery starts from the beginning.
    address_options: ClassVar[tuple[str, ...]] = ()
    #: The options that `telemetry.project` stands in for. In a run that has a project, `sync` does
    #: not fill them from `ambient_options`, since the project wins over the environment.
    project_options: ClassVar[tuple[str, ...]] = ()
    #: Options whose whole value is a secret, whatever their names are.
    secret_options: ClassVar[tuple[str, ...]] = ()
    #: What it wants beyond `Record` and `kinds`: classes of records and values, or "all".
    also_takes: ClassVar[tuple[type | str, ...]] = ()
    #: False if it cannot take points back. It then gets no `Rewind`, and each point once.
    follows_rewinds: ClassVar[bool] = True
    #: True if nothing of it outlasts the training's process, so that `sync` leaves it alone.
    ends_with_process: ClassVar[bool] = False
    #: Options under which it leaves no trace outside its run. `check` then writes a point to it.
    trial_options: ClassVar[Mapping[str, Any] | None] = None
    #: Set by `sync`: the options that it filled from the run's `ambient_options`, as they were.
    _before_recall: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def interval(self) -> float:
        """Seconds between deliveries while the run is open."""
        return 1.0

    def open(self, run: RunInfo) -> None:
        """Gets ready for a run's records.

        Args:
            run: The run, with the notes that this destination has kept in its `state`.
        """

    def write(self, records: Sequence[Record]) -> None:
        """Takes a batch of records.

        Args:
            records: In the order logged. Ignore the kinds that you do not know.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement write(records)")

    def flush(self) -> None:
        """Returns once all that was written would survive this process."""

    def close(self, status: str) -> None:
        """Records the run's final status and lets go of everything.

        Args:
            status: Such as "finished", "failed" or "killed". Later releases may add others.
        """

    def diagnose(self) -> Sequence[str]:
        """What would go wrong in a real run, for `burn-telemetry check`. Leaves no trace."""
        return ()

    def ambient_options(self, environ: Mapping[str, str]) -> Mapping[str, Any]:
        """The values that unset options take from `environ` and from the working folder.

        They are stored when the run starts, and `sync` sets them as options, so that it reaches
        the same place from any shell. Leave credentials out. It must be quick and must not raise.

        Args:
            environ: The environment variables to read, in place of `os.environ`.
        """
        return {}

    def before_open(self, run: RunInfo) -> None:
        """Called on the starting thread, before the worker that will call `open` exists.

        Args:
            run: The run that `open` will get.
        """

    def after_interval(self) -> None:
        """Called after each round of delivery while the run is open, even one without records."""

    def needs_resync(self, state: Mapping[str, Any]) -> bool:
        """For `sync`: whether one that closed as `provisional` can now do better.

        Args:
            state: The notes that it kept in `run.state`.
        """
        return False

    def needs_trust(self, run_dir: Path) -> str | None:
        """Why these options must not be used unasked if they came from someone else's run.

        Args:
            run_dir: The folder of the run from which the options were read.
        """
        for name, value in option_values(self).items():
            if isinstance(value, Path) and not value.resolve().is_relative_to(run_dir.resolve()):
                return f"its {name} is outside the run's folder ({value})"
        return None
