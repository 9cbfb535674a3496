"""Endings x launchers x destinations: the status is true and every point is there.

Each job delivers to all the quick destinations. Rerun and W&B take turns, so that each meets every
ending and every launcher. With EVERY_CELL=1 in the environment, they and MLflow are in every job.
"""

import functools
import os
import signal
from typing import NamedTuple

import pytest

import burn_telemetry as bt
from burn_telemetry._read.state import holds_run, read_state
from burn_telemetry._read.sweep_plan import read_plan
from tests.readers import jsonl, mlflow, otel, rerun, tensorboard, wandb
from tests.reliability.launchers import sweep
from tests.reliability.processes import curve, finish, trained


class Outcome(NamedTuple):
    status: str
    error: str | None = None
    steps: int = 5


ENDINGS = {
    "return": Outcome("finished"),
    "exception": Outcome("failed", "OSError: no data"),
    "exit_0": Outcome("finished"),
    "exit_3": Outcome("failed", "SystemExit: 3"),
    "ctrl_c": Outcome("interrupted"),
    "sigterm": Outcome("preempted", "received SIGTERM"),
    "warning": Outcome("preempted", "received SIGUSR1"),
    "sigkill": Outcome("killed"),
}
#: submitit handles SIGTERM by going on, and Ray blocks SIGINT in its workers.
DIFFERENT = {
    ("ray", "ctrl_c"): Outcome("finished", steps=8),
    ("submitit_local", "sigterm"): Outcome("finished", steps=8),
    ("submitit_slurm", "sigterm"): Outcome("finished", steps=8),
}
#: What ends the launching process too needs a sweep of its own, and its exit code is known.
FATAL = {
    "exit_0": 0,
    "exit_3": 3,
    "ctrl_c": -signal.SIGINT,
    "sigterm": -signal.SIGTERM,
    "warning": -signal.SIGUSR1,
    "sigkill": -signal.SIGKILL,
}
IN_PROCESS = [["return", "exception", "exit_0"], *([e] for e in FATAL if e != "exit_0")]
#: Each launcher's sweeps, as the endings of their jobs.
SWEEPS = {
    "basic": IN_PROCESS,
    "optuna": IN_PROCESS,
    "joblib": [["exit_0", "return", "exception"], *IN_PROCESS[1:]],
    "submitit_local": [list(ENDINGS)],
    "submitit_slurm": [list(ENDINGS)],
    "ray": [list(ENDINGS)],
}
READERS = {
    "jsonl": lambda run, backends: jsonl.read(run.dir),
    "tensorboard": lambda run, backends: tensorboard.read(run.dir),
    "otel": lambda run, backends: backends.receiver.read(run.id),
    "rerun": lambda run, backends: rerun.read(run.dir),
    "wandb": lambda run, backends: wandb.read(run.dir),
    "mlflow": lambda run, backends: mlflow.read(backends.store, run.id),
}
TURNS = {"rerun": 0, "wandb": 2, "mlflow": None}


def left_out(launcher, ending):
    if os.environ.get("EVERY_CELL"):
        return []
    turn = (list(ENDINGS).index(ending) - list(SWEEPS).index(launcher)) % len(SWEEPS)
    return [key for key, own in TURNS.items() if own != turn]


def marks(launcher, ending):
    """The suite runs every ending in process and under submitit, and `make matrix` the rest."""
    usual = launcher in ("basic", "submitit_local") or (
        launcher in ("joblib", "optuna") and ending in IN_PROCESS[0]
    )
    return [pytest.mark.xdist_group(launcher), pytest.mark.slow if usual else pytest.mark.matrix]


CELLS = [
    pytest.param(launcher, ending, key, marks=marks(launcher, ending))
    for launcher in SWEEPS
    for ending in ENDINGS
    for key in ("journal", *READERS)
    if key not in left_out(launcher, ending)
]


class Sweeps:
    """Runs each sweep when its first cell asks for it."""

    def __init__(self, folders, receiver):
        self._folders = folders
        self.receiver = receiver
        self.store = mlflow.store(folders)
        self._run = functools.cache(self._launch)

    def job(self, launcher, ending):
        (endings,) = [tuple(endings) for endings in SWEEPS[launcher] if ending in endings]
        outcome = self._run(launcher, endings)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome / "sweep", endings.index(ending)

    def _launch(self, launcher, endings):
        folder = self._folders.mktemp(launcher)
        try:
            self._sweep(launcher, endings, folder)
        except Exception as error:  # kept, or each cell would launch it again
            return error
        return folder

    def _sweep(self, launcher, endings, folder):
        in_process = launcher in ("basic", "optuna")
        jobs = len(endings) + in_process  # the last is never reached
        options = [
            f"endings=[{','.join(endings)}]",
            f"without={[left_out(launcher, ending) for ending in endings]}",
            f"others={0 if in_process else len(endings) - 1}",
            f"logger={'+'.join(READERS)}",
            f"logger.otel.endpoint={self.receiver.http_endpoint}",
            f"logger.mlflow.tracking_uri='{self.store}'",
        ]
        runs = [folder / "sweep" / str(number) for number in range(len(endings))]
        with sweep(launcher, jobs, *options, cwd=folder) as process:
            # Without Slurm's accounting, submitit waits for ever for a job that left no result.
            process.until(lambda: all(holds_run(p) and not read_state(p).live for p in runs), 600)
            assert not in_process or process.wait() == FATAL[endings[-1]]
            assert "undelivered" not in process.output()
        if "sigkill" in endings:  # all others have delivered everything by themselves
            killed = runs[endings.index("sigkill")]
            finish("-m", "burn_telemetry", "sync", "--trust", "--timeout=120", killed)


@pytest.fixture(scope="session")
def sweeps(tmp_path_factory):
    with otel.Receiver(tmp_path_factory.mktemp("otlp")) as receiver:
        yield Sweeps(tmp_path_factory, receiver)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("launcher", "ending", "key"), CELLS)
def test_status_and_points(sweeps, launcher, ending, key):
    folder, number = sweeps.job(launcher, ending)
    expected = DIFFERENT.get((launcher, ending), ENDINGS[ending])
    run = bt.load(folder / str(number))
    name = f"lr={run.config['lr']}"
    if key == "journal":
        assert (run.name, run.status, run.problems) == (name, expected.status, [])
        assert expected.error in run.error if expected.error else run.error is None
        assert curve(run) == trained(range(expected.steps))
        assert run.sweep == (read_plan(folder).id, number, {"lr": run.config["lr"]})
    else:
        held = READERS[key](run, sweeps)
        assert (held.name, held.status) == (name, expected.status)
        points = held.points["loss"]
        if key == "otel" and expected.status == "killed":  # at least once
            points = list(dict.fromkeys(points))
        assert points == trained(range(expected.steps))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("launcher", "ending"),
    [pytest.param(n, e, marks=marks(n, e)) for n in ("basic", "optuna") for e in FATAL],
)
def test_jobs_close_in_turn_and_the_rest_never_start(sweeps, launcher, ending):
    folder, number = sweeps.job(launcher, ending)
    *started, last = sorted(bt.load_sweep(folder).runs, key=lambda run: run.sweep.job)
    assert [run.params["over_at_start"] for run in started] == list(range(number + 1))
    assert (last.status, last.name) == ("not_started", f"lr={last.sweep.values['lr']}")


def test_each_destination_meets_every_ending_and_every_launcher():
    for key in READERS.keys() - {"mlflow"}:
        launchers, endings, _ = zip(*(c.values for c in CELLS if c.values[2] == key), strict=True)
        assert (set(launchers), set(endings)) == (set(SWEEPS), set(ENDINGS))
