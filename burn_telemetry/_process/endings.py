"""The status that follows from the exception or signal that ended a run's code."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from burn_telemetry._process.exits import UnseenExit
from burn_telemetry._process.signals import watched


class Ending(NamedTuple):
    status: str
    error: str | None = None


def ending_for(error: BaseException | None, signalled: int | None) -> Ending:
    """`signalled` is a signal that is taken to have stopped the program."""
    code = error.code if isinstance(error, SystemExit) else None
    signalled = signalled or _signal_of(code)
    trace = None if _is_orderly(error) else "".join(traceback.format_exception(error))
    if signalled and signalled != signal.SIGINT:
        cause = f"received {signal.Signals(signalled).name}"
        return Ending("preempted", f"{cause}\n{trace}" if trace else cause)
    if signalled or _follows_ctrl_c(error):
        return Ending("interrupted", trace)
    if isinstance(error, getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", ())):
        return Ending("pruned", str(error) or None)
    if trace or code not in (None, 0):
        return Ending("failed", trace or "".join(traceback.format_exception(error)))
    if isinstance(error, UnseenExit):
        return Ending("unknown", "it was left open, and the program's exit code could not be seen")
    return Ending("finished")


def is_fault(error: BaseException | None) -> bool:
    """Whether `error` says that something went wrong, and not just that the program was stopped."""
    if not isinstance(error, SystemExit):
        return not _is_orderly(error)
    return not (error.code in (None, 0) or _signal_of(error.code) or _follows_ctrl_c(error))


def _is_orderly(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit | KeyboardInterrupt | GeneratorExit | None)


def _signal_of(code: object) -> int | None:
    """Handlers exit with 128 plus the signal's number, as a shell reports it."""
    return code - 128 if isinstance(code, int) and code - 128 in watched() else None


def _follows_ctrl_c(error: BaseException | None) -> bool:
    """Lightning turns Ctrl-C into an exit, so what was being handled counts too."""
    return any(isinstance(cause, KeyboardInterrupt) for cause in _chain(error))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
