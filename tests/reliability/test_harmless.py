"""The same apps with us and without us: equal draws, weights, return values and exit codes."""

import json
import signal
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.reliability.launchers import sweep
from tests.reliability.processes import finish

pytestmark = pytest.mark.slow

APP = Path(__file__).parent / "harmless" / "train.py"
RETURNS = "+hydra.callbacks.returns._target_=returns.Returns"
OURS = ["+logger=jsonl"]


def both_ways(run, ours=OURS):
    """What the app wrote down, which must be the same alone and with us."""
    found = []
    for name, options, env in [("alone", [], {"WITHOUT_US": "1"}), ("logged", ours, {})]:
        out = Path(name, "out").absolute()
        out.mkdir(parents=True)
        run([f"out={out}", RETURNS, *options], env | {"PYTHONPATH": str(APP.parent)}, out.parent)
        found.append({file.name: file.read_text() for file in out.iterdir()})
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(
    ("options", "code", "status"),
    [
        pytest.param(["noise=0.5"], 0, "finished", id="plain"),
        pytest.param(["--config-name=structured"], 0, "finished", id="dataclass"),
        pytest.param([], 0, "finished", id="random resolver"),
        pytest.param(["workers=2"], 0, "finished", id="DataLoader workers"),
        pytest.param(["ending=exception"], 1, "failed", id="exception"),
        pytest.param(["ending=exit"], 3, "failed", id="exit"),
        pytest.param(["ending=sigterm"], -signal.SIGTERM, "preempted", id="SIGTERM"),
        pytest.param(["ending=abort"], -signal.SIGABRT, "killed", id="abort"),
    ],
)
def test_a_single_run(options, code, status):
    captures = ["++telemetry.capture_output=true"] if code or "workers=2" in options else []

    def run(more, env, cwd):
        finish(APP, *options, *more, "hydra.run.dir=run", env=env, cwd=cwd, code=code)

    files = both_ways(run, [*OURS, *captures])
    assert json.loads(files["0.json"])["heard"] == ["set before", None]
    assert ("0.returned" in files) == (code == 0)
    history = bt.load("logged/run")
    assert (history.status, len(history.series("loss").step)) == (status, 4)


@pytest.mark.parametrize(
    "launcher",
    [
        *("basic", "joblib", "submitit_local"),
        *(pytest.param(name, marks=pytest.mark.matrix) for name in ("submitit_slurm", "ray", "rq")),
    ],
)
def test_a_sweep(launcher):
    def run(options, env, cwd):
        with sweep(launcher, 2, *options, app=APP, key="seed", env=env, cwd=cwd) as process:
            assert process.wait() == 0

    assert sorted(both_ways(run)) == ["0.json", "0.returned", "1.json", "1.returned"]
    assert [run.status for run in bt.load_sweep("logged/sweep").runs] == ["finished"] * 2


def test_a_loss_is_said_where_hydras_logging_is_disabled():
    Path("file").touch()
    options = ["hydra/job_logging=disabled", "logger.jsonl.path=file/metrics.jsonl"]
    printed = finish(APP, "out=.", *OURS, *options, "++telemetry.close_timeout=1").printed
    assert "undelivered: jsonl" in printed
