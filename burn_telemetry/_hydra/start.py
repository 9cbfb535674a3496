"""`bt.start`: from a composed config to an open run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra import nodes, reading
from burn_telemetry._hydra.job import HydraJob, job_of, register_resolver
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option_types
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.ranks import detect
from burn_telemetry._read.state import holds_run
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run


def start(cfg: DictConfig | Mapping[str, Any]) -> Run:
    """Opens a run with the destinations in `cfg.logger` and the options in `cfg.telemetry`.

    Either node may be absent. All of `cfg` is stored with the run, resolved and without its
    secrets. Under `hydra.main` the run is closed when the job ends, with or without `with`.
    """
    register_resolver()
    config = _as_config(cfg)
    hydra_job = job_of(config, starting=True)
    return _open(hydra_job, config, nodes.destinations_of(config))


def record_early_end(config: DictConfig, error: BaseException) -> None:
    """Stores why a job ended before its `start`, or its sweep would list it as never started."""
    hydra_job = job_of(config)
    folder = hydra_job.output_dir()
    # A run that is there may be this job's own, from a process that it spawned.
    if not detect().rank and folder is not None and not holds_run(folder):
        internal.end(_open(hydra_job, config, {}), error)


def _open(hydra_job: HydraJob, config: DictConfig, destinations: dict[str, Destination]) -> Run:
    settings = nodes.telemetry_of(config)
    options = {name: getattr(settings, name) for name in option_types(Telemetry)}
    options["name"] = settings.name or hydra_job.name()
    options["dir"] = folder = Path(settings.dir) if settings.dir else hydra_job.output_dir()

    secrets: list[str] = []
    stored = reading.hide_variables(
        reading.unresolved(config), reading.resolved(config), reading.redactor_for(config), secrets
    )
    job = hydra_job.take(folder)
    job.secrets = secrets
    return Run(destinations, config=stored, _job=job, **options)


def _as_config(cfg: Any) -> DictConfig:
    if isinstance(cfg, DictConfig):
        return cfg
    if not (isinstance(cfg, Mapping) or dataclasses.is_dataclass(cfg)):
        raise TypeError(
            f"bt.start takes a config, not {type(cfg).__name__}. Without one, use bt.Run([...])."
        )
    given: Any = dict(cfg) if isinstance(cfg, Mapping) else cfg
    try:
        config: DictConfig = OmegaConf.create(given, flags={"allow_objects": True})
    except OmegaConfBaseException as error:
        raise ConfigError(f"bt.start cannot read this config: {error}") from None
    return config
