"""`bt.start`: from a composed config to an open run."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from omegaconf import AnyNode, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra import late_import, nodes, origin, reading, resolver, site, targets
from burn_telemetry._hydra.interpolations import below
from burn_telemetry._hydra.job import HydraJob, job_of, running_config
from burn_telemetry._hydra.job_progress import followed
from burn_telemetry._hydra.notes import composition_of, notes
from burn_telemetry._hydra.schema import HydraTelemetry
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.naming import path_part
from burn_telemetry._model.notices import warn
from burn_telemetry._model.options import option_types
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.ranks import detect
from burn_telemetry._read.state import holds_run
from burn_telemetry._run import hidden_settings, internal, registry
from burn_telemetry._run.run import Run

_NODES = ("logger", "telemetry")

Adjust = Callable[
    [HydraTelemetry, dict[str, Destination], bool], tuple[HydraTelemetry, dict[str, Destination]]
]


def start(cfg: Any) -> Run:
    """Opens a run with the destinations in `cfg.logger` and the options in `cfg.telemetry`.

    Either node may be absent. All of `cfg` is stored with the run, resolved and without its
    secrets. Under `hydra.main` the run is closed when the job ends, with or without `with`.

    Args:
        cfg: The config, or what it was instantiated or converted to: a mapping, a namespace, or
            an instance of a dataclass or of an attrs or pydantic class.

    Example:
        >>> with bt.start(cfg) as run:
        ...     run.log({"loss": 0.5})
    """
    return start_adjusted(cfg, lambda settings, destinations, _: (settings, destinations))


def job_config() -> DictConfig | None:
    """The config of the Hydra job that is running, or None outside one."""
    config = running_config()
    return late_import.job_config() if config is None else config


def is_id_free(given: str) -> bool:
    """Whether the running job's next run would be the first to have this `telemetry.id`."""
    config = job_config()
    return config is None or job_of(config).is_id_free(given)


def start_adjusted(cfg: Any, adjust: Adjust) -> Run:
    """As `start`. `adjust` also learns whether the config has a `logger` group."""
    resolver.register()
    registry.end_abandoned()  # before the name, which depends on the run that is continued
    config = _as_config(cfg)
    with reading.undisturbed(config):
        resolver.unpin(config, notes(config).get("pinned", ()))
        job = job_of(config, starting=True)
        if not isinstance(cfg, Mapping):
            _inherit(config, job.config)
        if not composition_of(config):  # `instantiate` and `to_container` leave our notes behind
            notes(config)["composed"] = {
                "elsewhere": composition_of(job.config).get("elsewhere", {})
            }
        late_import.choose_logger(config, job.config)
        late_import.say_if_sweep_was_missed(job.config)
        was_checked = job in followed and nodes.has_our_telemetry(job.config)
        nodes.add_telemetry(config, used=True)
        resolver.pin_names(config, job)
        settings = nodes.telemetry_of(config)
        with _hydra_values(config, job, settings):
            destinations = nodes.destinations_of(config)
        _say_what_is_not_opened(config, job, settings, was_checked)
    settings, destinations = adjust(settings, destinations, nodes.has_logger_group(config))
    run = _open(job, config, settings, destinations)
    if job in followed and not settings.attach:
        followed[job].add(run)
    return run


def record_early_end(job: HydraJob, config: DictConfig, error: BaseException) -> None:
    """Stores the traceback of a job of a sweep that ended before its `start`."""
    folder, settings = job.run_dir(), nodes.telemetry_of(config)
    # A run that is there may be this job's own, from a process that it spawned.
    if not (detect().rank or settings.attach or folder is None or holds_run(folder)):
        internal.end(run := _open(job, config, settings, {}), error)
        if job in followed:
            followed[job].add(run)


