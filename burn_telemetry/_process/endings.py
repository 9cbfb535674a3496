"""The true status of a run, from the way its code ended."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from burn_telemetry._model.notices import warn
from burn_telemetry._process.signals import watched


class Ending(NamedTuple):
    status: str
    error: str | None = None


def ending_for(error: BaseException | None, signalled: int | None) -> Ending:
    """`signalled` is a signal that the program has not gone on from."""
    code = error.code if isinstance(error, SystemExit) else None
    if isinstance(code, int) and code - 128 in watched():
        signalled = signalled or code - 128
    orderly = isinstance(error, SystemExit | KeyboardInterrupt | GeneratorExit | None)
    trace = None if orderly else "".join(traceback.format_exception(error))
    if signalled and signalled != signal.SIGINT:
        cause = f"received {signal.Signals(signalled).name}"
        return Ending("preempted", f"{cause}\n{trace}" if trace else cause)
    # Lightning turns Ctrl-C into an exit, so look at what was being handled too.
    if signalled or any(isinstance(cause, KeyboardInterrupt) for cause in _chain(error)):
        return Ending("interrupted", trace)
    if isinstance(error, getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", ())):
        return Ending("pruned", str(error) or None)
    if trace or code not in (None, 0):
        return Ending("failed", trace or "".join(traceback.format_exception(error)))
    return Ending("finished")


def explain_preemption(error: BaseException | None, signalled: int | None) -> None:
    """A program that handles a warning and returns may have stopped early, or have completed."""
    if error is None and signalled not in (None, signal.SIGINT, signal.SIGTERM):
        warn(
            f"the run is preempted and will not be ranked, as {signal.Signals(signalled).name} "
            "came within two steps of its end. Where training has completed, say so with "
            'run.close("finished").'
        )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
