"""Everything one run logged."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from burn_telemetry._journal import fetched, unfetched
from burn_telemetry._journal.blocks import object_array
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.alerts import distinct
from burn_telemetry._model.formatting import html_table, number
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.records import Alert, ArtifactUse
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._model.values import Number
from burn_telemetry._read.attempts import Attempt, attempts_in, attempts_of
from burn_telemetry._read.columns import Columns, Series
from burn_telemetry._read.facts import SpanStats
from burn_telemetry._read.state import RunState, labels_of
from burn_telemetry._read.stats import Divergence, decides_divergence, divergence, stats_of_curve
from burn_telemetry._read.summary import summarize

if TYPE_CHECKING:
    import pandas as pd

PANDAS = {"pandas": "burn-telemetry[pandas]"}
_NAMES_IN_A_NOTEBOOK = 50


def unknown_name(name: str, names: Iterable[str]) -> str:
    """The message for a name that was never logged."""
    known = sorted(names)
    near = difflib.get_close_matches(name, known, 5) or [n for n in known if name in n][:5]
    if near:
        return f"nothing is logged as {name!r}; did you mean {', '.join(map(repr, near))}?"
    listed = ", ".join(map(repr, known[:20])) + (", ..." if len(known) > 20 else "")
    return f"nothing is logged as {name!r}; the names are: {listed or 'none'}"


class _FetchedPaths(Mapping[str, Path]):
    """Local paths by name. A file is downloaded only when its path is asked for."""

    def __init__(self, paths: dict[str, Path]) -> None:
        self._paths = paths

    def __getitem__(self, name: str) -> Path:
        return fetched.local(unfetched.fetch(self._paths[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return repr({name: fetched.shown(path) for name, path in self._paths.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        if any(map(fetched.origin_of, self._paths.values())):  # another process has no such view
            return dict, (list(self.items()),)
        return type(self), (self._paths,)


class History:
    """A run as it was when it was read. `bt.load` and `Memory.history` make one.

    Attributes:
        name, id, dir, tags, note: Which run it is.
        sweep: The sweep's `id`, the `job` and the swept `values`, or None.
        status, error: How it ended, and the traceback or cause.
        result: What the job's function returned, if that was a number or several.
        config, overrides, params, environment: How it was made.
        ranks: By name, the rank that logged it, if that is not 0.
        definitions: What `define` said, by name.
        artifacts: The path of each artifact or alias, by name.
        inputs: What `use_artifact` recorded: `path`, `digest`, and `run_id` and `name` if a run
            stored it.
        problems: Damage, losses and skipped values.
    """

    def __init__(
        self,
        run: RunIdentity,
        status: str,
        columns: Columns,
        problems: Iterable[str] = (),
        *,
        error: str | None = None,
        _state: RunState | None = None,
    ) -> None:
        labels = _state.labels if _state else labels_of(run, ())
        self.name = labels.name
        self.id = run.id
        #: Its folder as a `Path`, or its URL as a string.
        self.dir: Any = fetched.url_or_path(run.dir)
        self.status = status
        #: The traceback or cause of a run that did not finish.
        self.error = error
        self.config = run.config
        self.overrides = run.overrides
        self.environment = run.environment
        self.sweep = run.sweep
        self.tags = labels.tags
        self.note = labels.note
        #: What the job's function returned, if that was a number or several.
        self.result: Number | Sequence[Number] | None = _state.result if _state else None
        #: What the job said that it used, with `run.use_artifact`.
        self.inputs: list[ArtifactUse] = columns.facts.inputs()
        self.params = columns.params
        self.definitions = columns.definitions
        ledger = columns.facts.ledger(RunFolder(run.dir), run.rank, stored=_state is not None)
        paths = {name: Path(realpath(path)) for name, path in ledger.paths(run.rank).items()}
        #: Artifact or alias to its stored file or folder, which is fetched if it is elsewhere.
        self.artifacts: Mapping[str, Path] = paths
        if fetched.origin_of(run.dir) or unfetched.may_be_in(run.dir):
            self.artifacts = _FetchedPaths(paths)
        #: Damage found while reading; everything intact around it is here.
        self.problems = list(problems)
        #: The names that rank 0 never logged, each with the rank whose curve stands for it.
        self.ranks = {name: lender.rank for name, lender in columns.borrowed.items()}
        self._columns = columns
        self._run = run
        self._state = _state

    def __repr__(self) -> str:
        return f"<History {self.name!r}: {self.status}, {len(self.names)} names>"

    def _repr_html_(self) -> str:
        """For a notebook: a row for each name, with its last value."""
        rows = []
        for name in self.names[:_NAMES_IN_A_NOTEBOOK]:
            series, definition = self._columns.unresolved(name), self.definitions.get(name)
            last, spec = series.value.item(-1), definition.format if definition else None
            shown = number(last, spec) if isinstance(last, int | float) else "(not a number)"
            rows.append([name, f"{len(series):,}", str(series.step[-1]), shown])
        caption = f"{self.name}: {self.status}"
        if len(rows) < len(self.names):
            caption += f". The first {len(rows)} of {len(self.names):,} names"
        return html_table(caption, ["name", "points", "last step", "last value"], rows)

    @cached_property
    def names(self) -> list[str]:
        """The names of all that was logged."""
        return self._columns.names()

    @cached_property
    def last(self) -> dict[str, Any]:
        """Each name's most recent value."""
        columns = self._columns
        return {s.name: columns.resolve(s.value.item(-1)) for s in columns.many(self.names)}

    @cached_property
    def attempts(self) -> list[Attempt]:
        """One for each time that the job was started."""
        if self._state is not None:
            return attempts_of(self._state)
        return attempts_in(self._columns.facts, self._run, self.status, self.error)

    @cached_property
    def diverged(self) -> Divergence | None:
        """Where a loss or a metric with a goal turned non-finite and stayed so."""
        objective, metrics = self._run.objective, {}
        for name in self._columns.number_names():
            if decides_divergence(name, self.definitions.get(name), objective):
                values, rows = self._columns.number_curve(name)
                if len(values):
                    metrics[name] = stats_of_curve(values, rows)
        return divergence(metrics, self.definitions, objective)

    @cached_property
    def alerts(self) -> list[Alert]:
        """Every alert, oldest first, with its `kind`, `step`, `rank`, `name` and `text`."""
        found = self._columns.events(Alert)
        if state := self._state:
            found += [note for note in state.notes if isinstance(note, Alert)]
            for rank in sorted({segment.rank for segment in state.segments} - {self._run.rank}):
                found += summarize(state.folder, state.segments, rank).alerts
        return distinct(found)

    def spans(self) -> dict[str, SpanStats]:
        """By name, the `count`, `total` seconds and `share` of the time of this rank's spans."""
        return self._columns.facts.spans()

    def series(self, name: str, all: bool = False) -> Series:
        """The curve of one name, with its steps, epochs, times and counters.

        Args:
            name: What it was logged as.
            all: Also the points that were replaced, rewound or abandoned, in the order logged.

        Example:
            >>> bt.load("runs/a").series("loss").value.tolist()
            [1.0, 0.5, 0.25]
        """
        series = self._columns.unresolved(name, all)
        if not len(series):
            if name in self._columns.logged_names():
                raise ValueError(f"every point of {name!r} was rewound: all=True gives them")
            raise ValueError(unknown_name(name, self.names))
        if series.value.dtype != object:
            return series
        values = object_array([self._columns.resolve(value) for value in series.value])
        return dataclasses.replace(series, value=values)

    def to_frame(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """One row a point: `name`, `step`, `epoch`, `time`, `value`, and `counters/<name>`.

        Args:
            names: By default, all numbers. Other values come only when they are named.
        """
        require_modules("to_frame", PANDAS)
        import pandas as pd

        if names is None:
            every = list(map(numbers_only, self._columns.many(self.names)))
        else:
            every = [self.series(n) for n in ([names] if isinstance(names, str) else names)]
        every = [series for series in every if len(series)]
        if not every:
            return pd.DataFrame(columns=["name", "step", "epoch", "time", "value"])
        lengths = list(map(len, every))
        table = {"name": object_array([series.name for series in every]).repeat(lengths)}
        for field in ("step", "epoch", "time", "value"):
            table[field] = np.concatenate([getattr(series, field) for series in every])
        for name in dict.fromkeys(name for series in every for name in series.counters):
            columns = [
                s.counters[name] if name in s.counters else np.full(len(s), np.nan) for s in every
            ]
            table[f"counters/{name}"] = np.concatenate(columns)
        return pd.DataFrame(table)


def numbers_only(series: Series) -> Series:
    if series.value.dtype != object:
        return series
    keep = np.array([isinstance(value, int | float) for value in series.value], bool)
    counters = {name: column[keep] for name, column in series.counters.items()}
    attempt = series.attempt[keep]
    clocks = (series.step[keep], series.epoch[keep], series.time[keep])
    return Series(
        series.name,
        series.value[keep].astype(float),
        *clocks,
        counters,
        attempt,
        series.elapsed[keep],
    )
