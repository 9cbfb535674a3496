"""Delivering what a rank logs after rank 0 has ended, as the last stage of a pipeline may."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from burn_telemetry._delivery.cursor import Cursor, other_rank_sizes
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._read.ranks import RankNames
from burn_telemetry._read.state import ending_of, read_state

_POLL = 0.05


def deliver_if_late(
    folder: RunFolder,
    own: Segment,
    destinations: Mapping[str, Destination],
    time_left: Callable[[], float],
) -> None:
    """Takes over rank 0's destinations if they lack names that only this rank logs.

    Call it once `own` has ended. A rank 0 that has not ended by then will read all of it.
    """
    theirs = {k: d for k, d in destinations.items() if d.ranks != "all" and not d.ends_with_process}
    if not own.rank or not theirs:
        return
    try:
        problem = _deliver(folder, own, theirs, time_left)
    except OSError as error:
        problem = str(error)
    if problem:
        warn_of_loss(
            f"the metrics that only rank {own.rank} logs may be undelivered: {problem}. To deliver "
            f"them from the journal, run: burn-telemetry sync {shlex.quote(str(folder.path))}"
        )


def _deliver(
    folder: RunFolder,
    own: Segment,
    destinations: Mapping[str, Destination],
    time_left: Callable[[], float],
) -> str | None:
    """Returns what went wrong, if anything did."""
    zero = next((s for s in folder.segments(0) if s.attempt == own.attempt), None)
    if zero is None or ending_of(zero)["status"] in ("running", "killed"):
        return None
    # Comparing two ranks first spares the ranks of a plain data-parallel job a look at all others.
    if any(own.rank not in RankNames(folder).look(some).values() for some in ((0, own.rank), None)):
        return None
    deadline, problem = time.monotonic() + time_left(), "rank 0 is still delivering"
    while not _is_delivered(folder, own.rank, destinations):
        ending = ending_of(zero)
        try:
            if not ending["live"]:
                state = read_state(folder.path)
                status = ending["status"] if state.status == "running" else state.status
                sync = Sync(destinations, trust=True, patience=time_left())
                outcomes = sync.finish_rank_zero(replace(state, status=status, live=False))
                return "; ".join(f"{o.key}: {o.problem}" for o in outcomes if o.problem)
        except TelemetryError as error:  # another late rank has the run
            problem = str(error)
        if time.monotonic() >= deadline or not time_left():
            return problem
        time.sleep(_POLL)
    return None


def _is_delivered(folder: RunFolder, rank: int, destinations: Mapping[str, Destination]) -> bool:
    size = other_rank_sizes(folder).get(str(rank))
    cursors = (c for c in Cursor.stored(folder) if not c.rank and c.key in destinations)
    return all(cursor.progress.rank_sizes.get(str(rank)) == size for cursor in cursors)
