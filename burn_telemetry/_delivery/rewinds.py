"""Telling a destination of points that have left the curves, with nothing but `Rewind`.

A `Rewind` takes all points from its step on. It is sent before the first step that a restart
redoes, as the restart will most likely replace them all. The earlier attempts' points that it took
are *hidden*. Those that are still on the curves are sent again once the restart has passed them.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from burn_telemetry._delivery.bookmark import Position
from burn_telemetry._model.records import (
    Entry,
    Media,
    Rewind,
    Rollback,
    Scalars,
    ScalarTable,
    StaticMedia,
)
from burn_telemetry._read.curves import Curves

# Each costs a reading of the journals. After these, an attempt's curves are mended at its end.
_MOST_READINGS = 6
_NEVER = 1 << 64


@dataclass
class _State:
    """Steps. All but `sent_to` are `_NEVER` if there is no such step."""

    #: The highest that this attempt has sent, and its latest.
    sent_to: int = -_NEVER
    latest: int = _NEVER
    #: From here on earlier points are hidden; `run.rewind` has voided them; all must be sent again.
    hidden_from: int = _NEVER
    rolled_back_to: int = _NEVER
    stale_from: int = _NEVER
    #: Where this attempt began to redo steps.
    redone_from: int = _NEVER
    #: Whether points may have been replaced since the journals were read at `checked`.
    unsure: bool = False
    checked: tuple[int, int] = (0, 0)
    readings: int = 0


class Rewinder:
    """Follows the entries that one destination gets. `mend` completes each batch of them."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        known = {name: stored[name] for name in vars(_State()) if name in stored}
        self._state = _State(**known)
        self._state.checked = Position(*self._state.checked)
        self._highest: Mapping[str, int] = {}
        self._top = -_NEVER
        #: The step below which hidden points are now to come back.
        self._reveal_to = -_NEVER

    def stored(self) -> dict[str, Any]:
        return dict(vars(self._state))

    def resume(self, highest: Mapping[str, int]) -> None:
        """Takes each name's highest step in the attempts before this one."""
        self._highest, self._top = highest, max(highest.values(), default=-_NEVER)

    def begin_attempt(self, position: Position) -> None:
        self._state = _State(checked=position)

    def follow(self, entries: list[Entry]) -> list[Entry]:
        """`entries` of the run's own journal, with a `Rewind` wherever it goes back."""
        state = self._state
        if set(map(type, entries)) == {Scalars} and state.hidden_from == _NEVER:
            steps = [row[0] for row in entries]
            if min(steps) > self._top:
                state.sent_to = max(state.sent_to, *steps)
                return entries
        followed: list[Entry] = []
        for entry in entries:
            if isinstance(entry, ScalarTable):
                if state.hidden_from == _NEVER and int(entry.steps.min()) > self._top:
                    state.sent_to = max(state.sent_to, int(entry.steps.max()))
                    followed.append(entry)
                else:
                    followed += self.follow([*entry.rows()])
            elif isinstance(entry, Rollback):
                followed += [entry, *self._roll_back(entry)]
            elif isinstance(entry, Rewind):
                followed += self._hide(entry.time, entry.step)
            else:
                if isinstance(entry, Scalars | Media) and not isinstance(entry, StaticMedia):
                    followed += self._before_point(entry)
                    state.sent_to = max(state.sent_to, entry.step)
                followed.append(entry)
        return followed

    def note_attached(self) -> None:
        self._state.unsure = True

    def mend(
        self, read: Callable[[], Curves], position: Position, *, last: bool, attached: bool
    ) -> Iterator[Entry] | None:
        """What makes good the entries so far, if anything must. `last` is at an attempt's end."""
        state = self._state
        reveal_to, self._reveal_to = _NEVER if last else self._reveal_to, -_NEVER
        # An attached score may have been sent before a rollback that was logged earlier.
        hidden_from = min(state.hidden_from, state.rolled_back_to if attached and last else _NEVER)
        if not (hidden_from < reveal_to or (last and state.unsure) or state.stale_from < _NEVER):
            return None
        curves, steps = read(), [state.stale_from]
        if (found := curves.inherited(hidden_from)) is not None and found < reveal_to:
            steps.append(found)
        taken = math.inf if attached else min(state.hidden_from, state.rolled_back_to)
        if state.unsure and (found := curves.voided(state.checked, taken)) is not None:
            steps.append(found)
        state.hidden_from, state.stale_from = max(state.hidden_from, reveal_to), _NEVER
        state.checked, state.unsure = position, state.unsure and not last
        state.readings += 1
        return None if min(steps) == _NEVER else _restated(curves, min(steps), state.hidden_from)

    def distrust(self) -> None:
        """Old records were sent again, so void points may be back if the run ever went back."""
        if (
            self._state.checked > (0, 0)
            or self._state.readings
            or self._state.rolled_back_to < _NEVER
        ):
            self._state.stale_from = 0

    def _roll_back(self, rollback: Rollback) -> list[Entry]:
        state = self._state
        if rollback.names is not None:
            state.stale_from = min(state.stale_from, rollback.step)
            return []
        state.rolled_back_to = min(state.rolled_back_to, rollback.step)
        state.sent_to = min(state.sent_to, rollback.step - 1)
        return [Rewind(rollback.time, rollback.step)]

    def _before_point(self, point: Scalars | Media) -> list[Entry]:
        state, step = self._state, point.step
        state.unsure |= step <= self._top
        if type(point) not in (Scalars, Media):  # its step says nothing of where training is
            return []
        eager, latest = state.readings < _MOST_READINGS, state.latest
        state.latest = step
        if step < min(state.hidden_from, state.rolled_back_to):
            names = point.names if isinstance(point, Scalars) else (point.name,)
            if eager and any(step <= self._highest.get(name, -_NEVER) for name in names):
                return self._hide(point.time, step)
        elif step > self._top:
            self._reveal_to = _NEVER
        elif eager and step - latest > max(1, latest - state.redone_from):
            # A leap, as from a baseline to the checkpoint's step.
            self._reveal_to = max(self._reveal_to, step)
        return []

    def _hide(self, at: float, step: int) -> list[Entry]:
        state = self._state
        state.hidden_from = state.redone_from = min(state.hidden_from, step)
        self._reveal_to = -_NEVER
        if step <= state.sent_to:  # it would take points of this attempt too
            state.stale_from = min(state.stale_from, step)
            return []
        return [Rewind(at, step)]


def _restated(curves: Curves, step: int, inherited_below: int) -> Iterator[Entry]:
    yield Rewind(time.time(), step)
    yield from curves.records(step, inherited_below=inherited_below)
