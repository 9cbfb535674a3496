"""The config source that serves our options, and makes up the joined ones."""

from __future__ import annotations

import builtins
import codecs
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import Container, OmegaConf

from burn_telemetry._hydra import catalog, schema
from burn_telemetry._model.errors import ConfigError

PROVIDER = "burn-telemetry"
GROUP = "logger"
#: Not a group that is listed: `/burn_telemetry/wandb` is ours even if the app has a `logger/wandb`.
OWN = "burn_telemetry"
TELEMETRY = f"{OWN}/_telemetry_"
#: The primary config where there is no app.
BARE = "_burn_telemetry_"

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class LoggerConfigSource(ConfigSource):
    """First on the search path, but it serves no config that one of the `others` has."""

    others: Sequence[ConfigSource] = ()

    @staticmethod
    def scheme() -> str:
        return "burn-telemetry"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path.strip("/") in ("", GROUP)

    def is_config(self, config_path: str) -> bool:
        group, name = _split(config_path)
        if group.startswith("hydra"):
            return False
        if (owner := self._owner(config_path)) is not None:
            return _marked_text(owner, config_path) is not None
        if config_path in (TELEMETRY, BARE):
            return True
        if group == OWN:
            return _is_ours(name)
        return group == GROUP and (_is_ours(name) or self._parts(name) != [name])

    def load_config(self, config_path: str) -> ConfigResult:
        name = _split(config_path)[1]
        if (owner := self._owner(config_path)) is not None:
            return self._from_text(_marked_text(owner, config_path) or "", owner)
        if config_path == BARE:
            return self._result(OmegaConf.create({"defaults": ["_self_", {GROUP: "none"}]}), None)
        if name in catalog.presets():
            return self._from_text(catalog.presets()[name].read_text(encoding="utf-8"), self)
        try:
            if config_path == TELEMETRY:
                return self._result(schema.telemetry_node(), "telemetry")
            if _is_ours(name):
                return self._result(schema.destination_node(name), f"{GROUP}.{name}")
        except ConfigError as error:
            raise ConfigCompositionException(str(error)) from None
        return self._result(OmegaConf.create({"defaults": self._parts(name)}), None)

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        if config_path.strip("/") != GROUP:
            return [] if results_filter == ObjectType.CONFIG else [GROUP]
        return [] if results_filter == ObjectType.GROUP else _options()

    def _owner(self, config_path: str) -> ConfigSource | None:
        return next((source for source in self.others if source.is_config(config_path)), None)

    def _parts(self, joined: str) -> builtins.list[str]:
        """The options in `OTel+Rerun`, each once and in its own spelling."""
        typed = filter(None, map(str.strip, re.split("[+,]", joined)))
        return [*dict.fromkeys(map(self._spelling, typed))] or [joined]

    def _spelling(self, name: str) -> str:
        if self._owner(f"{GROUP}/{name}") is not None or _is_ours(name):
            return name
        theirs = (s.list(GROUP, ObjectType.CONFIG) for s in self.others if s.is_group(GROUP))
        known = (option for options in (*theirs, _options()) for option in options)
        return next((option for option in known if option.lower() == name.lower()), name)

    def _result(self, config: Container, package: str | None) -> ConfigResult:
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def _from_text(self, text: str, origin: ConfigSource) -> ConfigResult:
        header = self._get_header_dict(text)
        return ConfigResult(origin.provider, origin.full_path(), OmegaConf.create(text), header)


def _split(config_path: str) -> tuple[str, str]:
    group, _, name = config_path.removesuffix(".yaml").rpartition("/")
    return group, name


def _is_ours(name: str) -> bool:
    return name in catalog.presets() or ("+" not in name and catalog.target_of(name) is not None)


def _options() -> list[str]:
    return sorted({*catalog.destinations(), *catalog.presets()})


def _marked_text(owner: ConfigSource, config_path: str) -> str | None:
    """An app's logging config that starts with a byte order mark, which hides its `@package`."""
    if owner.scheme() != "file":
        return None
    try:
        data = Path(owner.path, config_path.removesuffix(".yaml") + ".yaml").read_bytes()
        text = next((data.decode(to) for mark, to in _MARKS.items() if data.startswith(mark)), None)
    except (OSError, UnicodeError):
        return None
    return text if text and re.search("logger|telemetry", config_path + text) else None
