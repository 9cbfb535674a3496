"""One process and its mirror."""

import logging
import os
import random
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._remote import heads, starts
from burn_telemetry._remote.store import Store
from tests.remote.mirrored import fetched, files_of, output_of, runs_in, said, start, until


def save(run, name, content, **options):
    Path("new").write_bytes(content)
    run.log_artifact("new", name, **options)


def steps_of(folder, name="loss"):
    return bt.load(folder).series(name).step.tolist()


def test_a_run_is_mirrored_and_continues_on_an_empty_machine(any_url):
    options = {"id": "spot", "remote": any_url, "keep_artifacts": {"ckpt-*": 1}}
    pixels = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    random.seed(1)
    drawn = random.getstate()
    run = bt.Run([bt.Jsonl()], "first", config={"lr": 1}, **options)
    for step in range(3):
        run.log({"loss": 1.0, "picture": bt.Image(pixels)}, step)
        save(run, f"ckpt-{step}", bytes([step]) * 100_000)
        if not step:
            run.alias("ckpt-0", "best")
        assert run.flush()
    live = bt.load(fetched(any_url, "spot"))
    assert (live.status, live.problems) == ("running", [])
    run.close("preempted")
    assert random.getstate() == drawn
    shutil.rmtree("first")

    with bt.Run([bt.Jsonl()], "second", config={"lr": 1}, **options) as again:
        assert again.name == run.name
        artifacts = bt.load(again.dir).artifacts
        assert sorted(artifacts) == ["best", "ckpt-0", "ckpt-2"]
        assert artifacts["ckpt-2"].read_bytes() == b"\2" * 100_000
        again.log({"loss": 0.5})
        save(again, "ckpt-3", b"\3" * 100_000)
    history = bt.load(folder := fetched(any_url, "spot"))
    assert [attempt.status for attempt in history.attempts] == ["preempted", "finished"]
    assert (steps_of(folder), history.problems) == ([0, 1, 2, 3], [])
    assert sorted(history.artifacts) == ["best", "ckpt-0", "ckpt-3"]
    assert history.artifacts["best"].read_bytes() == b"\0" * 100_000
    assert main(["verify", str(folder)]) == 0
    (lines,) = Path("second").glob("*.jsonl")
    assert lines.read_text().count('"loss"') >= 4, "a destination's file has the whole run again"
    files = files_of(any_url, "spot")
    records = heads.objects_of({n: e for n, e in files.items() if n.startswith("journal/")})
    sizes = {key.rpartition("/")[2]: each.size for key, each in Store(any_url).list().items()}
    stored = [size for n, size in sizes.items() if re.search(r"-a\d+$", n) and n not in records]
    assert stored == [100_000] * 2, "of the artifacts' objects, pruned checkpoints have left"


def test_another_config_or_a_second_writer_is_refused(url):
    with bt.Run(dir="a", id="one", remote=url, config={"lr": 1}) as run:
        run.flush()
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        with pytest.raises(bt.ConfigError, match="still being written"):
            bt.Run(dir="b", id="one", remote=url, config={"lr": 1})
        run.log({"loss": 1.0})
    with pytest.raises(bt.ConfigError, match="bucket/one, whose config differs in lr"):
        bt.Run(dir="b", id="one", remote=url, config={"lr": 2})
    assert steps_of(fetched(url, "one")) == [0]


def test_children_continue_with_their_parent(url):
    for machine, step in (("a", 0), ("b", 1)):
        with bt.Run(dir=machine, id="folds", remote=url) as run, run.child(fold=0) as fold:
            fold.log({"loss": 1.0}, step)
        shutil.rmtree(machine)
    _, child = runs_in(url)
    assert steps_of(fetched(url, child)) == [0, 1]


def test_a_requeued_job_needs_no_id(url, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    for restart in range(2):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restart))
        os.mkdir(f"node{restart}")
        os.chdir(f"node{restart}")
        run = bt.Run(remote=url)
        run.log({"loss": 1.0})
        run.close("preempted")
        os.chdir("..")
    (key,) = runs_in(url)
    assert steps_of(fetched(url, key)) == [0, 1]


ZOMBIE = """
    import sys
    import burn_telemetry as bt

    options = {"remote": sys.argv[1], "remote_interval": 1000, "close_timeout": 200}
    with bt.Run(dir="run", id="spot", **options) as run:
        for step, content in enumerate(["sent", "late"]):
            run.log({"loss": 1.0}, step)
            open("new", "w").write(content)
            run.log_artifact("new", "last", overwrite=True)
            print(run.flush(), flush=True)
            sys.stdin.readline()
"""


def test_an_old_writer_cannot_damage_the_new_one(url, monkeypatch):
    old = start(ZOMBIE, "old", url, SLURM_JOB_ID=7)
    assert said(old) == "True\n"
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    # On another node, the scheduler's word is all there is.
    monkeypatch.setattr("burn_telemetry._run.attempts.is_local", lambda _: False)
    with bt.Run(dir="new-run", id="spot", remote=url) as run:
        run.log({"loss": 0.5}, 5)
        run.flush()
        assert "another start has taken over" in output_of(old)
    history = bt.load(folder := fetched(url, "spot"))
    assert (history.status, steps_of(folder)) == ("finished", [0, 5])
    assert history.artifacts["last"].read_text() == "sent"
    assert main(["sync", "old", f"telemetry.remote={url}"]) == 0
    history = bt.load(fetched(url, "spot"))
    assert history.series("loss", all=True).step.tolist() == [0, 1, 5]
    assert history.artifacts["last"].read_text() == "sent"


