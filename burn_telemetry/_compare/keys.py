"""What tells runs apart: swept keys, and differences between configs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._compare.discovery import Entry
from burn_telemetry._model.naming import holds_fresh_name


def is_about_logging(key: str) -> bool:
    """Whether a config key says where a run was logged, and not what was trained."""
    return key.partition(".")[0] in ("logger", "telemetry", "hydra")


def text_of(value: Any) -> str:
    """A config value as it would be typed."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def rounded(values: Mapping[str, Any]) -> dict[str, Any]:
    """For a leaderboard, which has no room for the 17 digits that a sampler picks."""
    return {k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in values.items()}


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def varied_keys(entries: Sequence[Entry]) -> list[str]:
    """The swept keys, and then those in which separate sweeps and lone runs differ."""
    swept = dict.fromkeys(key for entry in entries if entry.sweep for key in entry.sweep.values)
    sweeps: dict[object, list[Entry]] = {}
    for entry in (readable := [entry for entry in entries if entry.config]):
        sweeps.setdefault(entry.sweep.id if entry.sweep else entry, []).append(entry)
    if len(sweeps) < 2:
        return list(swept)
    differing = [
        key
        for key in differences(readable)
        if key not in swept
        and not is_about_logging(key)
        and not all(_names_itself(entry, entry.config.get(key)) for entry in readable)
    ]
    # What varies within a sweep follows from its swept keys, as `model.depth` does from `model`.
    grids = [jobs for jobs in sweeps.values() if len(jobs) > 1]
    following = {key for jobs in grids for key in differences(jobs)}
    apart = [key for key in differing if key not in following]
    # Unless sweeps disagree on it: `--over` would then average runs of different models.
    within, across = _Twins(grids), _Twins([readable])
    for key in differing:
        if key in following and within.agree(sources := list(swept), key):
            for spare in swept:
                if within.agree(fewer := [other for other in sources if other != spare], key):
                    sources = fewer
            if not across.agree(sources + apart, key):
                apart.append(key)
    return [*swept, *apart]


class _Twins:
    """The pairs of entries, each from one of `sets`, that have the same values for some keys."""

    def __init__(self, sets: Sequence[Sequence[Entry]]) -> None:
        self._sets = sets
        self._pairs: dict[tuple[str, ...], list[tuple[Entry, Entry]]] = {}

    def agree(self, keys: Sequence[str], key: str) -> bool:
        """Whether entries that are the same in `keys` are also the same in `key`."""
        if (pairs := self._pairs.get(tuple(keys))) is None:
            pairs = self._pairs[tuple(keys)] = []
            for entries in self._sets:
                first: dict[str, Entry] = {}
                pairs += ((first.setdefault(repr(values_of(e, keys)), e), e) for e in entries)
        return all(_same(a, b, key) for a, b in pairs if key in a.config or key in b.config)


def _names_itself(entry: Entry, value: Any) -> bool:
    """Whether `value` is such as an output folder or `${run_name:}`, which no two runs share."""
    if not isinstance(value, str) or entry.dir is None:
        return False
    if "/" in value:
        return entry.name in value or entry.dir.name in value.split("/")
    # A name that the user chose may itself be a setting, such as the model.
    return entry.name in value and ("=" in entry.name or holds_fresh_name(entry.name))


def values_of(entry: Entry, keys: Iterable[str]) -> dict[str, Any]:
    """The entry's value for each of `keys` that it has."""
    values = {}
    for key in keys:
        if entry.sweep and key in entry.sweep.values:
            values[key] = entry.sweep.values[key]
        elif key in entry.config:
            values[key] = entry.config[key]
        else:  # the choice of a config group is only in the overrides
            values |= {
                override_key(o): o.partition("=")[2]
                for o in entry.overrides
                if override_key(o) == key
            }
    return values


def differences(entries: Sequence[Entry]) -> list[str]:
    """The config keys that are not the same in all of `entries`."""
    keys = dict.fromkeys(key for entry in entries for key in entry.config)
    return [key for key in keys if not all(_same(entries[0], other, key) for other in entries)]


def _same(one: Entry, other: Entry, key: str) -> bool:
    if key not in one.config or key not in other.config:
        return False
    a, b = one.config[key], other.config[key]
    return a == b or repr(a) == repr(b)  # NaN is the same setting as NaN
