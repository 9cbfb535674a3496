"""Names of runs."""

from __future__ import annotations

import os
import re
import secrets
import time
import unicodedata
from collections.abc import Mapping
from typing import Any

_LONGEST = 120
_FRESH = r"\d{10}-[a-z]+-[a-z]+"
#: As in `task@_global_`, or `task@_here_.x`.
_MARKER = re.compile(r"@_(?:global|group|here|name)_$|(?<=@)_(?:global|group|here|name)_\.")
#: What Windows takes for a device in any folder, and with any extension.
_DEVICE = re.compile(r"^(?:con|prn|aux|nul|(?:com|lpt)[1-9¹²³])(?= *(?:\.|$))", re.IGNORECASE)

_ADJECTIVES = """
    agile amber bold brave breezy bright brisk calm cheery civil clever cosmic crisp curious
    dapper daring deft dusky eager earnest fair fancy fleet frank gentle glad golden grand hardy
    hazy honest humble jolly keen kind lively loyal lucid lunar mellow merry mighty misty modest
    nimble noble plucky polar proud quick quiet rapid rosy rustic silver sleek solar steady
    sunny swift tidy vivid warm witty
"""
_ANIMALS = """
    alpaca badger beaver bison bobcat camel condor coyote crane dingo dolphin eagle egret falcon
    ferret finch gazelle gecko gibbon heron ibex iguana impala jackal jaguar kestrel kiwi koala
    lemur leopard llama lynx magpie marmot marten mole moose narwhal newt ocelot orca osprey
    otter panda pelican penguin puffin quail rabbit raven robin salmon seal sparrow stoat tapir
    tiger toucan turtle walrus weasel wombat yak zebra
"""


def fresh_name() -> str:
    """`<unix time>-<adjective>-<animal>`, whatever seeds the program has set."""
    adjective, animal = (secrets.choice(words.split()) for words in (_ADJECTIVES, _ANIMALS))
    return f"{int(time.time())}-{adjective}-{animal}"


def fresh_part(name: str) -> str:
    """The `fresh_name` that `name` was built around, or all of `name` if there is none."""
    match = re.search(_FRESH, name)
    return match[0] if match else name


def holds_fresh_name(name: str) -> bool:
    return re.search(_FRESH, name) is not None


def path_part(name: str) -> str:
    """`name` as one safe part of a path, of at most 120 bytes."""
    safe = re.sub(r"[^\w=,.+@-]", _or_underscore, name).lstrip(".") or "_"
    safe = _cut(safe, _LONGEST)
    if os.name == "nt" and is_refused_by_windows(safe):
        safe = re.sub(r"\.$", "_", _cut(_DEVICE.sub(r"\g<0>_", safe), _LONGEST))
    return safe


def is_refused_by_windows(part: str) -> bool:
    """Whether Windows has no file of that name, or takes it for a device, a drive or another."""
    return bool(_DEVICE.match(part) or re.search(r'[<>:"|?*]|[. ]$', part))


def sweep_name(values: Mapping[str, Any]) -> str:
    """`lr=0.01,seed=1`. Too long a name loses digits and key prefixes before it loses keys."""
    values = {_MARKER.sub("", key) or key: value for key, value in values.items()}
    name = _pairs(values, "")
    if len(name.encode()) > _LONGEST:
        brief = {key.rpartition(".")[2]: value for key, value in values.items()}
        for longest in (_LONGEST, 48, 24, 12):
            name = _pairs(brief if len(brief) == len(values) else values, ".4g", longest)
            if len(name.encode()) <= _LONGEST:
                break
    return path_part(name)


def label(value: Any, digits: str = "") -> str:
    """A config value as part of a name, spelled as on the command line where a path allows."""
    if isinstance(value, Mapping):
        return "_".join(f"{label(key)}-{label(item, digits)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return "_".join(label(item, digits) for item in value)
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = format(value, digits) if isinstance(value, float) else str(value)
    return "_".join(re.sub(r"[^\w.+-]", lambda sign: _in_word(sign) or " ", text).split())


class SweepNames:
    """Keeps the names of one sweep apart, also on a file system that ignores case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def unique(self, wanted: str, job: int) -> str:
        """`wanted` as a path part, followed by `@<job>` if an earlier job has that name."""
        name = stem = path_part(wanted)
        suffix = ""
        while _folded(name) in self._taken:
            suffix += f"@{job}"
            name = _cut(stem, _LONGEST - len(suffix)) + suffix
        self._taken.add(_folded(name))
        return name


def _in_word(sign: re.Match[str]) -> str:
    """The sign, if it is a vowel sign, accent or joiner of the word before it."""
    before = sign.string[: sign.start()][-1:]
    is_part = unicodedata.category(sign[0])[0] == "M" or sign[0] in "\u200c\u200d"
    return sign[0] if is_part and before and unicodedata.category(before)[0] in "LM" else ""


def _or_underscore(sign: re.Match[str]) -> str:
    return _in_word(sign) or "_"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def _pairs(values: Mapping[str, Any], digits: str, longest: int = 0) -> str:
    # The end of a long value, such as a path, is what tells it from the others.
    return ",".join(f"{label(k)}={label(v, digits)[-longest:]}" for k, v in values.items())


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
