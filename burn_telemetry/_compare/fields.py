"""The keys by which runs are filtered, sorted and tabulated.

In full they are `run.status`, `config.lr`, `params.size`, and `last(loss)`, `min(loss)` or
`max(loss)`. Users may leave out all but the name.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.keys import override_key
from burn_telemetry._compare.wording import listed
from burn_telemetry._journal.room import size_of_run
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import local_time
from burn_telemetry._model.naming import sweep_name
from burn_telemetry._model.notices import warn

#: For each key, its value in each run that has one, by the run's place in the list.
FieldTable = Mapping[str, Mapping[int, Any]]

_ATTRIBUTES = (
    *("status", "commit", "name", "id", "project", "host"),
    *("note", "steps", "duration", "excluded"),
)
_RUN_KEYS = (*_ATTRIBUTES, "tag", "date", "dir", "sweep", "job", "result", "diverged", "size")
#: These mean the run's own even where a config has such a key. The others give way to it.
_RESERVED = ("status", "tag", "commit", "date")
#: What the columns of `ls` and the keys of its JSON are called.
_SYNONYMS = {"tags": "tag", "started": "date", "run": "name", "folder": "dir"}
_EXTREMES = ("last", "min", "max")


class Bytes(int):
    """A size, which a table for people shows with its unit."""


def fields_of(entry: Entry) -> dict[str, Any]:
    own = {name: getattr(entry, name) for name in _ATTRIBUTES} | {
        "tag": list(entry.tags),
        "date": entry.started,
        "dir": entry.where or None,
        "sweep": entry.sweep and entry.sweep.id,
        "job": entry.sweep and entry.sweep.job,
        "result": entry.result[0] if len(entry.result) == 1 else list(entry.result) or None,
        "diverged": bool(entry.diverged),
    }
    typed = {override_key(word): word.partition("=")[2] for word in entry.overrides if "=" in word}
    config = {**typed, **entry.choices, **entry.config, **entry.swept}
    fields = {f"run.{name}": value for name, value in own.items() if value is not None}
    fields |= {f"config.{key}": value for key, value in config.items()}
    fields |= {f"params.{key}": value for key, value in entry.params.items()}
    for name, numbers in entry.values.items():
        pairs = zip(_EXTREMES, numbers, strict=True)
        fields |= {f"{kind}({name})": number for kind, number in pairs if number is not None}
    return fields


def asks_for_size(keys: Iterable[str]) -> bool:
    """A run's size takes a walk through its folder, so it is measured only on demand."""
    return any(key.lower() in ("size", "run.size") for key in keys)


def table_of(entries: Sequence[Entry], asked: Iterable[str] = ()) -> FieldTable:
    """Every field, and the runs' sizes if those are among the keys `asked` for."""
    table: dict[str, dict[int, Any]] = {}
    for index, entry in enumerate(entries):
        for name, value in fields_of(entry).items():
            table.setdefault(name, {})[index] = value
    if asks_for_size(asked):
        folders = {index: entry.dir for index, entry in enumerate(entries)}
        table["run.size"] = {index: size_of_run(path) for index, path in folders.items() if path}
    return table


def full_name(key: str, names: Collection[str]) -> str:
    """The field that a user means by `key`. Raises with the near ones if there is none."""
    key = key.lstrip("+")
    if found := _exact_name(key, names):
        return found
    forms = {form.lower() for form in (key, *_apps_names(key))}
    alike = [name for name in names if name.lower() in forms and not name.startswith("run.")]
    alike = alike or [name for name in names if _is_in_a_name_as(key, name)]
    if len(alike) == 1:
        return alike[0]
    if not alike and (found := _exact_name(key.lower(), names)):
        return found
    raise TelemetryError(_unknown_key(key, names))


def _is_in_a_name_as(key: str, name: str) -> bool:
    """Whether a run's name spells the field `name` as `key`: `optim/sched` as `optim_sched`."""
    kind, _, own = name.partition(".")
    return kind == "config" and sweep_name({own: ""}) == f"{key}="


def _apps_names(key: str) -> tuple[str, ...]:
    return f"config.{key}", f"params.{key}", f"last({key})"


def _exact_name(key: str, names: Collection[str]) -> str | None:
    theirs = [name for name in _apps_names(key) if name in names]
    key = key if theirs else _SYNONYMS.get(key, key)
    if key in _RESERVED:
        if theirs:
            warn(f"{key} is taken as the run's {key}: write {theirs[0]} for the app's own")
        return f"run.{key}"
    if theirs:
        return theirs[0]
    if key in _RUN_KEYS:
        return f"run.{key}"
    return key if key in names or key.removeprefix("run.") in _RUN_KEYS else None


def field_columns(entries: Sequence[Entry], keys: Sequence[str]) -> dict[str, list[Any]]:
    """For each of the comma-separated `keys`, every entry's value or None."""
    keys = [key.strip() for word in keys for key in word.split(",")]
    table = table_of(entries, keys) if keys else {}
    columns = {}
    for key in keys if entries else ():
        name = full_name(key, table)
        values = [table.get(name, {}).get(index) for index in range(len(entries))]
        if name == "run.date":
            values = [value and local_date(value) for value in values]
        elif name == "run.size":
            values = [None if value is None else Bytes(value) for value in values]
        columns[key] = values
    return columns


def sorted_by(entries: Sequence[Entry], keys: Sequence[str], reverse: bool = False) -> list[Entry]:
    """Numbers come before texts, and runs without a value last in either direction."""
    order = list(range(len(entries)))
    if reverse and not keys:
        order.reverse()
    for values in reversed(field_columns(entries, keys).values()):
        ranks = [(0, v) if isinstance(v, int | float) else (1, str(v)) for v in values]
        absent = [value is None or value != value for value in values]
        present = sorted(
            (i for i in order if not absent[i]), key=ranks.__getitem__, reverse=reverse
        )
        order = present + [index for index in order if absent[index]]
    return [entries[index] for index in order]


def local_date(seconds: float) -> str:
    return local_time(seconds, "%Y-%m-%d %H:%M:%S")


def _unknown_key(key: str, names: Collection[str]) -> str:
    short = dict.fromkeys(_RUN_KEYS)
    for name in names:
        if name.startswith(("config.", "params.")):
            short[name.partition(".")[2]] = None
        elif name.startswith("last(") or "(" in key:
            short[name if "(" in key else name[5:-1]] = None
    ends = [name for name in short if name.endswith((f".{key}", f"/{key}"))]
    near = list(dict.fromkeys([*ends, *difflib.get_close_matches(key, short, 5)]))
    if near := near or [name for name in short if key in name]:
        return f"no run has the key {key!r}; did you mean {', '.join(map(repr, near[:5]))}?"
    return f"no run has the key {key!r}; the keys are: {listed(list(short), 40)}"
