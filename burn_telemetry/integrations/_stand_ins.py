"""What our `wandb` and `SummaryWriter` share: their run, and calls that have no counterpart."""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._destinations.base import Destination
from burn_telemetry._model.notices import Once
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._run import internal
from burn_telemetry._run.current import current
from burn_telemetry._run.run import Run

Destinations = dict[str, Destination]

_notices = Once()
#: The runs that stand-ins have opened, and how many stand-ins are using each.
_users: Counter[Run] = Counter()


def open_run() -> Run | None:
    return current() if internal.open_runs() else None


def is_open(run: Run) -> bool:
    return run in internal.open_runs()


def in_hydra_job() -> bool:
    module = sys.modules.get("hydra.core.hydra_config")
    if module is None or not module.HydraConfig.initialized():
        return False
    from burn_telemetry._hydra.start import job_config

    return job_config() is not None


def launch_folder() -> Path:
    """Where the app was started, which in a Hydra job may not be the working folder."""
    if in_hydra_job():
        return Path(sys.modules["hydra.core.hydra_config"].HydraConfig.get().runtime.cwd)
    return Path.cwd()


def start_in_job(
    defaults: Mapping[str, Any], choose: Callable[[Destinations, bool], Destinations]
) -> Run:
    """Opens the run of the Hydra job, as `bt.start(cfg)` would.

    `defaults` fill the options of `telemetry` that the config leaves as they are. `choose` is given
    the config's destinations, and whether it has chosen a logger at all.
    """
    from burn_telemetry._hydra.start import job_config, start_adjusted

    def adjust(settings: Any, found: Destinations, is_chosen: bool) -> tuple[Any, Destinations]:
        unset = Telemetry()
        filled = {
            name: value
            for name, value in defaults.items()
            if value and (getattr(settings, name) or None) == (getattr(unset, name) or None)
        }
        return dataclasses.replace(settings, **filled), choose(found, is_chosen)

    return start_adjusted(job_config(), adjust)


def hold(run: Run, *, opened: bool) -> Run:
    """Counts one more stand-in as a user of `run`, if it or another stand-in has opened that."""
    for closed in [each for each in _users if not is_open(each)]:
        del _users[closed]
    if opened or run in _users:
        _users[run] += 1
    return run


def is_borrowed(run: Run) -> bool:
    """Whether the app opened it itself, and so is the one to close it."""
    return run not in _users


def release(run: Run) -> bool:
    """Whether the caller was the last user of a run that the app did not open itself."""
    if is_borrowed(run):
        return False
    _users[run] -= 1
    return not _users[run]


def no_counterpart(name: str, advice: str = "") -> None:
    _notices.warn(name, f"{name} has no counterpart here, and is passed over. {advice}".rstrip())


class Absent:
    """A function or object that has no counterpart. It takes any use, and says so once."""

    def __init__(self, name: str, *, called: bool = False) -> None:
        self._name, self._called = name, called

    def __call__(self, *args: Any, **options: Any) -> Absent:
        no_counterpart(self._name)
        return Absent(self._name, called=True)

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return self if self._called else Absent(f"{self._name}.{name}")

    def __getitem__(self, key: object) -> Absent:
        return self

    def __setitem__(self, key: object, value: object) -> None:
        no_counterpart(self._name)

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __enter__(self) -> Absent:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Absent) and value._name == self._name

    def __or__(self, other: object) -> Absent:  # in annotations
        return self

    def __repr__(self) -> str:
        return f"<{self._name}, which has no counterpart>"


def absent(owner: str, name: str) -> Absent:
    """For a `__getattr__`. Private names stay missing, as pickle and others probe for those."""
    if name.startswith("_"):
        raise AttributeError(f"{owner} has no attribute {name!r}")
    return Absent(f"{owner}.{name}")
