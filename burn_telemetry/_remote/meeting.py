"""How ranks that share no disk learn of the run that rank 0 has taken.

A job that is started again meets under the same key. So a rank trusts only an answer that names
the random token of its own request, or else one that it has never been part of.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from burn_telemetry._remote.packing import Line
from burn_telemetry._remote.urls import Refused, Unreachable

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

#: How long a rank waits for a sign of rank 0.
PATIENCE = 90.0
# For this long after rank 0 has left, a rank that it has not heard of may still join.
_JOIN_WINDOW = 600.0
# Such a rank first gives the rank 0 of a new launch this long to show itself.
_GRACE = 5.0
_LONGEST_PAUSE = 30.0


class Host:
    """Rank 0's side. It answers with `decision`, or that there is none yet."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._decision: dict[str, Any] | None = None
        self._tokens: set[str] = set()
        self._written: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._decided = threading.Event()
        self._has_left = False
        threading.Thread(target=self._serve, daemon=True).start()

    def announce(self, decision: dict[str, Any]) -> None:
        self._decision = decision
        self._decided.set()

    def leave(self, line: Line) -> None:
        if not self._has_left:
            self._has_left = True
            line.patiently(self._answer)

    def _serve(self) -> None:
        while not self._decided.is_set():
            self._try_to_answer()
            self._decided.wait(1.0)
        # In many jobs only rank 0 opens a run, so it looks ever more seldom, and then stops.
        started = time.monotonic()
        while not self._has_left and time.monotonic() < started + _JOIN_WINDOW:
            self._try_to_answer()
            time.sleep(min(0.2 + (time.monotonic() - started) / 4, _LONGEST_PAUSE))
        while not self._has_left and not self._try_to_answer(is_last=True):
            time.sleep(_LONGEST_PAUSE)

    def _try_to_answer(self, *, is_last: bool = False) -> bool:
        with contextlib.suppress(Unreachable, Refused):  # the ranks wait that out too
            self._answer(is_last)
            return True
        return False

    def _answer(self, is_last: bool = False) -> None:
        with self._lock:
            requests = self._store.list(f"{self._key}/requests")
            self._tokens.update(key.rpartition("/")[2] for key in requests)
            answer: dict[str, Any] = {"tokens": sorted(self._tokens), "decision": self._decision}
            if self._decision is None or is_last or self._has_left:
                answer["waiting" if self._decision is None else "left"] = time.time()
            answer["goes_on"] = is_last
            if answer != self._written:
                self._store.write_json(f"{self._key}/answer.json", answer)
                self._written = answer


def join(
    store: Store, key: str, rank: int, insist: Callable[[Callable[[], Any]], Any]
) -> dict[str, Any] | None:
    """Rank 0's decision; None if it has not shown itself. `insist` repeats a call that fails."""
    token = f"{rank}.{os.urandom(6).hex()}"
    insist(lambda: store.write(f"{key}/requests/{token}", b"{}"))
    silent, pause, last = 0.0, 0.1, None
    while True:
        answer = insist(lambda: store.read_json(f"{key}/answer.json")) or {}
        tokens, decision = answer.get("tokens", []), answer.get("decision")
        is_recent = answer.get("goes_on") or time.time() - answer.get("left", 0.0) < _JOIN_WINDOW
        is_new_to_it = not any(each.startswith(f"{rank}.") for each in tokens)
        is_late = is_recent and is_new_to_it and silent > _GRACE
        if (decision and (token in tokens or is_late)) or silent > PATIENCE:
            with contextlib.suppress(Unreachable, Refused):  # it is then only answered again
                store.remove(f"{key}/requests/{token}")
            if decision and is_late and token not in tokens:
                answer["tokens"] = [*tokens, token]  # or this rank of the next launch would join
                insist(partial(store.write_json, f"{key}/answer.json", answer))
            return dict(decision) if decision and (token in tokens or is_late) else None
        silent = 0.0 if answer != last else silent + pause
        last, pause = answer, min(1.3 * pause, 3.0)
        time.sleep(pause)
