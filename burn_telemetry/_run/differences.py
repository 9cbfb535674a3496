"""In which settings two starts differ.

These are no difference: credentials, what differs at every start, which devices are used, and the
way in which a restart names its checkpoint.
"""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._model.setting_keys import differ_only_in_place, says_where_to_go_on, spaced
from burn_telemetry._run.setups import Setup

#: A date or time counts as the clock's only if it is this close to the start.
_NEAR = 3600
_DATES = ("%Y-%m-%d", "%Y_%m_%d", "%Y.%m.%d", "%Y/%m/%d", "%Y%m%d", "%d-%m-%Y", "%y%m%d", "%b%d")
#: What stands for the clock in a text, and for anything else that is particular to a start.
_MARK, _LOCAL = "\0", "\a"
#: A time of day needs separators or a date before it, so that no step count passes for one.
_TIME_OF_DAY = re.compile(
    rf"(?:(?<={_MARK})|(?<={_MARK}.)|(?<!\d)(?<!\d-)(?=\d\d:\d\d|\d\d-\d\d-\d\d))"
    r"(\d\d)[-:_.]?(\d\d)(?:[-:_.]?\d\d(?:[.,_-]?\d{3,6})?)?(?!\d)"
)
_UNIX_TIME = re.compile(r"(?<![\d.])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
#: An object's address, or a random UUID.
_RANDOM = re.compile(
    r"(?<= at )0x[\da-f]+"
    r"|[\da-f]{8}(-?)[\da-f]{4}\1[4][\da-f]{3}\1[89ab][\da-f]{3}\1[\da-f]{12}"
)

_CHECKPOINT_WORDS = {"ckpt", "ckpts", "checkpoint", "checkpoints", "chkpt", "snapshot", "load"}
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".msgpack", ".h5", ".keras")
#: With one of these a key names weights of another training, which are a setting.
_FOREIGN_WORDS = {
    *("pretrained", "pretrain", "teacher", "init", "initial", "base", "ref", "reference"),
    *("finetune", "backbone", "encoder", "vae", "eval", "test", "data", "dataset"),
}
_MACHINE_WORDS = re.compile(
    r"\b(host(name)?|node( ?name| ?list)?|addr|port|job ?id|(cache|work) ?dir"
    r"|(l?scratch|tmp)( ?dir| path| root| folder)?)$"
)


def differences(old: Setup, new: Setup) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each setting that differs, checkpoints included."""
    found: dict[str, tuple[Any, Any]] = {}
    resolved: set[str] = set()
    if old.config is not None and new.config is not None:
        for key in {**old.config, **new.config}:
            pair = old.config.get(key), new.config.get(key)
            if are_alike(pair, old, new):
                resolved.update(_prefixes(key))
            elif not any(_follows(prefix, old, new) for prefix in _prefixes(key)):
                found[key] = pair
    # The run may have been given only a part of the job's config, or none yet.
    for key in {**old.written, **new.written} if old.written and new.written else ():
        if key in resolved or any(prefix in found for prefix in _prefixes(key)):
            continue
        pair = old.written.get(key), new.written.get(key)
        variables = old.interpolated.get(key), new.interpolated.get(key)
        if not are_alike(pair, old, new):
            found[key] = pair
        elif not are_alike(variables, old, new):
            found[key] = variables
    for key in {**old.hidden, **new.hidden}:
        is_derived = _follows(key, old, new) and "env:" not in str(new.written.get(key))
        if is_hidden_alike(key, old, new) is False and not is_derived:
            found[key] = (
                f"{REDACTED} #1" if key in old.hidden else None,
                f"{REDACTED} #2" if key in new.hidden else None,
            )
    return {key: pair for key, pair in found.items() if not differ_only_in_place(key, pair)}


def is_hidden_alike(key: str, old: Setup, new: Setup) -> bool | None:
    """Whether a setting that a rule hides in either start is the same. None if nothing tells."""
    if key in old.hidden and key in new.hidden:
        first, second = str(old.hidden[key]), new.hidden[key]
        return first == second if first.partition(":")[0] == second.partition(":")[0] else None
    other = new if key in old.hidden else old
    is_unset = other.config is not None and other.config.get(key, other.written.get(key)) is None
    return False if is_unset else None


def as_written(keys: Iterable[str], old: Setup, new: Setup) -> list[str]:
    """Those of the differing `keys` that differ also before interpolations are resolved."""
    if not (old.written and new.written):
        return list(keys)
    return [
        key
        for key in keys
        if (key in new.hidden and new.written.get(key) == REDACTED)
        or not all(
            are_alike((old.written.get(prefix), new.written.get(prefix)), old, new)
            for prefix in _prefixes(key)
        )
    ]


def checkpoints_among(
    changes: Mapping[str, tuple[Any, Any]], old: Setup, run_dir: Path, started: float
) -> dict[str, Any]:
    """The changes that only say where to go on, each with the value of the run's first start."""
    found = {}
    for key, (before, now) in changes.items():
        first = old.checkpoints.get(key, before)
        if now == first or _names_checkpoint(key, first, now, run_dir, started):
            found[key] = first
    # As in `load: ${if:${checkpoint},true,false}`.
    names = "|".join(re.escape(key.rpartition(".")[2]) for key in found)
    for key in changes.keys() - found.keys() if found else ():
        if re.search(rf"\$\{{([\w.]*\.)?({names})\}}", str(old.written.get(key))):
            found[key] = old.checkpoints.get(key, changes[key][0])
    return found


