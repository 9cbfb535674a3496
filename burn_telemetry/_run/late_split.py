"""A start by hand whose parameters show that it is not the run that it has continued.

They come only after the run has opened. If nothing else has been logged by then, the start leaves
the run as it had ended and goes on in another. Later, it can only take the old points off the
curves.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from burn_telemetry._capture.plain import plain
from burn_telemetry._journal.events import parse_event
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import Params, StartedOver
from burn_telemetry._process.endings import Ending
from burn_telemetry._run import differences, registry, setups
from burn_telemetry._run.earlier_work import Beginning, EarlierWork, beginning_of
from burn_telemetry._run.session import Session

#: The records that go with a start into its new run, and those that the new run makes again.
_TAKEN_ALONG = {"params", "plan", "artifact_use", "alert"}
_MADE_AGAIN = {"start", "define", "configured", "span", "span_totals", "problem"}


@dataclass
class _Watch:
    earlier: EarlierWork
    open_another: Callable[[Mapping[str, Any]], Session]
    #: The first value of each parameter. A later one is a change within this start.
    given: dict[str, Any] = field(default_factory=dict)


_watches: WeakKeyDictionary[Session, _Watch] = WeakKeyDictionary()


def watch(
    session: Session, earlier: EarlierWork, open_another: Callable[[Mapping[str, Any]], Session]
) -> None:
    _watches[session] = _Watch(earlier, open_another)


def check(run: registry.OpenRun, parameters: Any) -> None:
    """Call it before `parameters` are stored. `run` may be another run afterwards."""
    session = run._session
    if not isinstance(session, Session) or session not in _watches or session.recorder.closed:
        return
    watched, data = _watches[session], plain(parameters)
    given = flatten(session.redactor.config(data)) if isinstance(data, dict) else {}
    new = {name: value for name, value in given.items() if name not in watched.given}
    watched.given.update(new)
    try:
        changed = watched.earlier.other_parameters(new)
        so_far = beginning_of(session.recorder.writer) if changed else None
    except (OSError, *MALFORMED):  # in doubt, no point is moved or hidden
        return
    if so_far is None:
        return
    del _watches[session]
    keys = differences.listed(changed)
    if any(event.get("type") == "rollback" and event["step"] for event in so_far.events):
        warn(f"this restart goes on from a checkpoint with other parameters: {keys}.")
    elif _can_leave(session, so_far):
        _move(run, session, watched, so_far)
    else:
        session.recorder.write(StartedOver(time.time()))
        warn(
            f"this start continues {session.identity.name}, but its parameters differ in {keys}. "
            "The earlier attempts' points leave the curves, and stay readable with all=True. To "
            "get a run of its own, put these in the run's config, or set telemetry.resume=never."
        )


def _can_leave(session: Session, so_far: Beginning) -> bool:
    """Not once other processes or runs know of it, or it has stored something that stays."""
    kinds = {event.get("type") for event in so_far.events}
    has_logged = session.metering.was_fed or any(
        not name.startswith("system/") for name in session.recorder.clock.reached
    )
    is_alone = session.identity.world_size == 1 and not session.children
    return is_alone and not has_logged and kinds <= _TAKEN_ALONG | _MADE_AGAIN


def _move(run: registry.OpenRun, old: Session, watched: _Watch, so_far: Beginning) -> None:
    state = watched.earlier.state
    with contextlib.suppress(OSError):  # later starts then compare with this one's config
        setups.store(old.folder, old.segment.attempt, setups.read(state))
    logged = (event["values"] for event in so_far.events if event["type"] == "params")
    if added := {name for values in logged for name in values} - watched.earlier.parameter_names():
        old.recorder.write(Params(time.time(), dict.fromkeys(sorted(added))))  # it never had them
    registry.close(run, Ending(state.status, state.error), quiet=True)
    run._session = new = watched.open_another(watched.given)
    registry.add(run)
    if old.mirror is not None and new.mirror is not None:
        old.mirror.hand_over(new.mirror)
    new.metering.define_as(old.metering)
    new.recorder.spans = new.recorder.spans.take_over(old.recorder.spans)
    for event in so_far.events:
        if event["type"] in _TAKEN_ALONG:
            new.recorder.write(parse_event(event, new.folder))
