"""Short names that tell runs and groups apart, for legends and narrow tables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from burn_telemetry._compare.entry import Entry, grouped
from burn_telemetry._compare.keys import rounded, text_of
from burn_telemetry._model.naming import holds_fresh_name

_LONGEST_NAME, _LONGEST_VALUE = 40, 24


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each dotted key's shortest ending that no other has: `lr` for `model.optim.lr`."""
    endings = {
        key: [key.split(".", cut)[-1] for cut in range(key.count("."), -1, -1)] for key in keys
    }
    counts = Counter(ending for own in endings.values() for ending in own)
    return {key: next((e for e in own if counts[e] == 1), key) for key, own in endings.items()}


def short_values(values: Sequence[Any]) -> list[str]:
    """As texts that are short where that keeps different values apart."""
    whole = list(map(text_of, values))
    texts = [text_of(rounded({"": value})[""]) for value in values]
    if max(map(len, texts), default=0) > _LONGEST_VALUE and len(set(texts)) > 1:
        # What all begin with goes, up to the start of the word in which they differ.
        alike = takewhile(lambda signs: len(set(signs)) == 1, zip(*texts, strict=False))
        shared = len(re.sub(r"[\w.-]{0,12}\Z", "", texts[0][: len(list(alike))], count=1))
        texts = [f"…{text[shared:]}" if shared > 1 else text for text in texts]
    half = _LONGEST_VALUE // 2
    cut = [f"{t[:half]}…{t[-half:]}" if len(t) > _LONGEST_VALUE + 1 else t for t in texts]
    return next(each for each in (cut, texts, whole) if len(set(each)) == len(set(whole)))


def names_of_settings(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Such as `lr=0.1,wd=0`, of the keys in which `rows` differ. Equal rows get equal names."""
    every = dict.fromkeys(key for row in rows for key in row)
    keys = [key for key in every if len({text_of(row.get(key, ())) for row in rows}) > 1]
    columns = {key: short_values([row.get(key) for row in rows]) for key in keys}

    def names(titles: Mapping[str, str]) -> list[str]:
        return [
            ",".join(f"{titles[key]}={columns[key][index]}" for key in keys if key in row)
            for index, row in enumerate(rows)
        ]

    titles = short_keys(keys)
    if max(map(len, found := names(titles)), default=0) <= _LONGEST_NAME:
        return found
    initials = {key: _initials(title) for key, title in titles.items()}
    taken = Counter([*initials.values(), *titles.values()])
    return names({key: initials[key] if taken[initials[key]] == 1 else titles[key] for key in keys})


def names_of_groups(names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Their own `names`, unless those are long."""
    if max(map(len, names), default=0) <= _LONGEST_NAME:
        return list(names)
    return [short or name for short, name in zip(names_of_settings(rows), names, strict=True)]


def names_of_runs(entries: Sequence[Entry], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """A different name for each run. `rows` hold their values for the keys that vary.

    A name that the user chose stays. One that we made gives way if it is long, says nothing about
    the settings, or is not unique.
    """
    counts = Counter(entry.name for entry in entries)
    made = [index for index, entry in enumerate(entries) if _has_our_name(entry)]
    names = [entry.name for entry in entries]
    if any(
        len(names[i]) > _LONGEST_NAME or counts[names[i]] > 1 or holds_fresh_name(names[i])
        for i in made
    ):
        for index, short in zip(made, names_of_settings([rows[i] for i in made]), strict=True):
            names[index] = short or names[index]
    for same in grouped(range(len(names)), names.__getitem__):
        if len(same) > 1:
            apart = names_of_settings([rows[index] for index in same])
            if len(set(apart)) < len(same):
                apart = short_values([entries[index].where for index in same])
            if len(set(apart)) < len(same):  # jobs that have no folder yet
                apart = [f"#{number}" for number in range(1, len(same) + 1)]
            for index, text in zip(same, apart, strict=True):
                names[index] += f" ({text})" if text else ""
    return names


def _has_our_name(entry: Entry) -> bool:
    starts = [f"{name}=" for key in entry.swept for name in (key, key.rpartition(".")[2])]
    return entry.name.startswith(tuple(starts)) or bool(
        holds_fresh_name(entry.name) and entry.name[:10].isdigit()
    )


def _initials(key: str) -> str:
    """`wd` for `weight_decay`."""
    path, dot, leaf = key.rpartition(".")
    words = [word for word in leaf.split("_") if word]
    return path + dot + "".join(word[0] for word in words) if len(words) > 1 else key
