"""`burn_telemetry.testing.capture`."""

import contextlib
import tempfile

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry.testing import capture
from tests.probes import Probe, python, raising


@pytest.fixture(autouse=True)
def _no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")  # under which a real run leaves notes for a requeue
    yield
    assert not list(tmp_path.iterdir())


def test_library_code_finds_a_run_and_the_history_keeps_up():
    with capture() as history:
        assert (isinstance(history, bt.History), history.names) == (True, [])
        bt.current().log({"loss": 2.0})
        assert history.last == {"loss": 2.0}
        bt.current(optional=True).log({"loss": 1.0, "view": bt.Image(np.eye(99))})
    assert history.series("loss").value.tolist() == [2.0, 1.0]
    assert history.last["view"].data.shape[:2] == (99, 99)
    assert repr(history).startswith("<History 'captured': finished")
    with pytest.raises(bt.TelemetryError, match="no run is open"):
        bt.current()


@pytest.mark.parametrize("options", [{}, {"dir": "real"}, {"attach": "other"}])
def test_a_started_run_opens_none_of_its_destinations(options):
    config = {
        "lr": 0.1,
        "logger": {"jsonl": {"_target_": "burn_telemetry.Jsonl", "path": "metrics.jsonl"}},
        "telemetry": {"name": "mine", **options},
    }
    with capture() as history, contextlib.suppress(ZeroDivisionError), bt.start(config) as run:
        run.log({"loss": 1.0})
        run.log_params({"width": 3})
        raise ZeroDivisionError
    assert (history.name, history.status, history.config["lr"]) == ("mine", "failed", 0.1)
    assert (history.last, history.params) == ({"loss": 1.0}, {"width": 3})


def test_all_runs_and_their_children_are_in_it_and_are_closed():
    probe = Probe()
    probe.before["open"] = raising(AssertionError())
    with capture() as history:
        bt.current().log({"before": 1.0})
        run = bt.Run([probe], strict=True)
        for fold in range(2):
            with run.child(fold=fold) as child:
                child.log({"loss": float(fold)})
    assert (history.status, history.series("loss").value.tolist()) == ("finished", [0.0, 1.0])
    assert history.names == ["before", "loss"]
    with pytest.raises(bt.TelemetryError, match="closed"):
        run.log({"loss": 1.0})


def test_an_inner_capture_takes_only_its_own():
    with capture() as outer:
        with capture() as inner:
            bt.current().log({"inner": 1})
        bt.current().log({"outer": 1})
    assert (outer.names, inner.names) == (["outer"], ["inner"])


@pytest.mark.slow
def test_it_needs_no_pytest():
    program = """
        with bt.testing.capture() as history:
            bt.current().log({"loss": 1.0})
        assert history.last == {"loss": 1.0} and "pytest" not in sys.modules
    """
    python(program, check=True)
