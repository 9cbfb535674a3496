"""The config source that serves our options, and makes up the joined ones."""

from __future__ import annotations

import builtins
import codecs
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import Container, OmegaConf
from yaml import YAMLError

from burn_telemetry._hydra import catalog, site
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
            return catalog.has(name)
        return group == GROUP and (catalog.has(name) or self._parts(name) != [name])

    def load_config(self, config_path: str) -> ConfigResult:
        name = _split(config_path)[1]
        if (owner := self._owner(config_path)) is not None:
            return self._from_text(_marked_text(owner, config_path) or "", owner)
        if config_path == BARE:
            return self._result(OmegaConf.create({"defaults": ["_self_", {GROUP: "none"}]}), None)
        try:
            if config_path == TELEMETRY:
                return self._result(site.telemetry_node(), "telemetry")
            if catalog.has(name):
                if preset := catalog.preset_of(name):
                    return self._from_file(preset.path)
                return self._result(site.destination_node(name), f"{GROUP}.{name}")
        except ConfigError as error:
            raise ConfigCompositionException(str(error)) from None
        return self._result(OmegaConf.create({"defaults": self._parts(name)}), None)

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        if config_path.strip("/") != GROUP:
            return [] if results_filter == ObjectType.CONFIG else [GROUP]
        if results_filter == ObjectType.GROUP:
            return []
        if chosen := _completions():
            # Completion builds no defaults list, so it has not told us of the other sources.
            sources = GlobalHydra.instance().config_loader().get_sources()
            known = _options_with([s for s in sources if not isinstance(s, LoggerConfigSource)])
            return ["+".join([*chosen, name]) for name in known if name not in chosen]
        return catalog.options()

    def _owner(self, config_path: str) -> ConfigSource | None:
        return next((source for source in self.others if source.is_config(config_path)), None)

    def _parts(self, joined: str) -> builtins.list[str]:
        """The options in `OTel+Rerun`, each once and in its own spelling."""
        typed = filter(None, map(str.strip, re.split("[+,]", joined)))
        return [*dict.fromkeys(map(self._spelling, typed))] or [joined]

    def _spelling(self, name: str) -> str:
        if self._owner(f"{GROUP}/{name}") is not None or catalog.has(name):
            return name
        known = _options_with(self.others)
        return next((option for option in known if option.lower() == name.lower()), name)

    def _result(self, config: Container, package: str | None) -> ConfigResult:
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def _from_file(self, path: Path) -> ConfigResult:
        try:
            data = path.read_bytes()
            return self._from_text(_with_mark(data) or data.decode(), self)
        except (OSError, ValueError, YAMLError) as error:
            raise ConfigError(f"the preset {path} cannot be read: {error}") from None

    def _from_text(self, text: str, origin: ConfigSource) -> ConfigResult:
        header = self._get_header_dict(text)
        return ConfigResult(origin.provider, origin.full_path(), OmegaConf.create(text), header)


def _split(config_path: str) -> tuple[str, str]:
    group, _, name = config_path.removesuffix(".yaml").rpartition("/")
    return group, name


def _options_with(others: Sequence[ConfigSource]) -> list[str]:
    theirs = (s.list(GROUP, ObjectType.CONFIG) for s in others if s.is_group(GROUP))
    return [option for options in (*theirs, catalog.options()) for option in options]


def _completions() -> list[str]:
    """While a shell completes `logger=otel+re`, the options before the last `+`."""
    is_query = any(word.startswith("query=") for word in sys.argv)
    typed = is_query and re.search(r"logger=(\S+\+)[^+\s]*$", os.environ.get("COMP_LINE", ""))
    return typed[1].split("+")[:-1] if typed else []


def _with_mark(data: bytes) -> str | None:
    return next((data.decode(to) for mark, to in _MARKS.items() if data.startswith(mark)), None)


def _marked_text(owner: ConfigSource, config_path: str) -> str | None:
    """An app's logging config that starts with a byte order mark, which hides its `@package`."""
    if owner.scheme() != "file":
        return None
    try:
        data = Path(owner.path, config_path.removesuffix(".yaml") + ".yaml").read_bytes()
        text = _with_mark(data)
    except (OSError, UnicodeError):
        return None
    return text if text and re.search("logger|telemetry", config_path + text) else None
