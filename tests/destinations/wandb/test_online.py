"""The real SDK against a loopback server, with faults at both ends."""

import contextlib
import io
import json
import threading
from pathlib import Path

import numpy as np
import PIL.Image
import psutil
import pytest

import burn_telemetry as bt
from burn_telemetry._destinations.wandb import account
from tests.delivery.test_isolation import running
from tests.probes import notices, python, wait_for
from tests.programs import python as succeed
from tests.readers.wandb_server import KEY

pytestmark = pytest.mark.slow


def curve(steps):
    return [(step, step / 7) for step in steps]


def log(run, steps):
    for step, value in curve(steps):
        run.log({"loss": value}, step)


def sync():
    return succeed("-m", "burn_telemetry", "sync", "run", "--timeout=120")


def service():
    """The wandb-core that works for this process."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] if child.name() == "wandb-core" and running([child.pid]) else []
    (core,) = found
    return core


def test_a_frozen_core_holds_up_neither_training_nor_close(server, caplog):
    with bt.Run([bt.Wandb()], "run", close_timeout=0.5) as run:
        log(run, range(10))
        assert run.flush(200)
        core = service()
        helpers = [core.pid, core.parent().pid]
        core.suspend()
        log(run, range(10, 5000))
    assert "burn-telemetry sync" in notices(caplog)[-1]
    wait_for(lambda: not running(helpers))

    assert "delivered to wandb" in sync()
    assert server.runs[run.id].readback().points == {"loss": curve(range(5000))}


def test_one_curve_through_a_core_that_dies_and_a_requeue(server, caplog):
    with bt.Run([bt.Wandb()], "run", close_timeout=120) as first:
        first.define("loss", goal="min")
        log(first, range(10))
        assert first.flush()
        service().kill()
        log(first, range(10, 20))
        first.close("preempted")
    there = server.runs[first.id]
    assert (there.preempting, there.summary["run/status"]) == (True, "preempted")
    del there.rows[7:]  # as after a kill, when the summary has overtaken the last rows

    with bt.Run([bt.Wandb()], "run", resume="always", close_timeout=120) as run:
        log(run, range(20, 30))
    assert there.readback().points == {"loss": curve(range(30))}
    numbers = [row["_step"] for row in there.rows]
    assert numbers == sorted(set(numbers))
    assert (there.summary["loss"], there.exit_code) == ({"min": 0.0, "last": 29 / 7}, 0)
    assert not any("undelivered" in notice for notice in notices(caplog))


def test_a_refused_image_is_reported_and_sync_uploads_it(server, caplog):
    server.fault = lambda what: 403 if what == "upload" else None
    with bt.Run([bt.Wandb()], "run", close_timeout=120) as run:
        run.log({"picture": bt.Image([[0.0, 1.0]])})
    assert "did not take some media files" in notices(caplog)[0]

    server.fault = lambda what: None
    assert "delivered to wandb" in sync()
    ((_, picture),) = server.runs[run.id].readback().values["picture"]
    assert picture.data.ravel().tolist() == [0, 255]


def test_rows_that_the_server_refused_are_sent_again(server, caplog):
    """After a 4xx, the SDK drops all further rows and finishes as if all were well."""
    refusals = [400]
    server.fault = lambda what: refusals.pop() if what == "stream" and refusals else None
    with bt.Run([bt.Wandb()], "run", close_timeout=120) as run:
        log(run, range(10))
    assert server.runs[run.id].readback().points == {"loss": curve(range(10))}
    assert any("refused an upload" in notice for notice in notices(caplog))


def test_a_kill_during_an_outage_loses_nothing_and_leaves_no_process(server):
    server.fault = lambda what: 503 if what in ("stream", "upload") else None
    code = """
        import numpy, pathlib, psutil
        run = bt.Run([bt.Wandb()], "run")
        run.log({"loss": 0.5, "picture": bt.Image(numpy.ones((2, 2)))})
        pathlib.Path("model.pt").write_text("weights")
        run.log_artifact("model.pt")
        assert run.flush(200)
        print(*(child.pid for child in psutil.Process().children(True)), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    helpers = [int(pid) for pid in python(code).stdout.split()]
    assert len(helpers) >= 3
    wait_for(lambda: not running(helpers))

    server.fault = lambda what: None
    assert "delivered to wandb" in sync()
    there = server.runs[bt.load("run").id]
    held = there.readback()
    assert (held.status, there.exit_code, held.points) == ("killed", 137, {"loss": [(0, 0.5)]})
    assert held.values["picture"][0][1].data.shape == (2, 2, 1)
    assert [artifact["files"] for artifact in there.artifacts] == [{"model.pt": b"weights"}]


def test_a_slow_upload_stops_no_curve_and_piles_up_no_checkpoints(server):
    reached, go_on = threading.Event(), threading.Event()

    def hold(what):
        if what == "CommitArtifact":
            reached.set()
            go_on.wait(200)

    server.fault = hold
    with bt.Run([bt.Wandb()], "run", close_timeout=120) as run:
        for version in range(4):
            Path("last.pt").write_text(str(version))
            run.log_artifact("last.pt", overwrite=True)
            log(run, [version])
            assert run.flush()
            assert reached.wait(200)
        run.alias("last.pt", "best")
        go_on.set()
    there = server.runs[run.id]
    assert [
        (a["name"], a["files"]["last.pt"], "best" in a["aliases"]) for a in there.artifacts
    ] == [
        (f"last.pt-{run.id}", b"0", False),
        (f"last.pt-{run.id}", b"3", False),
        (f"best-{run.id}", b"3", True),
    ]
    assert list(run.dir.rglob("last.pt")) == [run.dir / "artifacts/last.pt"]


@pytest.mark.parametrize("outage", [False, True])
def test_a_sweep_agents_run_gets_the_metrics(server, monkeypatch, caplog, outage):
    Path("params.yaml").write_text("wandb_version: 1\nlr: {value: 0.5}\n")
    given = {"SWEEP_ID": "sweep", "RUN_ID": f"agents{outage}", "ENTITY": "team", "PROJECT": "swept"}
    with monkeypatch.context() as patch:
        for name, value in {**given, "SWEEP_PARAM_PATH": "params.yaml"}.items():
            patch.setenv(f"WANDB_{name}", value)
        if outage:
            patch.delenv("WANDB_API_KEY")
        with bt.Run(
            [bt.Wandb()], "run", None, {"lr": 0.5}, project="own", close_timeout=120
        ) as run:
            run.define("loss", goal="min")
            log(run, range(3))
    assert len(notices(caplog)) == outage
    if outage:
        assert "delivered to wandb" in sync()
    ((run_id, there),) = server.runs.items()
    assert (run_id, there.readback().points) == (given["RUN_ID"], {"loss": curve(range(3))})
    assert [there.fields[key] for key in ("sweep_id", "project")] == ["sweep", "swept"]
    assert list(Path("run/wandb").glob("offline-run-*")) == []


def test_overlays_alerts_and_a_rewind(server):
    boxes = [{"xyxy": [0, 0, 2, 1], "label": "cat", "score": 0.5}]
    pixels, mask, classes = np.zeros((2, 3, 3), np.uint8), np.eye(2, 3, dtype=int), {1: "cat"}
    with bt.Run([bt.Wandb()], "run", close_timeout=120) as run:
        run.define("loss", goal="max")
        run.log({"seen": bt.Image(pixels, boxes=boxes, masks={"truth": mask}, classes=classes)}, 0)
        run.log({"many": bt.Image(pixels, masks={"truth": mask * 300})}, 0)
        log(run, range(5))
        run.alert("the disk is filling")
        assert run.flush()
        run.rewind(3)
        run.close("pruned")
    with bt.Run([bt.Wandb()], "run", resume="always", close_timeout=120) as run:
        run.close("pruned")
    there = server.runs[run.id]
    shown = there.rows[0]["seen"]
    [box] = json.loads(there.files[shown["boxes"]["boxes"]["path"]])["box_data"]
    assert box["position"] == {"minX": 0, "minY": 0, "maxX": 2, "maxY": 1}
    assert (box["class_id"], box["box_caption"], box["scores"]) == (1, "cat 0.50", {"score": 0.5})
    stored = PIL.Image.open(io.BytesIO(there.files[shown["masks"]["truth"]["path"]]))
    assert np.array(stored).tolist() == mask.tolist()
    values = there.readback().values
    assert (values["seen"][0][1].data.any(), values["many"][0][1].data.any()) == (False, True)
    assert there.alerts == [(f"user: {run.name}", "the disk is filling", "WARN")]
    assert there.summary["loss"] == {"max": 2 / 7, "last": 2 / 7}
    assert (there.exit_code, there.summary["run/status"]) == (0, "pruned")


def test_a_wrong_key_is_reported_and_not_retried(server, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_API_KEY", wrong := KEY[::-1])
    with bt.Run([bt.Wandb()], "run", close_timeout=200) as run:
        log(run, range(3))
    failure, advice = notices(caplog)
    assert "check your W&B key" in failure
    assert "it kept failing" in advice
    assert wrong not in failure
    assert not server.runs


def test_what_check_says_of_a_server(server):
    assert account._probe(server.url, KEY) is None
    assert "does not accept the API key" in account._probe(server.url, KEY[::-1])
    server.fault = lambda what: 503
    assert "HTTP 503" in account._probe(server.url, KEY)


def test_a_run_that_was_deleted_in_wandb_is_sent_whole_under_a_new_id(server, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "digits")
    with bt.Run([bt.Wandb()], "run", close_timeout=120) as run:
        Path("model.pt").write_text("weights")
        run.log_artifact("model.pt")
        log(run, range(10))
    del server.runs[run.id]
    server.deleted.add(run.id)
    monkeypatch.setenv("WANDB_PROJECT", "another")

    for later in (range(10, 12), range(12, 14)):
        with bt.attach("run") as attached:
            log(attached, later)
        assert "delivered to wandb" in sync()
    ((new_id, there),) = server.runs.items()
    assert (new_id, there.fields["project"]) == (f"{run.id}-2", "digits")
    assert there.readback().points == {"loss": curve(range(14))}
    assert [artifact["files"] for artifact in there.artifacts] == [{"model.pt": b"weights"}]
