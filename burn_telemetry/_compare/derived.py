"""Config values that nobody chose: they follow from other keys, the run's name or the clock.

A Hydra job says which of its keys were interpolated. For other runs, and for values that a shell
script put together, the values themselves have to show it, in every one of the runs.
"""

from __future__ import annotations

import calendar
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from burn_telemetry._compare.entry import Entry
from burn_telemetry._model.naming import holds_fresh_name

_TIMESTAMP = re.compile(
    r"(?<!\d)(?:(?P<unix>\d{10})(?:\.\d+|\d{3,9})?"
    r"|(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d\d)(?:\D?\d{3,6})?)?)(?!\d)"
)
# A program reads the clock at most this many seconds before it opens its run.
_START_UP = 120
# Time zones lie at whole quarters of an hour, up to 14 hours from UTC.
_ZONE_STEP, _FURTHEST_ZONE = 900, 14 * 3600
# A path to weights is an input, however recently they were written.
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin")
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?)")


def is_derived(key: str, entries: Sequence[Entry]) -> bool:
    """Whether `key` comes about in the same way in all `entries`, without being chosen."""
    written = {_as_written(entry, key) for entry in entries}
    if len(written) == 1 and None not in written:
        return True
    if all(_names_itself(entry, entry.config.get(key)) for entry in entries):
        return True
    return _follows_clock(key, entries)


def _as_written(entry: Entry, key: str) -> str | None:
    """The interpolation that gave `key`, or the node that holds it, its value."""
    while key and key not in entry.derived:
        key = key.rpartition(".")[0]
    return entry.derived.get(key)


def _names_itself(entry: Entry, value: Any) -> bool:
    """Whether `value` is such as an output folder or `${run_name:}`, which no two runs share."""
    if not isinstance(value, str) or entry.dir is None:
        return False
    if "/" in value:
        return entry.name in value or entry.dir.name in value.split("/")
    # A name that the user chose may itself be a setting, such as the model.
    return entry.name in value and ("=" in entry.name or holds_fresh_name(entry.name))


def _follows_clock(key: str, entries: Sequence[Entry]) -> bool:
    """Whether the values differ only in a timestamp, which is each run's own start."""
    rests, zones = set(), set()
    for entry in entries:
        text = str(entry.config.get(key))
        match = _TIMESTAMP.search(text)
        if match is None or entry.started is None or text.endswith(_WEIGHTS):
            return False
        try:
            zone, delay = divmod(entry.started - _seconds_of(match) + 1, _ZONE_STEP)
        except ValueError:  # digits that are no date
            return False
        if delay > _START_UP or abs(zone) * _ZONE_STEP > _FURTHEST_ZONE:
            return False
        zones.add(zone)
        rests.add(text.replace(match[0], ""))
    return len(zones) == 1 and len(rests) == 1


def _seconds_of(timestamp: re.Match[str]) -> float:
    """Since the Unix epoch, were it in UTC."""
    if timestamp["unix"]:
        return int(timestamp["unix"])
    year, month, day, hour, minute, second = (int(part or 0) for part in timestamp.groups()[1:])
    return calendar.timegm(datetime(year, month, day, hour, minute, second).timetuple())


def spells_out(texts: Sequence[Any], sources: Iterable[Mapping[str, Any]]) -> bool:
    """Whether each of `texts` is one and the same pattern, filled with its run's `sources`.

    So `trial-0` and `trial-1` spell out the seeds 0 and 1. A number that is part of a word, as in
    `gpt2` and `gpt3`, may equal the seed by chance, and takes three different values to count.
    """
    if not all(isinstance(text, str) for text in texts):
        return False
    rows = list(sources)
    pieces = [_NUMBER.split(_without_words(t, row)) for t, row in zip(texts, rows, strict=True)]
    # `split` gives words at the even places, and the numbers between them at the odd ones.
    if len({tuple(own[::2]) for own in pieces}) > 1:
        return False
    for place in range(1, len(pieces[0]), 2):
        numbers = [float(own[place]) for own in pieces]
        if len(set(numbers)) == 1:
            continue
        word = re.split(r"[^a-z]", pieces[0][place - 1].lower())[-1]
        is_clear = len(set(numbers)) > 2 or word in ("", "run", "trial", "exp", "rep")
        keys = _keys_with(numbers, rows)
        if not any(is_clear or key.rpartition(".")[2].lower().startswith(word) for key in keys):
            return False
    return True


def _without_words(text: str, row: Mapping[str, Any]) -> str:
    """`text` with a mark for each key of `row` whose value it holds as a word."""
    words = {key: str(value) for key, value in row.items() if isinstance(value, str | bool)}
    for key in sorted(words, key=lambda key: -len(words[key])):
        if words[key] and words[key] in text:
            pattern = rf"(?<![^\W_]){re.escape(words[key])}(?![^\W_])"
            text = f"\0{key}\0".join(re.split(pattern, text))
    return text


def _keys_with(numbers: Sequence[float], rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for key in rows[0]:
        if all(row.get(key) == number for row, number in zip(rows, numbers, strict=True)):
            yield key
