"""What tells runs apart: swept keys, and differences between configs."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._compare import derived
from burn_telemetry._compare.entry import Entry, by_sweep, grouped
from burn_telemetry._model.setting_keys import (
    differ_only_in_place,
    labels_the_output,
    says_where_to_go_on,
)
from burn_telemetry._model.settings import Telemetry

#: The column for the version of the code, and its name where the config has a `commit` too.
_CODE_KEYS = ("commit", "run.commit")
_OUR_OPTIONS = {
    "id",
    "leaderboard",
    "name_template",
    "skip_finished",
    *(f.name for f in dataclasses.fields(Telemetry)),
}
_OUR_LOGGERS = {
    "alerts",
    "console",
    "jsonl",
    "memory",
    "mlflow",
    "otel",
    "rerun",
    "tensorboard",
    "wandb",
}


def is_about_logging(key: str, configs: Iterable[Mapping[str, Any]]) -> bool:
    """Whether a key says where a run was logged. Apps have `logger` and `telemetry` keys too."""
    node, name, *rest = *key.split("."), ""
    if node == "logger":
        is_destination = any(f"logger.{name}._target_" in config for config in configs)
        return not name or is_destination or (name in _OUR_LOGGERS and len(rest) > 1)
    return node == "hydra" or (node == "telemetry" and name in _OUR_OPTIONS)


def is_code(key: str) -> bool:
    return key in _CODE_KEYS


def is_seed(key: str) -> bool:
    return key.lower().endswith(("seed", "random_state"))


def value_order(value: Any) -> tuple[bool, Any]:
    """Sorts a key's values: the numbers by size, and then the others as texts."""
    is_number = isinstance(value, int | float)
    return not is_number, value if is_number else text_of(value)


def is_hidden(value: Any) -> bool:
    """Whether all or part of a config value was taken out as a secret."""
    return value is not None and REDACTED in str(value)


def text_of(value: Any) -> str:
    """A config value as it would be typed."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def name_of(values: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={text_of(value)}" for key, value in values.items())


def rounded(values: Mapping[str, Any]) -> dict[str, Any]:
    """For a leaderboard, which has no room for the 17 digits that a sampler picks."""
    return {k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in values.items()}


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def varied_keys(entries: Sequence[Entry], asked: Sequence[str] = ()) -> list[str]:
    """The swept keys, those in which separate sweeps and lone runs differ, and the code.

    Keys that merely follow from others or from the clock, or say where a run ran, are left out
    unless they are `asked` for.
    """
    readable = [entry for entry in entries if entry.config]
    keys = list(dict.fromkeys(key for entry in entries for key in entry.swept))
    differing = differences(readable) if asked else []
    keys += [key for key in asked if key in differing and key not in keys]
    keys += _keys_across_sweeps(readable, keys)
    if len({entry.code for entry in entries} - {None}) > 1:
        taken = "commit" in keys or any("commit" in entry.config for entry in entries)
        keys.append(_CODE_KEYS[taken])
    return keys


def settings_that_differ(entries: Sequence[Entry]) -> list[str]:
    """The `differences` in what was chosen: none in logging, credentials or derived values."""
    return [
        key
        for key in differences(entries)
        if not is_about_logging(key, (entry.config for entry in entries))
        and any(entry.config.get(key) is not None for entry in entries)
        and not _is_credential([entry.config.get(key) for entry in entries])
        and not derived.is_derived(key, entries)
    ]


def _is_credential(values: Sequence[Any]) -> bool:
    """Whether some runs were given a secret there, and the others nothing."""
    return REDACTED in values and all(value in (REDACTED, None, "") for value in values)


def adopt_parameters(entries: Sequence[Entry]) -> None:
    """Makes settings of the early parameters in which runs of one and the same config differ.

    Other parameters follow from the config, or are facts and results.
    """
    having = [entry for entry in entries if entry.early_params and not entry.child]
    keys: dict[str, None] = {}
    by_config = grouped(having, lambda entry: text_of([entry.config, entry.swept]))
    for alike in (runs for runs in by_config if len(runs) > 1):
        for key in dict.fromkeys(key for entry in alike for key in entry.early_params):
            values = [entry.params.get(key, entry.config.get(key)) for entry in alike]
            if len(set(map(text_of, values))) > 1 and _is_chosen(key, values):
                keys[key] = None
    for entry in having:
        if own := {key: entry.params[key] for key in keys if key in entry.params}:
            entry.config, entry.linked = {**entry.config, **own}, True


def _is_chosen(key: str, values: Sequence[Any]) -> bool:
    is_place = labels_the_output(key) or differ_only_in_place(key, values)
    return not (is_place or any(says_where_to_go_on(key, value) for value in values))


def number_hidden_values(entries: Sequence[Entry]) -> None:
    """Makes `***` into `*** #1`, `*** #2` and so on where hidden values differ.

    A grid takes the values of each key in the same order every time. So among the jobs that look
    alike, the first has always the first hidden value, and seeds of one value share its number.
    Nothing says that another launch, or another trial of a search, had the same values.
    """
    _number_hidden_settings(entries)
    swept = [e for e in entries if e.sweep and any(map(is_hidden, e.sweep.values.values()))]
    numbers: dict[tuple[Any, ...], int] = {}
    for runs in by_sweep(swept):
        alike: Counter[str] = Counter()
        for job_runs in grouped(runs, lambda run: run.sweep and run.sweep.job):
            job = job_runs[0].sweep
            assert job is not None
            looks = "" if job_runs[0].directions else text_of(job.values)
            alike[looks] += 1
            launch = 0
            for family in grouped(job_runs, lambda run: run.parent or run.id):
                number = numbers.setdefault((job.id, launch, alike[looks]), len(numbers) + 1)
                labels = {
                    k: f"{text_of(v)} #{number}" for k, v in job.values.items() if is_hidden(v)
                }
                for run in family:
                    run.sweep, run.linked = job._replace(values={**job.values, **labels}), True
                launch += family[0].ran_to_its_end  # a retry after a failure is the same job


def _number_hidden_settings(entries: Sequence[Entry]) -> None:
    """Numbers the values that a rule hid, where runs are not known to have had the same one."""
    swept = {key for entry in entries for key in entry.swept}
    for key in {key for entry in entries for key in entry.hidden} - swept:
        having = [entry for entry in entries if key in entry.hidden and key in entry.config]
        having.sort(key=lambda entry: entry.started or 0)
        alike = list(grouped(having, lambda entry: entry.hidden[key]))  # noqa: B023
        for number, runs in enumerate(alike if len(alike) > 1 else (), 1):
            for run in runs:
                run.config = {**run.config, key: f"{text_of(run.config[key])} #{number}"}
                run.linked = True


def _launches(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A sweep that is launched into its folder again keeps its id, though its files may differ."""
    launches: dict[tuple[int, int], list[Entry]] = {}
    for number, runs in enumerate(by_sweep(entries)):
        for repeats in grouped(runs, lambda e: repr((e.sweep and e.sweep.job, e.child))):
            for launch, entry in enumerate(repeats):
                launches.setdefault((number, launch), []).append(entry)
    return list(launches.values())


