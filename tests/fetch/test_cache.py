"""What is fetched, what is kept, and that what is kept is never stale."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._model.records import SweepJob
from burn_telemetry._read.sweep_plan import (
    JobNote,
    PlannedJob,
    SweepPlan,
    write_job_note,
    write_plan,
)
from burn_telemetry._remote.fetch import contents, shelf
from burn_telemetry._remote.fetch.contents import Contents
from burn_telemetry._run.job import Job
from tests.fetch.making import PICTURE, leave_as_killed, numbers, open_run, rich
from tests.remote.mirrored import until


def age(folder, seconds=60):
    """SFTP gives whole seconds, so a file of this very moment is fetched again to be sure."""
    for path in Path(folder).rglob("*"):
        os.utime(path, (time.time() - seconds,) * 2, follow_symlinks=False)


def test_a_ranking_fetches_a_few_pages_and_then_only_lists(sftp, cli):
    numbers("runs/a", 100_000)
    shutil.copytree("runs", "copy")
    age("copy")
    size = os.path.getsize("copy/a/journal/r0-a0.journal")
    command = ("compare", sftp.url("copy"), "--metric", "loss", "--goal", "min", "--json")
    first = cli(*command)
    assert first[0]["steps"] == 100_000
    assert sftp.sent < 0.02 * size
    sftp.calls.clear()
    assert cli(*command) == first
    assert set(sftp.calls) == {"stat", "list_folder"}


def test_media_and_artifacts_come_when_they_are_asked_for(sftp):
    rich("run")
    age("run")
    opened = []
    sftp.before = lambda call, path: call == "open" and opened.append(Path(path).name)
    history = bt.load(sftp.url("run"))
    assert "best" in history.artifacts
    assert sftp.url("run/artifacts/ckpt/model.pt") in repr(history.artifacts)
    assert not [name for name in opened if name.endswith((".pack", ".pt"))]
    assert np.array_equal(history.series("picture").value[0].data, PICTURE)
    best = history.artifacts["best"]
    assert best.read_bytes() == Path("weights.pt").read_bytes()
    assert not (best.parent.parent / "shards").exists()
    opened.clear()
    assert bt.load_sweep(sftp.url("run")).runs[0].artifacts["ckpt/model.pt"] == best
    assert "model.pt" not in opened
    assert (
        pickle.loads(pickle.dumps(history.artifacts))["shards"].joinpath("a").read_text() == "first"
    )


def test_a_live_run_is_followed_by_what_is_new(sftp):
    finder = Finder(sftp.url("."), follows=True)
    with open_run("run", detectors=[]) as run:
        for step in range(20_000):
            run.log({"loss": 1.0}, step=step)
        assert finder.read()[0].read(["loss"], "step")
        for step in range(20_000, 20_003):
            run.log({"loss": float(step)}, step=step)
            before = sftp.sent
            (entry,) = finder.read()
            assert (entry.status, entry.values["loss"][0]) == ("running", step)
            assert len(bt.load(sftp.url("run")).series("loss")) == step + 1
            assert sftp.sent - before < 100_000 or step == 20_000
    assert finder.read()[0].status == "finished"


def test_a_run_that_closes_while_it_is_listed_is_not_killed(sftp):
    run = open_run("run")
    run.log({"loss": 1.0})

    def close_once(call, path):
        if call == "open" and path.endswith(".alive"):
            sftp.before = lambda *_: None
            run.close()

    sftp.before = close_once
    assert bt.load(sftp.url("run")).status == "finished"


def test_a_heartbeat_is_judged_at_the_time_of_the_fetch(at, monkeypatch):
    numbers("run")
    leave_as_killed("run")
    beat = {"machine": "elsewhere", "pid": 1, "pulse": time.time() // 1, "inode": 1}
    Path("run/journal/r0-a0.alive").write_text(json.dumps(beat))
    sweep = bt.load_sweep(at("run"))
    monkeypatch.setattr("burn_telemetry._process.heartbeat.HEARTBEAT_TIMEOUT", 0.0)
    assert sweep.runs[0].status == "running"
    assert bt.load(at("run")).status == "killed"


@pytest.mark.parametrize("steps", [10, 50, 500])
def test_another_run_in_the_same_place_is_read_anew(at, steps):
    numbers("run", 50, 0.1)
    bt.load(at("run"))
    shutil.rmtree("run")
    numbers("run", steps, 0.2)
    local, remote = bt.load("run"), bt.load(at("run"))
    assert (remote.id, remote.problems) == (local.id, [])
    assert remote.to_frame().equals(local.to_frame())


def test_a_removed_run_leaves_the_listing(at):
    numbers("runs/a")
    numbers("runs/b")
    assert len(bt.load_sweep(at("runs")).runs) == 2
    shutil.rmtree("runs/b")
    assert [run.name for run in bt.load_sweep(at("runs")).runs] == ["a"]
    shutil.rmtree("runs")
    with pytest.raises(bt.TelemetryError, match=f"there is no folder {at('runs')}$"):
        bt.load_sweep(at("runs"))


def test_an_artifact_that_is_overwritten_within_a_second_is_fetched_again(at):
    with open_run("run") as run:
        for text in ("one", "two"):
            shutil.rmtree("saved", ignore_errors=True)
            Path("saved").mkdir()
            Path("saved/same").write_text(text)
            Path("saved", text).write_text(text)
            run.log_artifact("saved", overwrite=True)
            folder = bt.load(at("run")).artifacts["saved"]
            assert {p.name: p.read_text() for p in folder.iterdir()} == {"same": text, text: text}


def test_verify_believes_nothing_that_is_cached(at, cli):
    rich("run")
    age("run")
    cli("verify", at("run"))
    for name in ("journal/r0-a0.journal", "artifacts/ckpt/model.pt"):
        path = Path("run", name)
        facts, data = path.stat(), bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    problems = cli("verify", at("run"), "--json", code=1)[0]["problems"]
    assert problems == cli("verify", "run", "--json", code=1)[0]["problems"]
    assert len(problems) == 2


def test_a_damaged_or_absent_cache_changes_no_answer(at, cache, monkeypatch):
    numbers("run", 5000)
    age("run")
    wanted = bt.load(at("run")).to_frame()
    for path in cache.glob("fetched-*"):
        path.write_bytes(bytes(path.stat().st_size))
    assert bt.load(at("run")).to_frame().equals(wanted)
    shutil.rmtree(cache)
    assert bt.load(at("run")).to_frame().equals(wanted)
    monkeypatch.setenv("BURN_TELEMETRY_CACHE", "off")
    assert bt.load(at("run")).to_frame().equals(wanted)


def test_what_nobody_asks_for_is_removed_after_a_week(cache):
    rich("run")
    download = bt.load(f"file://{os.getcwd()}/run").artifacts["best"]
    numbers("other")
    age(cache, shelf.KEPT_FOR - 100)
    bt.load(f"file://{os.getcwd()}/other")
    assert download.exists()
    age(cache, shelf.KEPT_FOR + 100)
    bt.load(f"file://{os.getcwd()}/other")
    assert not download.exists()
    assert len(list(cache.glob("remote/*/views/*"))) == 1


def test_a_job_whose_run_lies_outside_its_sweep_is_found(at):
    job = Job("a job", Path().absolute(), sweep=SweepJob("s", 0, {}))
    run = numbers("elsewhere/run", _job=job)
    write_plan(Path("sweep"), SweepPlan("s", [], [PlannedJob(0, "job", [], {})]))
    write_job_note(Path("sweep").absolute(), "s", 0, JobNote(run.dir, "finished", runs=[run.dir]))
    local, remote = (bt.load_sweep(root).runs for root in ("sweep", at("sweep")))
    assert [(run.id, run.status) for run in remote] == [(run.id, run.status) for run in local]
    assert remote[0].id == run.id


def test_progress_is_shown(sftp, monkeypatch):
    def shown_during(action):
        monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
        sftp.before = lambda call, path: until(stderr.getvalue)
        action()
        return stderr.getvalue()

    rich("run")
    age("run")
    history = bt.load(sftp.url("run"))
    monkeypatch.setattr("burn_telemetry._model.progress._SILENCE", 0.001)
    line = f"fetching {sftp.url('run')}/artifacts/ckpt/model.pt: 0 B of 14.0 kB"
    assert line in shown_during(lambda: history.artifacts["best"])
    assert f"listing {sftp.url('run')}" in shown_during(lambda: bt.load(sftp.url("run")))


def test_a_local_folder_loads_no_client():
    numbers("run")
    program = (
        "import sys, burn_telemetry as bt; from burn_telemetry._cli.main import main\n"
        "bt.load('run'); main(['ls', '.']); main(['show', 'run']); main(['verify', 'run'])\n"
        "assert not {'fsspec', 'paramiko', 'filelock'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 200)] * 3, st.booleans()), max_size=12))
def test_any_reads_of_a_growing_file_give_its_bytes(reads):
    data, identity, size = os.urandom(2400), os.urandom(8).hex(), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contents, "PAGE", 16)
        patch.setattr(contents, "BLOCK", 64)
        for growth, start, length, sparing in reads:
            size += growth
            fetched = []

            def fetch(start, end, fetched=fetched, size=size):
                assert start < end <= size
                fetched.append(start)
                return data[start:end]

            file, wanted = Contents(identity, size, fetch), data[:size][start : start + length]
            assert file.read(start, start + length, sparing=sparing) == wanted
            assert file.read(start, start + length, sparing=sparing) == wanted
            assert len(fetched) <= 1
