"""`bt.current`: the open run, for code that was not handed one."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from burn_telemetry._capture.torch_compile import (
    DeferredRun,
    no_span,
    no_timing,
    traced_as,
    untraced,
)
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._process.inheritance import inherited
from burn_telemetry._run import registry
from burn_telemetry._run.child_process import ChildProcess
from burn_telemetry._run.run import Run


def _deferred(*, optional: bool = False) -> DeferredRun:
    return DeferredRun(current, optional=optional)


@untraced
@traced_as(_deferred)
def current(*, optional: bool = False) -> Run:
    """The open run. Of several, the last that this thread opened, or else the last of all.

    A child process gets its parent's, and the next one once that has closed.

    Args:
        optional: With no run open, give one that takes every call and stores nothing. Otherwise
            that raises.

    Example:
        >>> bt.current(optional=True).log({"data/skipped": 3})
    """
    if open_runs() and (run := registry.latest()) is not None:
        return _follower.current(cast("Run", run))
    if optional:
        return NO_RUN
    raise TelemetryError(
        "no run is open: call this inside `with bt.start(cfg):` or `with bt.Run(...):`. "
        "Code that may run without one can use bt.current(optional=True)."
    )


def open_runs() -> list[Run]:
    """In the order opened. A spawned child has the run that was open in its parent."""
    if not registry.open_runs() and (facts := inherited()):
        registry.bulletin.adopt(facts.get("news"))
        Run._of(pickle.loads(facts["run"]))
    return cast("list[Run]", registry.open_runs())


class _Follower:
    """Keeps a child process that outlives its run with whichever run its parent has open now."""

    def __init__(self) -> None:
        self._followed: Run | None = None

    def current(self, own: Run) -> Run:
        news = registry.bulletin.take() if isinstance(own._session, ChildProcess) else None
        if news is None:
            return own
        open_ids, last = pickle.loads(news)
        # A child stays with the run that it was started in for as long as that is open.
        if last is None or own.id == open_ids[-1]:
            return own
        if own.id in open_ids and own is not self._followed:
            return own
        registry.forget(own)
        self._followed = Run._of(pickle.loads(last))
        return self._followed


_follower = _Follower()


@contextlib.contextmanager
def _no_span() -> Iterator[None]:
    yield


@untraced
class _NoRun(Run):
    name = id = ""
    dir = Path(os.devnull)
    destinations: Any = property(lambda _: {})

    def __init__(self) -> None:
        pass

    def _ignore(self, *args: Any, **options: Any) -> None:
        pass

    log = log_params = define = update = report = end_epoch = expect = _ignore
    rewind = watch = alias = alert = close = __exit__ = _ignore

    def log_artifact(self, path: str | os.PathLike[str], *args: Any, **options: Any) -> Path:
        return Path(path)

    use_artifact = log_artifact

    @traced_as(no_span)
    def span(self, name: str) -> Any:
        return _no_span()

    @traced_as(no_timing)
    def timed(self, iterable: Any, name: str) -> Any:
        return iterable

    def child(self, /, **keywords: Any) -> Run:
        return self

    def flush(self, timeout: float | None = None) -> bool:
        return True

    def __repr__(self) -> str:
        return "<no run>"

    def __reduce__(self) -> str:
        return "NO_RUN"


NO_RUN = _NoRun()
