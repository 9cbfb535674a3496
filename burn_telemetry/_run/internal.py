"""What the Hydra layer and the framework adapters need of a run, beyond its public methods."""

from __future__ import annotations

from burn_telemetry._run import registry
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.current import open_runs as open_runs
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.run import Run
from burn_telemetry._run.session import Session


def end(run: Run, error: BaseException | None) -> None:
    """Closes `run` as a `with` block would that ended by `error`, or normally if it is None."""
    registry.end(run, error)


def rank_of(run: Run) -> int:
    return run._session.identity.rank


def recorder_of(run: Run) -> Recorder:
    return run._session.recorder


def artifacts_of(run: Run) -> Artifacts:
    return run._session.artifacts


def last_signal(run: Run) -> int | None:
    return run._session.last_signal if isinstance(run._session, Session) else None


def note_signal(run: Run, number: int) -> None:
    """Makes the signal count anew: the steps since it arrived were only a wind-down."""
    if isinstance(run._session, Session):
        run._session.note_signal(number)
