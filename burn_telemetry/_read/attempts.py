"""Each time that a run's job was started, and how that went."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from burn_telemetry._journal.blocks import ATTEMPT_BITS
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.records import End, Start
from burn_telemetry._read.facts import Facts, is_attached
from burn_telemetry._read.state import RunState, ending_of, overall, start_of


class Attempt(NamedTuple):
    """One start of the job. Times are seconds since the Unix epoch, and None where unknown."""

    number: int
    status: str
    error: str | None
    host: str
    started: float | None
    ended: float | None
    commit: str | None
    overrides: tuple[str, ...]


def attempts_of(state: RunState) -> list[Attempt]:
    """Those of the rank that `state` describes, with the status that all their ranks add up to."""
    own = [segment for segment in state.segments if segment.rank == state.info.rank]
    attempts = []
    for segment in own:
        status, error, ended = state.status, state.error, state.ended
        if segment is not own[-1]:
            endings = {s.rank: ending_of(s) for s in state.segments if s.attempt == segment.attempt}
            # A later attempt has taken over, whatever a heartbeat from another machine suggests.
            for ending in endings.values():
                ending["status"] = "killed" if ending["status"] == "running" else ending["status"]
            status, error = overall(endings)
            ended = max((end["time"] for end in endings.values() if "time" in end), default=None)
        attempts.append(_attempt(segment.attempt, start_of(segment), status, error, ended))
    return attempts


def attempts_in(facts: Facts, run: RunIdentity, status: str, error: str | None) -> list[Attempt]:
    """From the records of a run that is not read from disk. `status` is that of the last."""
    ends = {order >> ATTEMPT_BITS: end for order, end in facts.ordered(End)}
    starts = [start._asdict() for order, start in facts.ordered(Start) if not is_attached(order)]
    if not starts and run.id:
        starts = [{**vars(run), "attempt": 0, "time": run.started}]
    attempts = []
    for start in starts:
        ended, *outcome = ends.get(start["attempt"], (None, "killed", None))
        own_status, own_error = (status, error) if start is starts[-1] else outcome
        attempts.append(_attempt(start["attempt"], start, str(own_status), own_error, ended))
    return attempts


def _attempt(
    number: int, start: Mapping[str, Any], status: str, error: str | None, ended: float | None
) -> Attempt:
    environment = _mapping(start.get("environment"))
    host, commit = str(environment.get("host", "")), _mapping(environment.get("git")).get("commit")
    overrides = tuple(map(str, start.get("overrides") or ()))
    return Attempt(number, status, error, host, start.get("time"), ended, commit, overrides)


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
