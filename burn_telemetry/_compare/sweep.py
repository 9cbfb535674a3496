"""`load_sweep`: a sweep for notebooks and scripts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from burn_telemetry._compare.criterion import likeliest, matching, metric_names
from burn_telemetry._compare.discovery import Entry, Finder
from burn_telemetry._compare.frames import PointFrame, columns_of, key_title, numbers_of
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.ranking import Ranking
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import warn
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import PANDAS, History
from burn_telemetry._read.load import load

if TYPE_CHECKING:
    import pandas as pd

_SCORES = ("metric", "value", "best", "best_step", "last", "steps", "duration", "cause", "dir")
_GROUP_SCORES = ("metric", "value", "std", "n", "planned")


def load_sweep(sweep_dir: str | os.PathLike[str]) -> Sweep:
    """All runs below `sweep_dir`, and the jobs that never started. It may still be going."""
    entries = Finder(sweep_dir).read()
    warn_of_damage(entries)
    return Sweep(Path(os.path.expanduser(sweep_dir)).absolute(), entries)


def warn_of_damage(entries: Iterable[Entry]) -> None:
    for entry in entries:
        if entry.problems:
            damaged = f"the run in {entry.dir} is damaged, and the rest was read: "
            warn(damaged * bool(entry.state) + entry.problems[0])


class Sweep:
    """The runs below a folder. `load_sweep` makes one."""

    def __init__(self, dir: Path, entries: list[Entry]) -> None:
        self.dir = dir
        #: A `History` for each job, read when it is first used.
        self.runs: Sequence[History] = _Histories(dir, entries)
        self._entries = entries

    def __repr__(self) -> str:
        return f"<Sweep of {len(self._entries)} runs in {self.dir}>"

    def summary(
        self,
        metric: str | None = None,
        *,
        goal: str | None = None,
        over: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """The leaderboard, best first: one row a run, ending with each metric's last value.

        With `over`, one row for each group of finished runs that differ only in those keys.
        """
        require_modules("summary", PANDAS)
        import pandas as pd

        entries = self._entries
        over = [over] if isinstance(over, str) else over
        ranking = Ranking(entries, likeliest(entries, metric, goal), over)
        rows = ranking.facts()[: len(ranking.groups) if over else None]

        def column(names: Iterable[str]) -> dict[str, list[Any]]:
            return {name: [row[name] for row in rows] for name in names}

        table, scores = column(("rank", "name", "status")), _GROUP_SCORES if over else _SCORES
        taken = {*table, *scores}
        for key in ranking.keys:
            if key not in ranking.over:
                table[key_title(key, taken)] = [row["values"].get(key) for row in rows]
        table |= column(scores)
        for name in () if over else metric_names(entries):
            stats = [s.entry.summary.metrics.get(name) for s in ranking.ranked + ranking.unranked]
            table[f"last/{name}" if name in table else name] = [s and s.last for s in stats]
        whole = [name for name in ("rank", "best_step", "steps") if name in taken]
        return pd.DataFrame(table).astype(dict.fromkeys(whole, "Int64"))

    def to_frame(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """One row a number: its run, the swept keys, and the columns of `History.to_frame`.

        `names` are metrics or globs on them.
        """
        require_modules("to_frame", PANDAS)
        import pandas as pd

        patterns = [names] if isinstance(names, str) else list(names or ())
        chosen, table = matching(patterns, metric_names(self._entries)), PointFrame(self._entries)
        labels, arrays = [], []
        for entry in track(self._entries, "reading points"):
            for series in numbers_of(columns_of(entry), chosen):
                labels.append([*table.labels_of(entry), series.name])
                arrays.append(table.arrays_of(series))
        if not arrays:
            return pd.DataFrame(columns=table.titles)
        split = len(labels[0])
        rows = np.repeat(np.arange(len(labels)), [len(columns[0]) for columns in arrays])
        frame = pd.DataFrame(labels, columns=table.titles[:split]).take(rows).reset_index(drop=True)
        for title, parts in zip(table.titles[split:], zip(*arrays, strict=True), strict=True):
            frame[title] = np.concatenate(parts)
        return frame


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
            self._read[entry] = load(entry.state.info.dir) if entry.state else self._empty(entry)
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
