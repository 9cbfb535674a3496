"""What each destination of a stored run has taken."""

from __future__ import annotations

from typing import NamedTuple

from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.dispatcher import backlog
from burn_telemetry._read.state import RunState


class Delivery(NamedTuple):
    """One destination of one rank. `behind` and `total` are bytes of the journal."""

    cursor: Cursor
    behind: int
    total: int
    #: Whether it has everything, the run's present status included.
    complete: bool


def deliveries(state: RunState) -> list[Delivery]:
    found = []
    for cursor in Cursor.stored(state.folder):
        sizes = {s.attempt: s.path.stat().st_size for s in state.segments if s.rank == cursor.rank}
        attempt = max(sizes, default=0)
        closed = cursor.closed is not None and cursor.has(attempt, cursor.closed)
        behind = 0 if closed else backlog(sizes, cursor.position)
        complete = cursor.has(attempt, state.status)
        found.append(Delivery(cursor, behind, sum(sizes.values()), complete))
    return found
