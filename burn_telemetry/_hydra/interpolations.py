"""What a config's interpolations depend on: other keys, the environment, or the start."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.flatten import flatten

_T = TypeVar("_T")

VARIABLE = re.compile(r"\$\{\s*(?:oc\.)?env\s*:\s*['\"]?(\w+)")
_RESOLVER = re.compile(r"\$\{\s*([\w.-]+)\s*:")
_REFERENCE = re.compile(r"\$\{[^:${}]+\}")
_OF_THE_START = {"now", "hydra", "run_name"}
_OF_THE_CONFIG = {"oc.select", "oc.decode", "oc.create", "oc.deprecated"}
_OF_THE_CONFIG |= {"oc.dict.keys", "oc.dict.values"}
#: Not `SLURM_ARRAY_TASK_ID` or `SLURM_PROCID`, from which jobs take their seed.
_PER_START_VARIABLE = re.compile(
    r"SLURM_(JOB_?ID|ARRAY_JOB_ID|STEP_?ID|RESTART_COUNT|\w*NODELIST|LOCALID|NODEID|TMPDIR)"
    r"|SLURMD_NODENAME|(PBS|LSB)_JOBID|HOST(NAME)?|POD_NAME|TMP(DIR)?|TEMP|LOCAL_SCRATCH"
    r"|MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?RANK|CUDA_VISIBLE_DEVICES|TORCHELASTIC_\w+"
)
_RANK_VARIABLE = re.compile(r"SLURM_PROCID|\w+_RANK")
_RANK_KEY = re.compile(r"(rank|device|gpu|proc(ess)?)(_?(id|index))?$", re.IGNORECASE)


class Interpolations(NamedTuple):
    """Both are by dotted key."""

    #: Those whose value says no more than their text and the values, given here, of the variables
    #: that they read. What the app's own resolvers give has to be compared itself.
    transparent: dict[str, list[Any]]
    #: The text of those that nobody chose: they follow from other keys, or from the start.
    derived: dict[str, str]


def interpolations_in(written: Mapping[str, Any], redactor: Redactor) -> Interpolations:
    found = Interpolations({}, {})
    for key, value in flatten(written, ".").items():
        text = str(value)
        if "${" not in text:
            continue
        names = VARIABLE.findall(text)
        settings = [name for name in names if _is_setting(name, key, redactor)]
        resolvers = _RESOLVER.findall(text)
        own = [name for name in resolvers if name not in _OF_THE_START | _OF_THE_CONFIG]
        is_opaque = len(own) > len(names)
        of_the_start = bool(_OF_THE_START.intersection(resolvers))
        if of_the_start or not is_opaque:
            values = [os.environ.get(name) for name in settings]
            hidden = redactor.config({key: values})[key] if values else []
            found.transparent[key] = hidden if isinstance(hidden, list) else [hidden]
        is_computed = not is_opaque or of_the_start or _REFERENCE.search(text)
        if isinstance(value, str) and is_computed and not settings:
            found.derived[key] = value
    return found


def below(part: str, by_key: Mapping[str, _T]) -> dict[str, _T]:
    """The items for the node at `part`, by their keys within it."""
    prefix = f"{part}." if part else ""
    return {k.removeprefix(prefix): item for k, item in by_key.items() if k.startswith(prefix)}


def _is_setting(name: str, key: str, redactor: Redactor) -> bool:
    """Whether the variable `name`, as read into `key`, says what the job computes."""
    if _PER_START_VARIABLE.fullmatch(name):
        return False
    if _RANK_VARIABLE.fullmatch(name) and _RANK_KEY.search(key):
        return False
    return not redactor.is_secret(name, os.environ.get(name, ""))
