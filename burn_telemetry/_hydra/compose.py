"""Composing a logging config on its own, for the command line."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra import nodes, targets
from burn_telemetry._hydra.config_source import BARE
from burn_telemetry._hydra.job import HydraJob
from burn_telemetry._hydra.notes import notes
from burn_telemetry._hydra.reading import peek
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.naming import fresh_name
from burn_telemetry._model.notices import warn
from burn_telemetry._model.settings import Telemetry

# Hydra 1.3 warns without this argument, and 1.4 warns about it.
_VERSION: dict[str, Any] = {"version_base": None} if hydra.__version__.startswith("1.3") else {}


def compose_logging(
    overrides: Sequence[str],
    config_dir: str | os.PathLike[str] | None = None,
    config_name: str | None = None,
    *,
    as_job: bool = False,
) -> tuple[dict[str, Destination], Telemetry]:
    """What `overrides` choose among our options and those in `config_dir`.

    With `config_name`, they apply to the app's own primary config. The settings' `dir` is where
    the run of a job started now would be, and with `as_job` so is `${hydra:runtime.output_dir}`.
    """
    folder = None if config_dir is None else Path(os.path.expanduser(config_dir)).absolute()
    if folder is not None and not folder.is_dir():
        raise ConfigError(f"the config folder {folder} does not exist")
    try:
        with (
            hydra.initialize_config_dir(config_dir=str(folder), **_VERSION)
            if folder
            else hydra.initialize(config_path=None, **_VERSION)
        ):
            config = hydra.compose(config_name or BARE, list(overrides), return_hydra_config=True)
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
        raise ConfigError(_explain(error).removeprefix("burn-telemetry: ")) from error
    # Named here, as working out a name would wait for the other ranks of a Slurm job.
    notes(config)["job"] = HydraJob(config, name=fresh_name())
    with _as_in_a_job(config) if config_name or as_job else contextlib.nullcontext():
        destinations, settings = nodes.destinations_of(config), nodes.telemetry_of(config)
        for notice in targets.find(config).doubts.values():
            warn(notice)
    settings.dir = settings.dir or _run_dir(config)
    return destinations, settings


def is_missing_config(error: ConfigError) -> bool:
    """Whether `compose_logging` did not find a config that is not an option of `logger`."""
    cause = error.__cause__
    return isinstance(cause, MissingConfigException) and "no logger" not in str(cause)


def _run_dir(config: DictConfig) -> Path:
    return Path(str(peek(config, "hydra.run.dir") or ".")).absolute()


@contextlib.contextmanager
def _as_in_a_job(config: DictConfig) -> Iterator[None]:
    """Gives `${hydra:...}` its values."""
    current = HydraConfig.instance()
    before = current.cfg
    config.hydra.runtime.output_dir = str(_run_dir(config))
    current.set_config(config)
    try:
        yield
    finally:
        current.cfg = before


def _explain(error: BaseException) -> str:
    """Hydra's message, and the first line of its cause."""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    detail = str(cause or "").partition("\n")[0]
    lines = [str(error).partition("\nConfig search path")[0].strip()]
    return "\n".join(filter(None, lines if detail in lines[0] else [*lines, detail]))
