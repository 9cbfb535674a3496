"""The files in `BURN_TELEMETRY_DEFAULTS`: defaults that hold whichever logger is chosen."""

from __future__ import annotations

import functools
import hashlib
import io
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._hydra import arguments, catalog, schema
from burn_telemetry._hydra.reading import peek, unresolved
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import as_list
from burn_telemetry._model.site_files import VARIABLE as VARIABLE
from burn_telemetry._model.site_files import mapping, read_site_files, reason, sections


class Defaults(NamedTuple):
    telemetry: dict[str, Any]
    #: Options by the kind of destination, such as `otel`.
    logger: dict[str, dict[str, Any]]
    #: The path and digest of each file.
    files: list[tuple[str, str]]


_from_launcher: Defaults | None = None


def defaults() -> Defaults:
    """Raises `ConfigError`, with the file's name, if one is missing or wrong."""
    if _from_launcher is not None:
        return _from_launcher
    # Under `hydra.job.chdir`, a job has left the folder that a name is relative to.
    return _merged(
        read_site_files(HydraConfig.get().runtime.cwd if HydraConfig.initialized() else "")
    )


def take_over(from_launcher: Defaults) -> None:
    """For a launcher's worker, which may have neither the variable nor the files."""
    global _from_launcher
    _from_launcher = from_launcher


def telemetry_node() -> DictConfig:
    return _with(schema.telemetry_node(), defaults().telemetry)


def destination_node(kind: str) -> DictConfig:
    return _with(schema.destination_node(kind), defaults().logger.get(kind))


def _with(node: DictConfig, options: dict[str, Any] | None) -> DictConfig:
    if options:
        node.merge_with(options)
    return node


def for_class(cls: type) -> dict[str, Any]:
    kinds = defaults().logger
    return next((kinds[kind] for kind in kinds if catalog.class_of(kind) is cls), {})


def as_globs(value: Any) -> list[str]:
    """`telemetry.redact`, which may be one glob or several."""
    return as_list(value)


def redactor_for(config: DictConfig) -> Redactor:
    """One that hides the secrets of `config` wherever they turn up."""
    redactor = Redactor(redact_rules(config))
    redactor.config(unresolved(config))
    return redactor


def redact_rules(config: DictConfig) -> list[str]:
    """Those of the files hold even for a config that has lost its `telemetry` node."""
    rules = as_globs(defaults().telemetry.get("redact")) + as_globs(
        peek(config, "telemetry.redact")
    )
    return list(dict.fromkeys(rules))


@functools.lru_cache(maxsize=4)
def _merged(files: tuple[tuple[str, bytes], ...]) -> Defaults:
    merged: Any = OmegaConf.create({"telemetry": {}, "logger": {}})
    rules = []
    for path, data in files:
        try:
            given = _checked(OmegaConf.to_container(OmegaConf.load(io.BytesIO(data))))
            merged.merge_with(given)
        except (ConfigError, OmegaConfBaseException, OSError, YAMLError) as error:
            raise ConfigError(f"{path}, a file in {VARIABLE}: {reason(error)}") from None
        rules += as_globs(given["telemetry"].get("redact"))
    result: Any = OmegaConf.to_container(merged)
    if rules:
        result["telemetry"]["redact"] = list(dict.fromkeys(rules))
    return Defaults(**result, files=[(path, digest(data)) for path, data in files])


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checked(content: Any) -> dict[str, Any]:
    """The file's two mappings, without the entries that are empty."""
    top = sections(content)
    telemetry = top["telemetry"]
    _check("telemetry", schema.HydraTelemetry, schema.telemetry_node(), telemetry)
    logger = {}
    for kind, given in top["logger"].items():
        if not isinstance(kind, str) or catalog.target_of(kind) is None:
            raise arguments.unknown_option("logger", str(kind), catalog.destinations())
        logger[kind] = mapping(f"logger.{kind}", given)
        _check(
            f"logger.{kind}", catalog.class_of(kind), schema.destination_node(kind), logger[kind]
        )
    return {"telemetry": telemetry, "logger": logger}


def _check(where: str, cls: type, node: DictConfig, given: dict[Any, Any]) -> None:
    options = [str(key) for key in node if key != "_target_"]
    for key, value in given.items():
        if key not in options:
            raise arguments.unknown_option(where, str(key), options)
        try:
            node[key] = value
        except OmegaConfBaseException as error:
            raise ConfigError(f"{where}.{key}: {reason(error)}") from None
    arguments.check(where, cls, node, options)
    given.update(OmegaConf.to_container(OmegaConf.masked_copy(node, list(given))))  # type: ignore[arg-type]
