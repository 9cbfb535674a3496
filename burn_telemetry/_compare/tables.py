"""The leaderboard as columns of plain values, for a DataFrame or a CSV file."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from burn_telemetry._compare.criterion import metric_names
from burn_telemetry._compare.fields import field_columns
from burn_telemetry._compare.keys import text_of
from burn_telemetry._compare.ranking import Group, Ranking

Table = dict[str, list[Any]]

_RUN = ("metric", "value", "best", "best_step", "last", "steps", "duration", "cause", "dir")
_GROUP = ("metric", "value", "std", "n", "planned")


def leaderboard_table(ranking: Ranking, columns: Sequence[str] = ()) -> Table:
    """A row for each run, or under `over` for each group."""
    rows = ranking.facts()[: len(ranking.groups) if ranking.over else None]
    entries = [run.entry for run in (*ranking.ranked, *ranking.unranked, *ranking.holders)]
    table = {name: [row[name] for row in rows] for name in ("rank", "name", "status")}
    scores = _GROUP if ranking.over else _RUN
    taken = {*table, *scores}
    for key in ranking.keys:
        if any(key in row["values"] for row in rows) or not rows:
            table[key_title(key, taken)] = [row["values"].get(key) for row in rows]
    table |= {name: [row[name] for row in rows] for name in scores}
    more: Table = {}
    if ranking.over:
        more |= _intervals(ranking.groups, 0, "")
    for index, criterion in enumerate(ranking.criteria[1:], 1):
        title = criterion.metric
        more[title] = [row["metrics"][criterion.metric]["value"] for row in rows]
        more |= _intervals(ranking.groups, index, f"{title} ") if ranking.over else {}
    more["flags"] = ["; ".join(row["flags"]) for row in rows]
    if not ranking.over:
        for name in () if columns else metric_names(ranking.entries):
            if name in (criterion.metric for criterion in ranking.criteria[1:]):
                continue  # it has its column, with the value at the chosen step
            lasts = [entry.values.get(name, [None])[0] for entry in entries]
            table[f"last/{name}" if name in table else name] = lasts
        more |= {name: [row[name] for row in rows] for name in ("tags", "note")}
    table |= {f"run.{name}" if name in table else name: cells for name, cells in more.items()}
    return table | chosen_columns(ranking, columns)


def chosen_columns(ranking: Ranking, keys: Sequence[str]) -> Table:
    """In the order of the leaderboard. A group has the values that all its runs share."""
    runs = [*ranking.ranked, *ranking.unranked, *ranking.holders]
    table = field_columns([run.entry for run in runs], keys)
    if not ranking.over:
        return table
    rows = {run: row for row, run in enumerate(runs)}

    def shared(cells: list[Any], group: Group) -> Any:
        values = {text_of(cells[rows[run]]): cells[rows[run]] for run in group.members}
        return values.popitem()[1] if len(values) == 1 else "(varies)"

    return {key: [shared(cells, group) for group in ranking.groups] for key, cells in table.items()}


def key_title(key: str, taken: Collection[str]) -> str:
    """A swept key's column, with a prefix if one of ours has its name, as `epoch` does."""
    return f"config/{key}" if key in taken or key.startswith("counters/") else key


def _intervals(groups: Sequence[Group], index: int, prefix: str) -> Table:
    ends = [group.estimate(index).ci or (None, None) for group in groups]
    return {f"{prefix}ci_low": [e[0] for e in ends], f"{prefix}ci_high": [e[1] for e in ends]}
