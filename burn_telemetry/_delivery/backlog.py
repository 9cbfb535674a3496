"""What each destination of a stored run has taken."""

from __future__ import annotations

from typing import NamedTuple

from burn_telemetry._delivery.bookmark import backlog
from burn_telemetry._delivery.cursor import Cursor, cut_short, damaged_cursors
from burn_telemetry._delivery.refusals import describe_refusals
from burn_telemetry._journal import fetched
from burn_telemetry._read.state import RunState


class Delivery(NamedTuple):
    """One destination of one rank. `behind` and `total` are bytes of the journal."""

    cursor: Cursor
    behind: int
    total: int
    #: Whether it has taken everything, the run's present status included.
    complete: bool
    #: False for a run in a bucket that lacks its cursor, as for each destination that writes files.
    #: The three fields above then say nothing.
    is_known: bool = True

    def describe(self, live: bool) -> str:
        progress = self.cursor.progress
        refused = describe_refusals(progress.refusals)
        if not self.is_known:
            return "not in the bucket"
        if self.complete:
            return "complete"
        if self.cursor.recipe.transient and not live:
            return "ended with its process"
        if progress.trouble:
            words = f"{'failing' if live else 'stopped'}: {progress.trouble}"
        elif live or (progress.closed and not self.behind and refused):
            words = "" if refused else "delivering"
        else:
            words = "behind" if self.behind else "lacks the final status"
        return "; ".join(filter(None, (words, refused)))


def deliveries(state: RunState) -> list[Delivery]:
    found, origin = [], fetched.origin_of(state.folder.path)
    attached = {s.attempt: s.path.stat().st_size for s in state.folder.attached()}
    for cursor in Cursor.stored(state.folder):
        sizes = {s.attempt: s.path.stat().st_size for s in state.segments if s.rank == cursor.rank}
        extra = {} if cursor.rank else attached
        progress, attempt, behind = cursor.progress, max(sizes, default=0), 0
        if progress.closed is None or not cursor.has(attempt, progress.closed):
            behind = backlog(sizes, progress.position) + cursor.behind_other_ranks()
            behind += sum(size - progress.bookmark.attached.get(n, 0) for n, size in extra.items())
        complete = cursor.has(attempt, state.status) and not progress.refusals
        total = max(behind, sum(sizes.values()) + sum(extra.values()))
        is_known = (
            not origin or origin.covers(state.folder.path, cursor.path) or cursor.path.exists()
        )
        found.append(Delivery(cursor, behind, total, complete, is_known))
    return found


def damaged_output(state: RunState) -> list[str]:
    """Reads the destinations' files whole, unless they are being written. Raises `OSError`."""
    root = state.folder.path
    found = [f"{path.relative_to(root)} is damaged" for path in damaged_cursors(state.folder)]
    for cursor in [] if state.live else Cursor.stored(state.folder):
        if segment := cursor.cut_journal():
            found.append(cut_short(segment))
        for path in cursor.progress.outputs.damaged():
            shown = path.relative_to(root) if path.is_relative_to(root) else path
            found.append(
                f"{shown}, written by {cursor.key}, is missing or damaged; sync repairs it"
            )
    return found
