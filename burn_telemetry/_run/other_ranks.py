"""How the other ranks of a run have ended."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Mapping
from typing import Any

from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._read.state import ending_of, latest, overall

# How long rank zero, once finished, waits to hear how the others end.
_TIMEOUT = 2.0
_PAUSE_FOR_THE_BUCKET = 0.3


class OtherRanks:
    """`ask_bucket` gives the status of each rank within a timeout, as `Mirror.statuses` does."""

    def __init__(
        self,
        folder: RunFolder,
        own: Segment,
        destinations: Mapping[str, Destination],
        *,
        share_a_disk: bool = True,
        ask_bucket: Callable[[float], dict[int, str] | None] | None = None,
    ) -> None:
        self._ask_bucket = ask_bucket
        self._share_a_disk = share_a_disk
        self._folder = folder
        self._own = own
        self._destinations = destinations
        self._delivers = any(not own.rank or each.ranks == "all" for each in destinations.values())
        self._once = Once()

    def overall(
        self, own: Mapping[str, Any], time_left: Callable[[], float]
    ) -> tuple[str, str | None]:
        """The status and error of the whole run, given this rank's ending."""
        rank, finished = self._own.rank, own["status"] == "finished"
        # With `ranks: all`, only rank zero waits: the others would read every journal for long.
        waits = finished and not rank and self._delivers
        until = time.monotonic() + (min(_TIMEOUT, time_left()) if waits else 0.0)
        endings = self._endings(until, time_left)
        if not rank and self._delivers and own["status"] != "failed":
            endings |= self._on_other_nodes(until, time_left)
        if finished:
            self.warn_if_alone()
        elif rank and endings.get(0, {}).get("status") == "finished":
            warn(
                f"rank {rank} has {own['status']} as its status, but rank 0 has already "
                "finished. To give the destinations the true status, run: "
                f"burn-telemetry sync {shlex.quote(str(self._folder.path))}"
            )
        return overall(endings | {rank: dict(own)})

    def deliver_if_late(self, time_left: Callable[[], float]) -> None:
        """After this rank's end: sends what only it has logged, if rank zero has already gone."""
        if self._own.rank:
            from burn_telemetry._delivery.sync.late_rank import deliver_if_late

            deliver_if_late(self._folder, self._own, self._destinations, time_left)

    def warn_if_alone(self) -> None:
        if (
            self._share_a_disk
            and self._own.rank
            and all(segment.rank for segment in self._segments())
        ):
            self._once.warn(
                "alone",
                f"this process is rank {self._own.rank}, but no rank 0 has joined its run yet, "
                "and only rank 0 delivers by default. The ranks of a job need the same config and "
                "working folder. For independent jobs, start each with RANK=0 WORLD_SIZE=1.",
            )

    def _segments(self) -> list[Segment]:
        try:
            return retried(self._folder.segments)
        except OSError:  # this rank's own ending is all that is known
            return [self._folder.segment(0, self._own.attempt)]

    def _on_other_nodes(
        self, deadline: float, time_left: Callable[[], float]
    ) -> dict[int, dict[str, Any]]:
        """The endings of the ranks that have no journal in this folder."""
        if self._ask_bucket is None:
            return {}
        here = {s.rank for s in self._segments() if s.attempt >= self._own.attempt}
        far: dict[int, str] = {}
        # After a signal, most of the time that is left belongs to the destinations and the upload.
        while (answer := self._ask_bucket(time_left() / 2)) is not None:
            far = {rank: status for rank, status in answer.items() if rank not in here}
            if "running" not in far.values() or time.monotonic() >= deadline:
                break
            time.sleep(_PAUSE_FOR_THE_BUCKET)
        error = {"error": "it failed on another node, and `why` on the run's URL says more"}
        return {
            rank: {"status": status} | (error if status == "failed" else {})
            for rank, status in far.items()
            if status != "running"
        }

    def _endings(
        self, deadline: float, time_left: Callable[[], float]
    ) -> dict[int, dict[str, Any]]:
        own = self._own
        running = [s for s in latest(self._segments()) if s.attempt >= own.attempt]
        if own.rank and not self._delivers:
            running = [segment for segment in running if not segment.rank]
        ended: dict[int, dict[str, Any]] = {}
        while running := [s for s in running if s.rank not in (own.rank, *ended)]:
            endings = {segment.rank: ending_of(segment) for segment in running}
            ended |= {rank: end for rank, end in endings.items() if end["status"] != "running"}
            if time.monotonic() >= deadline or not time_left():
                break
            time.sleep(0.02)
        return ended
