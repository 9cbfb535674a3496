"""A run that moves to an empty machine goes on in the same run of each backend."""

import shutil

import pytest

import burn_telemetry as bt
from tests.readers import mlflow, wandb_server
from tests.remote.mirrored import output_of, start, until

pytestmark = pytest.mark.slow

JOB = """
    import os, sys
    import burn_telemetry as bt

    url, tracking, first = sys.argv[1], sys.argv[2], int(sys.argv[3])
    destinations = [bt.Wandb(), bt.MLflow(tracking_uri=tracking)]
    options = {"id": "spot", "remote": url, "remote_interval": 1000, "close_timeout": 200}
    with bt.Run(destinations, "run", **options) as run:
        for step in range(first, first + 6):
            run.log({"loss": 1.0}, step)
            if step == 2:
                assert run.flush()
        if not first:  # the backends have three points that the bucket lacks
            assert run._session._dispatcher.flush(None)
            print("delivered", flush=True)
            sys.stdin.readline()
"""


def test_points_that_only_the_backends_got_hide_no_later_ones(url, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    tracking = mlflow.store(tmp_path_factory)
    with wandb_server.serving(monkeypatch) as server:

        def in_wandb():
            return [step for step, _ in server.runs["spot"].readback().points.get("loss", ())]

        lost = start(JOB, "first", url, tracking, 0)
        assert "delivered\n" in lost.stdout
        until(lambda: "spot" in server.runs and len(in_wandb()) == 6)
        lost.kill()
        output_of(lost, -9)
        shutil.rmtree("first")
        output_of(start(JOB, "second", url, tracking, 6))
        assert (list(server.runs), in_wandb()) == (["spot"], list(range(12)))
    assert [step for step, _ in mlflow.read(tracking, "spot").points["loss"]] == list(range(12))
    assert bt.load(url + "/spot").series("loss").step.tolist() == [0, 1, 2, *range(6, 12)]