def _open(
    hydra_job: HydraJob,
    config: DictConfig,
    settings: HydraTelemetry,
    destinations: dict[str, Destination],
) -> Run:
    options = {name: getattr(settings, name) for name in option_types(Telemetry)}
    options["name"] = settings.name or hydra_job.name()
    options["dir"] = folder = Path(settings.dir) if settings.dir else hydra_job.run_dir()
    # The job's rules hold also when only a part of its config is given.
    options["redact"] = [*dict.fromkeys([*settings.redact, *site.redact_rules(hydra_job.config)])]

    secrets: list[str] = []
    values, rules = reading.resolved(config), options["redact"]
    stored = reading.hide_variables(reading.unresolved(config), values, Redactor(rules), secrets)
    options["id"] = hydra_job.run_id(settings.id)
    job = hydra_job.take(folder)
    # Interpolations were noted by their keys in the whole config, of which this may be a part.
    part = config._get_full_key("")
    noted = hydra_job.interpolations()
    job.setup.interpolated = {**noted.transparent, **below(part, noted.transparent)}
    whole = reading.unresolved(hydra_job.config) if rules and part else {}
    whole.pop("hydra", None)
    job.setup.hidden = hidden_settings.digests({**whole, **values}, rules)
    job.secrets = secrets
    job.choices = composition_of(hydra_job.config).get("choices", {})
    job.logging = origin.describe(hydra_job.config) | {"derived": below(part, noted.derived)}
    return Run(destinations, config=stored, _job=job, **options)


def _as_config(cfg: Any) -> DictConfig:
    if isinstance(cfg, DictConfig):
        return cfg
    given = _members(cfg)
    if given is None:
        raise TypeError(
            f"bt.start takes a config, not {type(cfg).__name__}. Without one, use bt.Run([...])."
        )
    try:
        config: DictConfig = OmegaConf.create(_as_nodes(given), flags={"allow_objects": True})
    except (OmegaConfBaseException, RecursionError) as error:
        raise ConfigError(f"bt.start cannot read this config: {error}") from None
    return config


def _members(value: Any) -> dict[Any, Any] | None:
    """The keys and values of whatever a config may have been converted to; None for the rest."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return dict(vars(value))
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(type(value), "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__]
    elif hasattr(type(value), "model_dump"):  # pydantic
        return dict(value)
    else:
        return None
    # `OmegaConf.to_object` sets the keys that the class lacks as plain attributes.
    return {name: getattr(value, name) for name in (*names, *_NODES) if hasattr(value, name)}


def _as_nodes(value: Any) -> Any:
    """Keeps OmegaConf from checking the types of the app's classes, and from copying ours."""
    if isinstance(value, Destination):
        return AnyNode(value, flags={"allow_objects": True})
    if OmegaConf.is_config(value):
        return value
    if type(value) in (list, tuple):
        return [_as_nodes(item) for item in value]
    members = _members(value)
    return value if members is None else {key: _as_nodes(item) for key, item in members.items()}


def _inherit(config: DictConfig, whole: DictConfig) -> None:
    """An object that has no field for our nodes gets those of the job that it was made in."""
    lacking = [key for key in _NODES if key not in config.keys()]  # noqa: SIM118 (`in` resolves)
    if lacking and whole is not config:
        values = reading.resolved(whole)
        config.update({key: values[key] for key in lacking if key in values})


@contextlib.contextmanager
def _hydra_values(config: DictConfig, job: HydraJob, settings: Telemetry) -> Iterator[None]:
    """Outside `hydra.main`, makes `${hydra:runtime.output_dir}` the run's folder."""
    if HydraConfig.initialized() or "${hydra:" not in str(config):
        yield
        return
    folder = (
        settings.dir or job.output_dir() or Path("runs", path_part(settings.name or job.name()))
    )
    stand_in = OmegaConf.create({"hydra": HydraConf})
    stand_in.hydra.runtime.update({"output_dir": os.path.abspath(folder), "cwd": os.getcwd()})
    if not OmegaConf.has_resolver("hydra"):
        setup_globals()
    HydraConfig.instance().set_config(stand_in)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = None


def _say_what_is_not_opened(
    config: DictConfig, job: HydraJob, settings: Telemetry, was_checked: bool
) -> None:
    chosen = targets.find(config)
    if settings.strict and chosen.unimportable:
        raise ConfigError(chosen.unimportable[0])
    if detect().rank or job.started:
        return
    for notice in () if was_checked else chosen.doubts.values():
        warn(notice)
    lacks_logger = config._get_node("logger", validate_access=False) is None
    if lacks_logger and not chosen.found and (left_out := targets.find(job.config).found):
        warn(
            f"logger={'+'.join(left_out)} is not opened, as the config given to bt.start has no "
            "`logger`: pass the job's whole config."
        )
