"""`load_sweep`: a sweep for notebooks and scripts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from burn_telemetry._compare import figure, labels, leaderboard
from burn_telemetry._compare.bands import Curves, curves_of
from burn_telemetry._compare.diff import diff
from burn_telemetry._compare.discovery import Finder, existing_folder
from burn_telemetry._compare.effects import effects_of
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.frames import PointFrame
from burn_telemetry._compare.ranking import rank
from burn_telemetry._compare.tables import leaderboard_table
from burn_telemetry._compare.verdict import verdict_of
from burn_telemetry._compare.wording import census
from burn_telemetry._journal import fetched
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import html_table
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import damage_in, warn
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import PANDAS, History
from burn_telemetry._read.load import load
from burn_telemetry._read.state import read_state

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from burn_telemetry._compare.rebuild import Rebuilt

_ROWS_IN_A_NOTEBOOK = 30


def load_sweep(
    sweep_dir: str | os.PathLike[str],
    *more: str | os.PathLike[str],
    where: str | Iterable[str] = (),
) -> Sweep:
    """All runs below some folders, and the jobs that have none. They may still be going.

    Args:
        sweep_dir: A sweep, a run, or any folder above them, as a path or a URL.
        more: Further folders, whose runs are taken together with those.
        where: Filters such as "lr>=1e-3", all of which must hold.

    Example:
        >>> [history.status for history in bt.load_sweep("runs/a").runs]
        ['finished']
    """
    finder = Finder(sweep_dir, *more, where=_as_list(where))
    entries = finder.read()
    warn_of_damage(entries)
    sweep = Sweep(finder.roots[0].absolute(), entries)
    sweep.finish_with = [left.command for left in finder.unfinished]
    return sweep


def warn_of_damage(entries: Iterable[Entry]) -> None:
    for entry in entries:
        where = fetched.shown(str(entry.dir))
        if damage := damage_in(entry.problems):
            damaged = f"the run in {where} is damaged, and the rest was read: "
            warn(damaged * bool(entry.id) + damage[0])
        if entry.copies:
            warn(f"the run in {where} has the same id as the one in {entry.copies[0]}")


class Sweep:
    """The runs below a folder. `load_sweep` makes one.

    Attributes:
        dir: The folder, or its URL.
        runs: A `History` for each job, read when it is first used.
        finish_with: For each sweep that has jobs left, the shell command that runs them.
    """

    def __init__(self, dir: Path, entries: list[Entry]) -> None:
        #: A `Path`, or a URL as a string.
        self.dir: Any = fetched.url_or_path(dir)
        self._root = dir
        #: A `History` for each job, read when it is first used.
        self.runs: Sequence[History] = _Histories(dir, entries)
        #: For each sweep that has jobs left, the shell command that runs them.
        self.finish_with: list[str] = []
        self._entries = entries

    def __repr__(self) -> str:
        return f"<Sweep of {len(self._entries)} runs in {self.dir}>"

    def _repr_html_(self) -> str:
        """The top of the leaderboard."""
        ranking = rank(self._entries, guess=True)
        caption = census(self._entries)
        if ranking.ranked:
            columns = leaderboard.ranked_columns(ranking, _ROWS_IN_A_NOTEBOOK)
            count, caption = (
                len(ranking.groups or ranking.ranked),
                f"{caption}. {verdict_of(ranking).heading}",
            )
        else:
            columns = leaderboard.last_values(self._entries[:_ROWS_IN_A_NOTEBOOK])
            count = len(self._entries)
        if count > _ROWS_IN_A_NOTEBOOK:
            caption += f". The first {_ROWS_IN_A_NOTEBOOK} of {count:,} lines; summary() has all"
        shown = [column for column in columns if column.is_shown]
        rows = zip(*(column.cells for column in shown), strict=True)
        return html_table(f"{caption}.", [column.title for column in shown], rows)

    def summary(
        self,
        metric: str | Sequence[str] | None = None,
        *,
        goal: str | None = None,
        at: str | None = None,
        over: str | Sequence[str] = (),
        by: str = "best",
        stat: str = "mean",
        each: bool = False,
        columns: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """The leaderboard, best first: one row a run, with each metric's last value.

        While runs are still going it is provisional: at the budget that all have reached, with
        seeds averaged. The frame's `attrs` holds what `compare` says beside its table.

        Args:
            metric: What to rank by. Further ones are shown at the step that the first picks.
            goal: "min" or "max", in place of the first metric's declared goal.
            at: A budget, such as "step=1000", "token=1e9", "elapsed=2h" or "common".
            over: Keys such as "seed". A row is then a group of runs that differ only in these.
            by: Whether a run's "best" or "last" value counts.
            stat: How to average: "mean", "median" or "iqm".
            each: Rank a job's children, and the seeds of a live sweep, one by one.
            columns: Keys to show in place of the metrics' last values.
        """
        require_modules("summary", PANDAS)
        import pandas as pd

        options: dict[str, Any] = {"goal": goal, "by": by, "at": at, "stat": stat, "each": each}
        ranking = rank(self._entries, _as_list(metric), over=_as_list(over), guess=True, **options)
        verdict, table = verdict_of(ranking), leaderboard_table(ranking, _as_list(columns))
        unused = stat != "mean" and not (ranking.over or ranking.child_keys)
        for note in [*verdict.notes, *["stat has no effect without over"] * unused]:
            warn(note)
        whole = ["rank"] if ranking.over else ["rank", "best_step", "steps"]
        frame = pd.DataFrame(table).astype(dict.fromkeys(whole, "Int64"))
        frame.attrs.update(verdict._asdict(), provisional=ranking.is_provisional)
        return frame

    def effects(
        self,
        metric: str | None = None,
        *,
        goal: str | None = None,
        at: str | None = None,
        over: str | Sequence[str] = (),
        by: str = "best",
    ) -> pd.DataFrame:
        """Which keys mattered, most first: each key's `share`, and the `mean` at each `value`.

        Args:
            metric: The score.
            goal, at, by: As for `summary`.
            over: Keys that count as noise, as those named like a seed do anyway.
        """
        require_modules("effects", PANDAS)
        import pandas as pd

        found = effects_of(
            rank(self._entries, _as_list(metric), goal=goal, by=by, at=at, over=_as_list(over))
        )
        for note in found.notes:
            warn(note)
        return pd.DataFrame(found.table())

    def curves(
        self, metric: str, *, x: str = "step", over: str | Sequence[str] = ()
    ) -> pd.DataFrame:
        """The curves of a metric: a row for each point of each run, or of each group's mean.

        The columns are the keys that vary, the clock, `value`, `std`, `n`, and the 95% interval
        `ci_low` to `ci_high`.

        Args:
            metric: The metric's name.
            x: The clock: "step", "epoch", "elapsed", or a counter such as "token".
            over: Keys such as "seed". Runs that differ only in these are averaged.
        """
        require_modules("curves", PANDAS)
        import pandas as pd

        return pd.DataFrame(self._curves(metric, x, over).table())

    def plot(
        self,
        metric: str,
        *,
        x: str = "step",
        over: str | Sequence[str] = (),
        ax: Axes | None = None,
        band: str = "std",
        log: bool = False,
    ) -> Axes:
        """Draws `curves` with matplotlib, and returns the axes.

        Args:
            metric: The metric's name.
            x, over: As for `curves`.
            ax: Where to draw. By default, in a new figure.
            band: "std" for the standard deviation, or "ci" for the 95% interval of the mean.
            log: Put the values on a logarithmic scale.
        """
        require_modules("plot", figure.MATPLOTLIB)
        curves = self._curves(metric, x, over)
        axes = ax or figure.new_axes()
        figure.draw(curves, self._entries, axes, band=band, log=log)
        if ax is None:
            figure.make_room(axes)
        return axes

    def _curves(self, metric: str, x: str, over: str | Sequence[str]) -> Curves:
        curves = curves_of(self._entries, metric, x, _as_list(over))
        for note in curves.notes:
            warn(note)
        return curves

    def to_frame(
        self, names: Iterable[str] | None = None, *, all: bool = False, rank: int | str = 0
    ) -> pd.DataFrame:
        """One row a number: its run, the swept keys, and the columns of `History.to_frame`.

        Args:
            names: Metrics, or globs on them. By default, all.
            all: Also the points that were replaced or rewound.
            rank: The rank to read, or "all".
        """
        require_modules("to_frame", PANDAS)
        import pandas as pd

        table = PointFrame(self._entries, _as_list(names), all=all, rank=rank)
        if not (pieces := list(table.pieces())):
            return pd.DataFrame(columns=table.titles)
        labels, arrays = zip(*pieces, strict=True)
        split = len(labels[0])
        lengths = [len(columns[0]) for columns in arrays]
        curves = pd.DataFrame(list(labels), columns=table.titles[:split])
        columns: dict[str, Any] = {t: curves[t].array.repeat(lengths) for t in curves.columns}
        parts = zip(table.titles[split:], zip(*arrays, strict=True), strict=True)
        return pd.DataFrame(columns | {t: np.concatenate(part) for t, part in parts}, copy=False)

    def diff(self) -> pd.DataFrame:
        """A row for each key of the config, logging, code and packages in which the runs differ."""
        require_modules("diff", PANDAS)
        import pandas as pd

        runs = [entry for entry in self._entries if entry.id]
        sections = diff(runs)
        rows = [
            {(name, key): value for name, own in sections.items() for key, value in own[i].items()}
            for i in range(len(runs))
        ]
        frame = pd.DataFrame(rows, index=[entry.where for entry in runs], dtype=object).T
        frame.index = pd.MultiIndex.from_tuples(list(frame.index), names=["section", "key"])
        return frame

    def export_media(
        self,
        folder: str | os.PathLike[str],
        names: Iterable[str] | None = None,
        *,
        all: bool = False,
        rank: int | str = 0,
    ) -> list[Path]:
        """Writes the values that are no numbers as ordinary files, and returns their paths.

        Args:
            folder: Where to write them.
            names: Names, or globs on them. By default, all.
            all: Also the values that were replaced or rewound.
            rank: The rank to read, or "all".
        """
        from burn_telemetry._compare.media import write_media

        path = Path(os.path.expanduser(folder))
        return write_media(self._entries, path, _as_list(names), all=all, rank=rank)

    def reproduce(
        self,
        folder: str | os.PathLike[str],
        *,
        run: History | None = None,
        repo: str | os.PathLike[str] | None = None,
    ) -> Rebuilt:
        """Rebuilds the code of a run. The result has the `command` that ran it.

        Args:
            folder: A new folder for the code.
            run: One of `runs`. It may be left out if there is only one.
            repo: A clone that has the run's commit, if the original is elsewhere.
        """
        from burn_telemetry._compare.rebuild import rebuild

        paths = (
            [existing_folder(run.dir)]
            if run
            else [entry.dir for entry in self._entries if entry.id]
        )
        if len(paths) != 1 or paths[0] is None:
            raise TelemetryError(f"there are {len(paths)} runs: pass one of .runs as run=")
        repository = None if repo is None else existing_folder(repo)
        return rebuild(read_state(paths[0]), Path(os.path.expanduser(folder)), repository)

    def edit(
        self,
        *,
        tag: str | Iterable[str] = (),
        untag: str | Iterable[str] = (),
        note: str | None = None,
        name: str | None = None,
        exclude: bool | None = None,
        completed: bool | None = None,
    ) -> None:
        """Labels every run of this sweep, as `burn-telemetry edit` does.

        Args:
            tag: Tags to add.
            untag: Tags to remove.
            note: A note, in place of the present one.
            name: A new name.
            exclude: Whether rankings leave the runs out.
            completed: Whether they are ranked although they did not end as "finished".
        """
        changes: dict[str, Any] = {"note": note, "name": name, "completed": completed}
        changes |= {"tag": _as_list(tag), "untag": _as_list(untag), "exclude": exclude}
        labels.edit(self._entries, **changes)
        self.runs = _Histories(self._root, self._entries)


def _as_list(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


class _Histories(Sequence[History]):
    def __init__(self, root: Path, entries: list[Entry]) -> None:
        self._root = root
        self._entries = entries
        self._read: dict[Entry, History] = {}

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> History: ...

    @overload
    def __getitem__(self, index: slice) -> list[History]: ...

    def __getitem__(self, index: int | slice) -> History | list[History]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        entry = self._entries[index]
        if entry not in self._read:
            self._read[entry] = load(str(entry.path)) if entry.id else self._empty(entry)
        return self._read[entry]

    def __repr__(self) -> str:
        return f"[{', '.join(f'<History {e.name!r}: {e.status}>' for e in self._entries)}]"

    def _empty(self, entry: Entry) -> History:
        info = RunIdentity(
            id="",
            name=entry.name,
            dir=entry.dir or self._root,
            started=0.0,
            overrides=tuple(entry.overrides),
            sweep=entry.sweep,
        )
        return History(info, entry.status, Columns(), entry.problems, error=entry.cause)
