"""What the Hydra layer and the framework adapters need of a run, beyond its public methods."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from burn_telemetry._capture.numbers import as_number
from burn_telemetry._journal.notes import add_note
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._model.records import Label, Result
from burn_telemetry._model.values import Number
from burn_telemetry._run import aftermath, model_watch, registry
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.current import NO_RUN as NO_RUN
from burn_telemetry._run.current import open_runs as open_runs
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.run import Run
from burn_telemetry._run.session import Session

_MOST_RESULTS = 1000


def end(run: Run, error: BaseException | None) -> None:
    """Closes `run` as a `with` block would that ended by `error`, or normally if it is None."""
    registry.end(run, error)


def rank_of(run: Run) -> int:
    return run._session.identity.rank


def config_of(run: Run) -> Mapping[str, Any]:
    return {} if run is NO_RUN else run._session.identity.config


def last_step(run: Run) -> int:
    """-1 before the first."""
    return -1 if run is NO_RUN else run._session.recorder.step


def has_logged(run: Run, name: str) -> bool:
    return run is not NO_RUN and name in run._session.recorder.clock.reached


def is_continued(run: Run) -> bool:
    return run is not NO_RUN and run._session.segment.attempt > 0


def label(
    run: Run,
    *,
    tag: Sequence[str] = (),
    untag: Sequence[str] = (),
    note: str | None = None,
    name: str | None = None,
) -> None:
    """Edits the run's labels as `burn-telemetry edit` does. Only rank zero's edits count."""
    if run is NO_RUN or rank_of(run):
        return
    edit = run._session.redactor.record(Label(time.time(), list(tag), list(untag), note, name))
    try:
        add_note(run._session.folder, edit)
    except OSError as error:
        warn_of_loss(f"the run's new name, tags or note are not stored: {error.strerror}.")


def before_close(run: Run, callback: Callable[[], object]) -> None:
    """Has `callback` called as `run` closes, while it can still log. A signal leaves no time."""
    if run is not NO_RUN and isinstance(run._session, Session):
        run._session.shutdown.call_first(callback)


def watch(run: Run, model: Any, every: int, step: Callable[[], int | None]) -> None:
    """As `run.watch`, for a framework that knows the present step better than the run does."""
    session = run._session
    rank, alerts = session.identity.rank, "non_finite" in session.settings.detectors
    model_watch.watch(session.recorder, model, every, rank=rank, alerts=alerts, step=step)


def recorder_of(run: Run) -> Recorder:
    return run._session.recorder


def artifacts_of(run: Run) -> Artifacts:
    return run._session.artifacts


def without_secrets(run: Run, text: str) -> str:
    return run._session.redactor.text(text) if isinstance(run._session, Session) else text


def last_signal(run: Run) -> int | None:
    return run._session.outcome.last_signal if isinstance(run._session, Session) else None


def note_signal(run: Run, number: int) -> None:
    """Makes the signal count anew: the steps since it arrived were only a wind-down."""
    if isinstance(run._session, Session):
        run._session.note_signal(number)


def note_plan_reached(run: Run) -> None:
    """Says that training has come to its own end, so the run is finished whatever signal it had."""
    if isinstance(run._session, Session):
        run._session.outcome.note_plan_reached()


def follow_job(run: Run) -> None:
    """Has `run` show it if its job raises or dies after the close. `end_job` must follow."""
    if isinstance(run._session, Session):
        aftermath.follow_job(run._session)


def end_job(error: BaseException | None) -> None:
    aftermath.end_job(error)


def as_result(value: Any) -> Number | list[Number] | None:
    """What a job returned, if that is a number or a sequence of numbers."""
    with contextlib.suppress(Exception):  # whatever else it is, it is no result
        if isinstance(value, bool | str | bytes | Mapping):
            return None
        if isinstance(value, Sequence) or (len(getattr(value, "shape", ())) == 1):
            if not 0 < len(value) <= _MOST_RESULTS:
                return None
            numbers = [number for item in value if (number := _number(item)) is not None]
            return numbers if len(numbers) == len(value) else None
        return _number(value)
    return None


def store_result(run: Run, value: Any) -> None:
    """Stores what the job's function returned. The run may be closed."""
    session, result = run._session, as_result(value)
    if session.identity.rank or session.settings.attach is not None:
        return
    if result is not None or session.segment.attempt:  # None replaces an earlier attempt's
        try:
            add_note(session.folder, Result(time.time(), result))
        except OSError as error:
            warn_of_loss(f"the job's result is not stored with the run: {error.strerror}.")


def _number(value: Any) -> Number | None:
    # Training is over, so waiting for a device does no harm.
    return as_number(value.item() if hasattr(value, "item") else value)