def are_alike(pair: tuple[Any, Any], old: Setup, new: Setup) -> bool:
    """Whether a value of the `old` start and one of the `new` are the same setting."""
    first, second = pair
    if REDACTED in pair or repr(first) == repr(second):
        return True
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return all(are_alike(items, old, new) for items in zip(first, second, strict=True))
    if isinstance(first, dict) and isinstance(second, dict):
        return all(are_alike((first.get(k), second.get(k)), old, new) for k in first | second)
    if type(first) in (int, float) and type(second) in (int, float):
        if first == second or pair == (old.pid, new.pid):
            return True
    elif not (isinstance(first, str) and isinstance(second, str)):
        return False
    return steady(str(first), old) == steady(str(second), new)


def is_about_machine(key: str, pair: tuple[Any, Any]) -> bool:
    """Whether another node explains a change: a host, a port, or a scratch folder."""
    if _MACHINE_WORDS.search(spaced(key)):
        return True
    if not all(isinstance(value, str) and os.path.isabs(value) for value in pair):
        return False
    first, second = map(Path, pair)
    # Either the same thing in another place, or two folders that were made for the job.
    return first.name == second.name or (
        first.parent == second.parent and bool(_MACHINE_WORDS.search(spaced(first.parent.name)))
    )


def listed(keys: Iterable[str]) -> str:
    names = list(keys)
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")


def _follows(key: str, old: Setup, new: Setup) -> bool:
    """Whether `key` is the same interpolation in both, of keys that are compared in their turn."""
    if key not in new.interpolated:
        return False
    if not old.written:  # an earlier version stored only values, which tell only for variables
        return not new.interpolated[key]
    return key in old.interpolated and all(
        are_alike((before.get(key), now.get(key)), old, new)
        for before, now in ((old.written, new.written), (old.interpolated, new.interpolated))
    )


def _prefixes(key: str) -> Iterator[str]:
    return itertools.accumulate(key.split("."), "{}.{}".format)


def steady(text: str, start: Setup) -> str:
    """`text` without what is particular to `start`: its host, job, scratch folder and clock."""

    def unless_far(match: re.Match[str]) -> str:
        return _MARK if abs(int(match[1]) - start.time) < _NEAR else match[0]

    def unless_another_hour(match: re.Match[str]) -> str:
        minute = 60 * int(match[1]) + int(match[2])
        gaps = ((minute - 60 * each.tm_hour - each.tm_min) % 1440 for each in moments[:2])
        return _MARK if any(min(gap, 1440 - gap) * 60 < _NEAR for gap in gaps) else match[0]

    for word in start.local:
        whole = rf"(?:(?<![^\W_])|(?<=job)){re.escape(word)}(?![^\W_])"
        text = re.sub(whole, _LOCAL, text)
    text = _UNIX_TIME.sub(unless_far, _RANDOM.sub(_LOCAL, text))
    moments = [at(start.time - ago) for ago in (0, 600) for at in (time.localtime, time.gmtime)]
    for pattern, moment in itertools.product(_DATES, moments):
        text = re.sub(rf"(?<!\d){re.escape(time.strftime(pattern, moment))}", _MARK, text)
    return _TIME_OF_DAY.sub(unless_another_hour, text)


def _names_checkpoint(key: str, first: Any, now: Any, run_dir: Path, started: float) -> bool:
    if says_where_to_go_on(key, now):
        return True
    words = set(spaced(key).split())
    if not isinstance(now, str) or not now or words & {"save", "output", "out"}:
        return False
    is_weights = now.endswith(_CHECKPOINT_SUFFIXES)
    if not (is_weights or words & _CHECKPOINT_WORDS):
        return False
    path = Path(os.path.abspath(os.path.expanduser(now)))
    if path.is_relative_to(run_dir):
        return True
    if words & _FOREIGN_WORDS:
        return False
    if first in (None, False, "", "???"):
        is_path = is_weights or "/" in now or now in ("last", "latest") or os.path.exists(path)
        is_path |= now.startswith(REDACTED)
        return bool(is_path and words & _CHECKPOINT_WORDS)
    # In place of other weights, only what the run can have written is its checkpoint.
    try:
        return bool(words & _CHECKPOINT_WORDS) and path.stat().st_mtime > started
    except (OSError, ValueError):
        return False
