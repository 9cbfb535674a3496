"""`wandb.config` and `wandb.summary`: mappings whose changes are stored in the run."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from fnmatch import fnmatchcase
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.records import Scalars
from burn_telemetry._model.values import Number
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations._resuming import points_of
from burn_telemetry.integrations.wandb._earlier import is_summary_value

#: Before the name of a summary value that a curve has too.
_BESIDE = "summary/"
_DEVICE_PATIENCE = 60.0
_AGGREGATES: dict[str, Callable[[list[Number]], Number]] = {
    "min": min,
    "max": max,
    "mean": fmean,
    "first": itemgetter(0),
    "last": itemgetter(-1),
}


def settings_of(given: Any) -> dict[str, Any]:
    """From a mapping, a namespace, another object's attributes or the path of a YAML file."""
    if isinstance(given, str | Path):
        import yaml

        given = yaml.safe_load(Path(given).read_bytes())
    if given is None or isinstance(given, dict):
        return dict(given or {})
    data = plain(given)
    if isinstance(data, dict):
        return data
    return {key: value for key, value in vars(given).items() if not key.startswith("_")}


class _Stored(MutableMapping[str, Any]):
    """Its keys are attributes too, as in `config.lr`."""

    _run: Run
    _values: dict[str, Any]

    def __init__(self, run: Run, values: dict[str, Any]) -> None:
        vars(self).update(_run=run, _values=values)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self:
            raise AttributeError(f"{type(self).__name__.lower()} has no key {key!r}")
        return self[key]

    __setattr__ = __setitem__

    def __repr__(self) -> str:
        return repr(self._values)

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values)

    _as_dict = as_dict


class Config(_Stored):
    """What differs from the run's own config is stored as parameters."""

    def update(self, d: Any = None, allow_val_change: bool | None = None) -> None:  # type: ignore[override]
        given, own = settings_of(d), internal.config_of(self._run)
        earlier = {key: self.get(key, value) for key, value in given.items()}
        now, before = map(Redactor().config, (given, earlier))  # as the run's own is stored
        new = {
            key: value
            for key, value in given.items()
            if key not in own or not own[key] == now.get(key) == before.get(key)
        }
        self._values.update(given)
        if new:
            self._run.log_params(new)

    def setdefaults(self, d: Any) -> None:
        self.update({key: value for key, value in settings_of(d).items() if key not in self})


class Summary(_Stored):
    """Each name's last value. One that is set here is logged once, at the latest step.

    Under the name of a curve it is logged as `summary/<name>`, so that the curve stays as it was.
    """

    #: The name under which each key that was set here is logged.
    _names: dict[str, str]
    #: By a glob of names, what `define_metric` has asked for in place of the last value.
    _aggregates: dict[str, list[str]]

    def __init__(self, run: Run, earlier: Mapping[str, Any]) -> None:
        """`earlier` has the last number of each name in the run's earlier attempts."""
        super().__init__(run, dict(earlier))
        names = {name.removeprefix(_BESIDE): name for name in earlier if name.startswith(_BESIDE)}
        self._values.update({key: self._values.pop(name) for key, name in names.items()})
        vars(self).update(_names=names, _aggregates={})

    def __getitem__(self, key: str) -> Any:
        last = self._values[key]
        asked = [words for name, words in self._aggregates.items() if fnmatchcase(key, name)]
        if not asked or key in self._names or self._run is internal.NO_RUN:
            return last
        internal.recorder_of(self._run).wait_for_devices(_DEVICE_PATIENCE)
        points = (each for each in points_of(self._run, [key]) if isinstance(each, Scalars))
        values = [point.values[point.names.index(key)] for point in points]
        return {word: _AGGREGATES[word](values) for word in asked[-1]} if values else last

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def latest(self, key: str) -> Any:
        return self._values[key]

    def aggregate(self, name: str, words: Iterable[str]) -> None:
        """As in W&B, the names that match then give a mapping, such as `{"max": 0.9}`."""
        if known := [word for word in words if word in _AGGREGATES]:
            self._aggregates[name] = known

    def update(self, d: Mapping[str, Any] | None = None, **more: Any) -> None:  # type: ignore[override]
        for key, value in {**(d or {}), **more}.items():
            self._store(key, value)

    def note(self, row: Mapping[str, Any]) -> None:
        """Takes the values of a `log` call, without the graphs that tensors hold on to."""
        self._values.update({k: v.detach() if hasattr(v, "detach") else v for k, v in row.items()})

    def _store(self, key: str, value: Any) -> None:
        is_set = key in self._names
        if is_set and isinstance(value, int | float | str) and repr(value) == repr(self.get(key)):
            return
        if not is_set:
            # An earlier attempt may have set it, and a framework's logger may have logged it.
            is_known = key in self or internal.has_logged(self._run, key)
            is_set = is_known and is_summary_value(self._run, key)
            self._names[key] = _BESIDE + key if is_known and not is_set else key
        if is_set:
            name = glob.escape(self._names[key])
            self._run.rewind(0, [name, f"{name}/*"])
        self.note({key: value})
        self._run.log({self._names[key]: value}, max(internal.last_step(self._run), 0), level="fit")
