"""Which run this is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from burn_telemetry._model.records import SweepJob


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
    rank: int = 0
    world_size: int = 1
    host: str = ""
    device: str = "cpu"