def _keys_across_sweeps(readable: Sequence[Entry], swept: Sequence[str]) -> list[str]:
    if len(sweeps := _launches(readable)) < 2:
        return []
    differing = [
        key
        for key in settings_that_differ(readable)
        if key not in swept
        and not differ_only_in_place(key, [entry.config.get(key) for entry in readable])
    ]
    # The longest go first: of a name and the key that it spells out, the name is to go.
    for key in sorted(differing, key=lambda key: -len(str(readable[0].config.get(key)))):
        sources = [other for other in (*swept, *differing) if other != key]
        texts = [entry.config.get(key) for entry in readable]
        if derived.spells_out(texts, (values_of(entry, sources) for entry in readable)):
            differing.remove(key)
    # A folder or name that each run has to itself is needed only if nothing else tells them apart.
    labels = [key for key in differing if labels_the_output(key) and _tell_apart([key], readable)]
    chosen = [key for key in differing if key not in labels]
    if labels and _tell_apart([*swept, *chosen], readable):
        differing = chosen

    @functools.cache
    def pairs(keys: tuple[str, ...], within_sweeps: bool) -> list[tuple[Entry, Entry]]:
        sets = sweeps if within_sweeps else [readable]
        alike = (s for jobs in sets for s in grouped(jobs, lambda e: repr(values_of(e, keys))))
        return [(same[0], other) for same in alike for other in same[1:]]

    def follows(key: str, sources: Sequence[str], within_sweeps: bool) -> bool:
        twins = pairs(tuple(sources), within_sweeps)
        return all(_same(a, b, key) for a, b in twins if key in a.config or key in b.config)

    # What varies within a sweep follows from its swept keys, as `model.depth` does from `model`.
    within = {key for jobs in sweeps if len(jobs) > 1 for key in differences(jobs)}
    apart = [key for key in differing if key not in within]
    # Unless sweeps disagree on it: `--over` would then average runs of different models.
    for key in differing:
        if key in within and follows(key, sources := list(swept), True):
            for spare in swept:
                if follows(key, fewer := [other for other in sources if other != spare], True):
                    sources = fewer
            if not follows(key, sources + apart, False):
                apart.append(key)
    return apart


def _tell_apart(keys: Sequence[str], entries: Sequence[Entry]) -> bool:
    return len({repr(values_of(entry, keys)) for entry in entries}) == len(entries)


def seeds_tied_to(over: Sequence[str], keys: Sequence[str], entries: Sequence[Entry]) -> list[str]:
    """Further seeds among `keys`, such as `data.seed`, that go one to one with a seed in `over`."""

    def is_tied(key: str, seed: str) -> bool:
        rows = (values_of(entry, (key, seed)) for entry in entries if entry.config)
        pairs = {(text_of(row.get(key)), text_of(row.get(seed))) for row in rows}
        return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs}) > 1

    swept = {key for entry in entries for key in entry.swept}
    seeds = [key for key in over if is_seed(key)]
    others = [key for key in keys if is_seed(key) and key not in (*over, *swept)]
    return [key for key in others if any(is_tied(key, seed) for seed in seeds)]


def values_of(entry: Entry, keys: Iterable[str]) -> dict[str, Any]:
    """The entry's value for each of `keys` that it has."""
    values, swept = {}, entry.swept
    for key in keys:
        if key in swept:
            values[key] = swept[key]
        elif key in entry.config:
            values[key] = entry.config[key]
        elif key in entry.choices:
            values[key] = entry.choices[key]
        elif is_code(key) and entry.code:
            values[key] = entry.code
        else:  # older runs have the choice of a config group only in their overrides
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
