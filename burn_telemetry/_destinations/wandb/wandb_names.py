"""Our names in the forms that W&B accepts. Different names stay different."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._model.values import Number
from burn_telemetry.records import Media, Scalars

LONGEST_TAG = LONGEST_JOB_TYPE = 64
STEP, EPOCH, COUNTERS = "step", "epoch", "counters/"
STATUS, ERROR = "run/status", "run/error"
_MOVED = "logged/"


def key(name: str) -> str:
    """A metric's key. W&B uses those that start with "_" itself, and we add the clocks."""
    taken = name in (STEP, EPOCH, STATUS, ERROR) or name.startswith(("_", COUNTERS, _MOVED))
    return utf8(_MOVED + name if taken else name)


def clock_keys(counters: Iterable[str]) -> list[str]:
    return [STEP, EPOCH, "_timestamp", *(COUNTERS + utf8(name) for name in counters)]


def clock_values(record: Scalars | Media) -> tuple[Number, ...]:
    return record.step, record.epoch, record.time, *record.counters.values()


def project(name: str) -> str:
    return re.sub(r"[/\\#?%:]", "-", utf8(name))[:128]


def token(name: str, longest: int = 64) -> str:
    """`name` as part of an id, a file name or an artifact's name."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "-", name)
    if safe == name and len(name) <= longest:
        return name
    return f"{safe[: longest - 9]}-{zlib.crc32(utf8(name).encode()):08x}"


def run_id(run: RunInfo) -> str:
    """The run's own id. Other ranks and a second W&B destination are W&B runs of their own."""
    key = "" if run.key == "wandb" else f"-{run.key}"
    return token(run.id + key + (f"-rank{run.rank}" if run.rank else ""), 56)
