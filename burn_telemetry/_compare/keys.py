"""What tells runs apart: swept keys, and differences between configs."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._compare.discovery import Entry, by_sweep, grouped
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
    readable = [entry for entry in entries if entry.config]
    sweeps = by_sweep(readable)
    if len(sweeps) < 2:
        return list(swept)
    differing = [
        key
        for key in differences(readable)
        if key not in swept
        and not is_about_logging(key)
        and not all(_names_itself(entry, entry.config.get(key)) for entry in readable)
    ]

    @functools.cache
    def pairs(keys: tuple[str, ...], within_sweeps: bool) -> list[tuple[Entry, Entry]]:
        sets = sweeps if within_sweeps else [readable]
        alike = (s for jobs in sets for s in grouped(jobs, lambda e: repr(values_of(e, keys))))
        return [(same[0], other) for same in alike for other in same[1:]]

    def follows(key: str, sources: Sequence[str], within_sweeps: bool) -> bool:
        twins = pairs(tuple(sources), within_sweeps)
        return all(_same(a, b, key) for a, b in twins if key in a.config or key in b.config)

    # What varies within a sweep follows from its swept keys, as `model.depth` does from `model`.
    derived = {key for jobs in sweeps if len(jobs) > 1 for key in differences(jobs)}
    apart = [key for key in differing if key not in derived]
    # Unless sweeps disagree on it: `--over` would then average runs of different models.
    for key in differing:
        if key in derived and follows(key, sources := list(swept), True):
            for spare in swept:
                if follows(key, fewer := [other for other in sources if other != spare], True):
                    sources = fewer
            if not follows(key, sources + apart, False):
                apart.append(key)
    return [*swept, *apart]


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