def test_a_restart_on_the_same_disk_keeps_what_was_not_uploaded(url):
    program = ZOMBIE.replace(
        "print(run.flush(), flush=True)", "print(step or run.flush(), flush=True)"
    )
    old = start(program, ".", url)
    assert said(old) == "True\n"
    old.stdin.write("\n")
    old.stdin.flush()
    assert said(old) == "1\n"
    old.kill()
    output_of(old, -signal.SIGKILL)
    with bt.Run(dir="run", id="spot", remote=url) as run:
        run.log({"loss": 0.5}, 2)
    history = bt.load(folder := fetched(url, "spot"))
    assert steps_of(folder) == [0, 1, 2]
    assert history.artifacts["last"].read_text() == "late"


def test_a_preemption_sends_the_journal_and_the_checkpoint(url):
    program = ZOMBIE.replace("print(run.flush(), flush=True)", "print(step, flush=True)")
    job = start(program + "    assert False", "node", url)
    assert said(job) == "0\n"
    job.terminate()
    job.wait(120)
    output_of(job, -signal.SIGTERM)
    history = bt.load(fetched(url, "spot"))
    assert (history.status, history.artifacts["last"].read_text()) == ("preempted", "sent")


def test_checkpoints_go_up_without_waiting_for_the_interval(url):
    def stored():
        last = runs_in(url) and bt.load(url + "/one").artifacts.get("last")
        return last and last.read_bytes()

    with bt.Run(dir="run", id="one", remote=url, remote_interval=1000) as run:
        for content in (b"first", b"second"):
            save(run, "last", content, overwrite=True)
            until(lambda content=content: stored() == content)


def test_the_upload_goes_on_when_its_process_dies(url):
    with bt.Run(dir="run", id="one", remote=url) as run:
        run.log({"loss": 1.0})
        run.flush()
        helper = run._session.mirror._helper
        helper.kill()
        run.log({"loss": 1.0})
    history = bt.load(folder := fetched(url, "one"))
    assert (history.status, steps_of(folder)) == ("finished", [0, 1])


@pytest.mark.slow
def test_an_outage_only_delays_and_close_says_what_is_left(s3, caplog):
    url = s3.new_url()
    s3.gate.fault = "busy"
    run = bt.Run(dir="run", remote=url, remote_interval=0.1, close_timeout=1)
    run.log({"loss": 1.0})
    assert not run.flush(0.2)
    s3.gate.fault = None
    until(lambda: run.flush(5))
    s3.gate.fault = "mute"
    run.log({"loss": 1.0})
    save(run, "last", b"weights")
    with caplog.at_level(logging.WARNING):
        run.close()
    assert "does not have what was logged since" in caplog.text
    assert f"sync {run.dir} telemetry.remote={url}" in caplog.text
    s3.gate.fault = None
    until(lambda: not starts.read_stored(Store(url), run.id).writers)  # the helper has died
    assert main(["sync", "run", f"telemetry.remote={url}"]) == 0
    history = bt.load(folder := fetched(url, run.id))
    assert (history.status, steps_of(folder)) == ("finished", [0, 1])
    assert history.artifacts["last"].read_bytes() == b"weights"


@pytest.mark.slow
def test_a_restart_during_an_outage_waits_for_the_store(s3):
    url = s3.new_url()
    program = """
        import sys
        import burn_telemetry as bt

        with bt.Run(id="spot", remote=sys.argv[1], close_timeout=200) as run:
            run.log({"loss": 1.0})
        assert not {"fsspec", "botocore"} & set(sys.modules)
    """
    output_of(start(program, "first", url))
    s3.gate.fault = "busy"
    second = start(program, "second", url)
    until(lambda: "has to know what is stored" in second.stdout.readline())
    s3.gate.fault = None
    output_of(second)
    assert steps_of(fetched(url, "spot")) == [0, 1]


@pytest.mark.slow
def test_a_wrong_bucket_or_login_stops_the_job_and_fails_check(s3, monkeypatch, capsys):
    url = s3.new_url()
    assert main(["check", f"telemetry.remote={url}"]) == 0
    assert Store(url).list() == {}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(bt.ConfigError, match="refused access"):
        bt.Run(dir="run", remote=url)
    assert not Path("run").exists()
    assert main(["check", f"telemetry.remote={url}"]) == 1
    assert "refused access" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("url", "words"), [("bucket/runs", "s3://bucket/runs"), ("nosuch://runs", "not known")]
)
def test_a_wrong_url_stops_the_job(url, words):
    with pytest.raises(bt.ConfigError, match=words):
        bt.Run(dir="run", remote=url)


def test_a_missing_package_is_named(monkeypatch, url):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(bt.ConfigError, match=r"pip install 'burn-telemetry\[remote\]'"):
        bt.Run(dir="run", remote=url)


def test_sync_uploads_stored_runs_once(url, capsys):
    shutil.copytree(Path(__file__).parents[1] / "read" / "golden", "golden", symlinks=True)
    assert main(["sync", "golden", f"telemetry.remote={url}"]) == 0
    before = Store(url).list()
    assert main(["sync", "golden", f"telemetry.remote={url}"]) == 0
    assert Store(url).list() == before
    assert "is up to date" in capsys.readouterr().out
    folders = [path.parents[1] for path in Path("golden").glob("**/journal/run.json")]
    keys = {key.rpartition("/")[2]: key for key in heads.head_keys(before)}
    assert len(folders) == len(keys) > 1
    for local in map(bt.load, folders):
        far = bt.load(fetched(url, keys[local.id]))
        assert (far.status, far.problems, far.names) == (
            local.status,
            local.problems,
            local.names,
        )
        assert sorted(far.artifacts) == sorted(local.artifacts)
