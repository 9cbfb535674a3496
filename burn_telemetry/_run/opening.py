"""Everything between `Run(...)` and the first record: checks, identity and provenance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._capture.plain import plain
from burn_telemetry._delivery.secrets import redactor_for
from burn_telemetry._destinations.base import Destination
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.naming import path_part
from burn_telemetry._model.notices import logger, printable
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process import provenance
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._run.job import Job, fingerprint
from burn_telemetry._run.session import Session


def as_mapping(label: str, value: Any) -> dict[str, Any]:
    """A mapping, dataclass or argparse namespace as plain data."""
    data = plain(value)
    if not isinstance(data, dict):
        raise TypeError(f"{label} takes a mapping, not {type(value).__name__}")
    return data


def by_key(given: Iterable[Destination] | Mapping[str, Destination]) -> dict[str, Destination]:
    """Checks the destinations, and names those of a list after their classes."""
    if isinstance(given, Mapping):
        keyed = {str(key): destination for key, destination in given.items()}
    else:
        keyed = {}
        for destination in [given] if isinstance(given, Destination | str) else given:
            kind = key = type(destination).__name__.lower()
            number = 1
            while key in keyed:
                key = f"{kind}_{(number := number + 1)}"
            keyed[key] = destination
    for key, destination in keyed.items():
        if not isinstance(destination, Destination):
            raise ConfigError(
                f"{destination!r} is not a destination: pass an instance of a bt.Destination "
                "subclass, such as bt.TensorBoard()"
            )
        require_modules(key, destination.requires, load=not destination.needs_own_process)
    if len(set(map(id, keyed.values()))) < len(keyed):
        raise ConfigError("one destination object is given twice: make one for each use")
    return keyed


def open_session(
    destinations: Mapping[str, Destination],
    settings: Telemetry,
    config: Any,
    job: Job | None,
    signals: SignalWatch,
) -> Session:
    sampler = SystemSampler() if settings.system_metrics else None
    redactor = redactor_for(destinations, settings.redact)
    redactor.learn(list(job.secrets) if job else [])
    config = redactor.config(as_mapping("config", {} if config is None else config))
    folder = None if settings.dir is None else Path(settings.dir)
    if job is None:
        # A config made by hand may differ from rank to rank, so ranks meet by name alone.
        root = folder or Path("runs").absolute()
        job = Job(fingerprint(settings.name, config), root, meeting=f"name {settings.name}")
    name = redactor.text(settings.name or job.default_name(folder, settings.resume))
    attempt = job.claim(folder or Path("runs", path_part(name)).absolute(), name, settings.resume)

    launch, sweep = job.launch, job.sweep
    if attempt.number and not launch.rank:
        logger.info("%s", printable(f"burn-telemetry: continuing {attempt.name} in {attempt.dir}"))
    environment = provenance.describe(redactor)
    info = RunIdentity(
        id=attempt.id,
        name=attempt.name,
        dir=Path(attempt.dir),
        started=attempt.started,
        project=settings.project and redactor.text(settings.project),
        tags=tuple(map(redactor.text, settings.tags)),
        config=config,
        overrides=tuple(redactor.command(job.overrides)),
        environment=environment,
        sweep=sweep and sweep._replace(values=redactor.config(sweep.values)),
        rank=launch.rank,
        world_size=launch.world_size,
        host=environment["host"],
        device=provenance.device(launch.local_rank),
    )
    segment = _free_segment(RunFolder(info.dir), launch.rank, attempt.number)
    return Session(info, segment, destinations, settings, redactor, signals, sampler)


def _free_segment(folder: RunFolder, rank: int, attempt: int) -> Segment:
    """A rank that its parent starts twice, as for `fit` and then `test`, needs a second file."""
    taken = [segment.attempt for segment in folder.segments(rank)]
    return folder.segment(rank, max([attempt, *(number + 1 for number in taken)]))
