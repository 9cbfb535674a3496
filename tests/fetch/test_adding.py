"""`edit`, `attach`, `use_artifact` and `watch` on a run at a URL."""

import errno
import hashlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._hydra.compose import compose_logging
from tests.fetch.making import PICTURE, leave_as_killed, numbers, open_run, rich

pytestmark = pytest.mark.slow


@pytest.fixture(params=["file", "sftp", "s3"])
def stored(request):
    """The URL of a finished run."""
    if request.param == "s3":
        url = request.getfixturevalue("s3").new_url()
        run = rich("run", remote=url)
        shutil.rmtree("run")
        return f"{url}/{run.id}"
    rich("run")
    if request.param == "sftp":
        return request.getfixturevalue("sftp").url("run")
    return f"file://{os.getcwd()}/run"


def attach(url, **options):
    return bt.attach(url, process_hooks=False, **options)


def test_edits_reach_the_run(stored, cli, cache):
    assert cli("edit", stored, "--tag", "a", "--tag", "b", "--json")[0]["tags"] == ["a", "b"]
    bt.load_sweep(stored).edit(untag="a", note="the best so far")
    shutil.rmtree(cache)
    history = bt.load(stored)
    assert (history.tags, history.note, history.problems) == (("b",), "the best so far", [])


def test_an_input_is_fetched_and_recorded_with_its_source(stored):
    with open_run("user") as run:
        path = run.use_artifact(f"{stored}/artifacts/best")
        assert run.use_artifact(f"{stored}/artifacts/shards/deep").joinpath("b").is_file()
        run.use_artifact(bt.load(stored).artifacts["best"])
        with pytest.raises(FileNotFoundError, match=f"{stored}/artifacts/none: there is no such"):
            run.use_artifact(f"{stored}/artifacts/none")
    weights = Path("weights.pt").read_bytes()
    assert path.read_bytes() == weights
    by_url, _, by_path = bt.load("user").inputs
    facts = (hashlib.sha256(weights).hexdigest(), bt.load(stored).id, "ckpt/model.pt")
    assert by_url[1:] == (f"{stored}/artifacts/best", *facts)
    assert by_path[1:] == (f"{stored}/artifacts/ckpt/model.pt", *facts)


def test_attached_jobs_add_to_the_run(stored, cli, cache):
    Path("scores").write_text("first")
    with attach(stored) as one, attach(stored) as other:
        assert one.use_artifact(f"{one.dir}/artifacts/best").stat().st_size == 14_000
        one.log({"test": 0.5, "sample": bt.Image(PICTURE)}, step=250)
        one.log_artifact("scores", "eval/scores")
        one.log_artifact("shards", "outputs")
        one.alias("shards", "best", overwrite=True)
        other.log({"other": 1.0}, step=250)
        assert other.flush()
        assert bt.load(stored).last["other"] == 1.0
        with pytest.raises(FileExistsError, match="of the run itself"):
            other.log_artifact("scores", "ckpt/model.pt")
    Path("scores").write_text("second")
    with attach(stored) as later:
        later.log_artifact("scores", "eval/scores")
        later.log_artifact("shards/deep", "outputs")
    shutil.rmtree(cache)
    history = bt.load(stored)
    assert (history.status, history.last["test"], history.problems) == ("finished", 0.5, [])
    assert np.array_equal(history.series("sample").value[0].data, PICTURE)
    assert history.artifacts["eval/scores"].read_text() == "second"
    assert history.artifacts["eval/scores.v1"].read_text() == "first"
    assert os.listdir(history.artifacts["outputs"]) == ["b"]
    assert (history.artifacts["best"] / "a").read_text() == "first"
    assert history.artifacts["ckpt/model.pt"].read_bytes() == Path("weights.pt").read_bytes()
    cli("verify", stored)


def test_what_an_outage_held_back_is_sent_by_the_next_job(sftp, caplog):
    def fail(call, path):
        raise OSError(errno.EIO, "made to fail")

    numbers("run")
    with attach(sftp.url("run"), close_timeout=0.3) as run:
        run.log({"test": 0.5}, step=1)
        while not run.flush():
            pass
        sftp.before = fail
        run.log({"test": 0.6}, step=2)
    assert f"not all that this job logged has reached {sftp.url('run')}" in caplog.text
    assert bt.load("run").series("test").value.tolist() == [0.5]
    sftp.before = lambda *_: None
    attach(sftp.url("run")).close()
    history = bt.load("run")
    assert (history.series("test").value.tolist(), history.problems) == ([0.5, 0.6], [])


def test_the_same_holds_for_a_bucket(s3, caplog):
    url = s3.new_url()
    url += "/" + numbers("run", remote=url).id
    with attach(url, close_timeout=1) as run:
        run.log({"test": 0.5}, step=1)
        while not run.flush():
            pass
        s3.gate.fault = "cut"
        run.log({"test": 0.6}, step=2)
    assert f"not all that this job logged has reached {url}" in caplog.text
    s3.gate.fault = None
    attach(url).close()
    history = bt.load(url)
    assert (history.series("test").value.tolist(), history.problems) == ([0.5, 0.6], [])


def test_there_is_no_run_to_attach_to(at):
    with pytest.raises(bt.TelemetryError, match=f"there is no folder {at('none')}"):
        attach(at("none"))


def test_the_watchdog_tells_of_a_killed_and_a_failed_run_once(at, cli, inbox):
    rich("runs/failed", fail=True)
    numbers("runs/killed")
    leave_as_killed("runs/killed")
    alerts = ("logger=alerts", f"logger.alerts.urls=['{inbox.url}']")
    for is_new in (True, False):
        troubles = cli("watch", at("runs"), *alerts, "--once", "--json", code=1)
        found = [(trouble["dir"], trouble["new"]) for trouble in troubles]
        assert found == [(at("runs/failed"), is_new), (at("runs/killed"), is_new)]
    assert sorted(inbox.titles) == ["failed: failed", "killed: killed"]
    assert all(f"burn-telemetry why {at('runs')}/" in each["message"] for each in inbox.messages)
    assert [alert.kind for alert in bt.load("runs/killed").alerts] == ["died"]


def test_a_url_is_an_option_of_a_hydra_config():
    _, settings = compose_logging(["logger=none", "telemetry.attach=s3://bucket/runs/a"], None)
    assert settings.attach == "s3://bucket/runs/a"
