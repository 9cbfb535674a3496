"""The base class of destinations, and what a destination knows about its run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from burn_telemetry._journal import unfetched
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.options import check_options, option, option_values
from burn_telemetry._model.records import Level
from burn_telemetry._model.stages import STAGES
from burn_telemetry._model.values import KINDS, Value
from burn_telemetry.records import Definition, Record


@dataclass(kw_only=True)
class RunInfo(RunIdentity):
    """One rank of a run as one destination sees it: its identity, and that destination's notes.

    Secrets are already removed from it.

    Attributes:
        id, name, dir, started, project, tags, sweep: Which run it is.
        parent, child: For a child run, its parent's id and the keywords that tell it apart.
        config, overrides, choices, objective, environment: How it was made.
        rank, world_size, host, device: Where it runs.
        key: The destination's key, as in `logger.<key>`.
        state: The destination's own notes, in JSON types. They are stored after each `flush`, so at
            `open` they describe exactly what had been delivered. Empty the first time. They are
            read from a folder that may be someone else's: never take a path or address from them.
        replay: Set it in `open` to receive the run from its start, whatever was delivered before.
        definitions, params: All so far, those of the batch being written included.
        error, ended: Set before `close`: the traceback or cause of a run that did not finish, and
            when it ended.
        files: The files it writes, each with the size that is delivered; stored like `state`, with
            checksums. If one is later found changed or missing, `open` gets an empty `state` and
            the whole run follows. So a copy of a run's folder never cuts the original's file short.
        files_edited: Set it after changing bytes that were already delivered, which is then no
            damage.
        attached_job: While `write` has the values of an attached job, its number. Otherwise None.
            They are ordinary `Scalars` and `Media`, and can be at any step.
        from_rank: While `write` has values that only another rank logs, that rank. Otherwise None.
            With "all" in `also_takes`, all of that rank's points come, and its starts, rewinds and
            ends.
        resending: While refused records are sent again, the `part` that their `DeliveryError`
            named. Otherwise None.
    """

    key: str = ""
    state: dict[str, Any] = field(default_factory=dict)
    replay: bool = False
    definitions: dict[str, Definition] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    ended: float | None = None
    files: dict[Path, int] = field(default_factory=dict)
    files_edited: bool = False
    attached_job: int | None = None
    from_rank: int | None = None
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

    def fetch(self, path: Path) -> Path:
        """Returns an artifact's path, once what a restart has left in the bucket is downloaded.

        Args:
            path: The `path` of an `Artifact`. It may still be absent, if it has been removed.
        """
        return unfetched.fetch(path)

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
    is called again for the same run, followed by the records that were not yet delivered. If
    the run's folder is moved, `close("running")` and `open` follow.

    To check options, raise `ConfigError` in `__post_init__`, after calling this class's.

    Attributes:
        kinds: The kinds of value it can show, such as `(bt.Text, bt.Image)`. By default, all.
            Others are left out, with one notice for each kind.
        also_takes: The further classes of `burn_telemetry.records` that it wants: `Alert`, `Span`,
            `SpanTotals`, `ScalarTable`, `Retract`, `CurveSummary`, `Rollback` or `Archetype`. With
            "all", every record of the journal comes, one by one and as stored; the kinds that are
            not in that module may change.
        follows_rewinds: False if it cannot take points back. Each point then comes once, and
            `Rewind`, `Retract` or `CurveSummary` in `also_takes` only tell it what has changed.
        requires: The modules it needs, each with the `pip install` argument that brings it, as in
            `{"mysdk": "mysdk>=2"}`. They are imported when the run starts, so that a missing one
            fails before training, and no import races with the program's own or with a fork.
        needs_own_process: True runs it in a helper process, for an SDK that would hold the
            training's GIL. The class must be importable.
        address_options: The options that say where records go. When one changes, the new address
            gets the whole run.
        project_options: The options that `telemetry.project` stands in for. In a run that has a
            project, `sync` does not fill them from `ambient_options`, since the project wins over
            the environment.
        secret_options: The options whose whole value is a secret, whatever their names are. They
            are never stored.
        ends_with_process: True if nothing of it outlasts the training's process, so that `sync`
            leaves it alone.
        trial_options: Options under which it leaves no trace outside its run, such as
            `{"mode": "offline"}`. `check` then writes a point to it.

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

    kinds: ClassVar[tuple[type[Value], ...]] = KINDS
    requires: ClassVar[Mapping[str, str]] = {}
    needs_own_process: ClassVar[bool] = False
    address_options: ClassVar[tuple[str, ...]] = ()
    project_options: ClassVar[tuple[str, ...]] = ()
    secret_options: ClassVar[tuple[str, ...]] = ()
    also_takes: ClassVar[tuple[type | str, ...]] = ()
    follows_rewinds: ClassVar[bool] = True
    ends_with_process: ClassVar[bool] = False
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
            records: In the order logged. Ignore the kinds that you do not know, and read fields by
                name, as later releases may add more.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement write(records)")

    def flush(self) -> None:
        """Returns once all that was written would survive this process."""

    def close(self, status: str) -> None:
        """Records the run's final status and lets go of everything.

        Args:
            status: Such as "finished", "failed" or "killed". Later releases may add others.
                "running" means that delivery breaks off while the run goes on.
        """

    def diagnose(self) -> Sequence[str]:
        """What would go wrong in a real run, for `burn-telemetry check`. Leaves no trace.

        If a class does not define it, `check` opens and closes a trial run.
        """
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
