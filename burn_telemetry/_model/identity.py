"""Which run this is."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from burn_telemetry._model.records import SweepJob


def fingerprint(*parts: Any) -> str:
    """A digest of plain data that is equal for restarts of a job, and differs between jobs."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(kw_only=True)
class RunIdentity:
    """What is known about one rank of a run when it starts. Nothing in it is secret."""

    id: str
    name: str
    dir: Path
    started: float
    project: str | None = None
    tags: tuple[str, ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    overrides: tuple[str, ...] = ()
    environment: Mapping[str, Any] = field(default_factory=dict)
    sweep: SweepJob | None = None
    #: The option chosen in each config group, and what shaped the logging config.
    choices: Mapping[str, Any] = field(default_factory=dict)
    logging: Mapping[str, Any] = field(default_factory=dict)
    objective: str | None = None
    #: For a further run in one job: the id of the run it belongs to, and what tells it apart.
    parent: str | None = None
    child: Mapping[str, Any] = field(default_factory=dict)
    #: Equal for restarts of its job.
    fingerprint: str = ""
    #: Whether this attempt was started by hand, with other code than made the run's last points.
    changed_code: bool = False
    rank: int = 0
    world_size: int = 1
    host: str = ""
    device: str = "cpu"
