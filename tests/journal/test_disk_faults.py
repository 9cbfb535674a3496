"""A limit on file size makes real writes fail, part-way too, as a full disk does."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._journal.held import HeldFolder
from burn_telemetry._process.system import path_of
from tests.probes import needs_paths, notices, python

FILLING = """
    import json, resource
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    def log(count):
        for _ in range(count):
            run.log({"loss": 1.0})
    memory = bt.Memory()
    run = bt.Run([memory], dir="run")
    log(100)
    limit(os.path.getsize("run/journal/r0-a0.journal") + 50)
"""


def test_a_disk_that_recovers_gets_everything():
    done = python(
        FILLING
        + """
    log(1000)
    assert len(memory.history.series("loss")) == 1100
    limit(resource.RLIM_INFINITY)
    log(100)
    run.close()
    """
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("cannot write the journal") == 1
    history = bt.load("run")
    assert (history.status, history.problems) == ("finished", [])
    np.testing.assert_array_equal(history.series("loss").step, np.arange(1200))


def test_a_disk_that_stays_full_keeps_destinations_and_status_true():
    done = python(
        FILLING
        + """
    log(1000)
    run.close("failed")
    print(json.dumps([memory.history.status, memory.history.series("loss").step.tolist()]))
    """
    )
    assert json.loads(done.stdout) == ["failed", list(range(1100))]
    assert "records were dropped from the journal" in done.stderr
    history = bt.load("run")
    assert history.status == "failed"
    assert history.problems[0].startswith("999 records were dropped")
    np.testing.assert_array_equal(history.series("loss").step, np.arange(101))


def test_the_buffer_is_bounded_and_what_it_drops_is_counted():
    done = python(
        FILLING
        + """
    from burn_telemetry._journal import writer
    writer.SPILL_LIMIT = 43 * 200
    with run._recorder.lock:  # so that no retry comes between
        log(1001)
        limit(resource.RLIM_INFINITY)
        run._recorder.writer.retry()
    run.close()
    """
    )
    assert "800 records were dropped" in done.stderr
    history = bt.load("run")
    assert history.series("loss").step.tolist() == [*range(101), *range(901, 1101)]
    assert any(problem.startswith("800 records were dropped") for problem in history.problems)


def test_a_folder_that_cannot_be_made_does_not_stop_training(tmp_path, caplog):
    (tmp_path / "file").touch()
    (tmp_path / "model.pt").touch()
    memory = bt.Memory()
    with bt.Run([memory], dir="file/run") as run:
        run.log({"loss": 1.0, "sample": bt.Image(np.zeros((64, 64), np.uint8))})
        run.log_artifact("model.pt")
        run.alias("model.pt", "best")
    assert memory.history.status == "finished"
    assert memory.history.last["loss"] == 1.0
    assert memory.history.last["sample"].data.shape == (64, 64, 1)
    assert any("cannot write the journal" in notice for notice in notices(caplog))


@needs_paths
@pytest.mark.parametrize("notes_work", [True, False])
def test_a_close_that_fails_as_on_nfs_is_said_and_stored(monkeypatch, caplog, notes_work):
    run, close = bt.Run(dir="run"), os.close
    run.log({"loss": 1.0})

    def over_quota(descriptor):
        is_journal = str(path_of(descriptor)).endswith(".journal")
        close(descriptor)
        if is_journal:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    if not notes_work:
        Path("run/journal/notes").touch()
    monkeypatch.setattr(os, "close", over_quota)
    run.close()
    monkeypatch.setattr(os, "close", close)
    assert any("closing r0-a0.journal failed" in notice for notice in notices(caplog))
    history = bt.load("run")
    assert history.last == {"loss": 1.0}
    assert len(history.problems) == 1
    if not notes_work:
        Path("run/journal/r0-a0.alive").unlink()  # as if that write had failed too
        assert bt.load("run").status == "killed"


@needs_paths
@pytest.mark.parametrize("harm", [lambda: os.rename("run", "moved"), lambda: shutil.rmtree("run")])
def test_a_held_folder_never_leads_into_the_run_that_takes_its_place(harm):
    first = bt.Run(dir="run")
    first.close()
    held = HeldFolder(first.dir, first.id)
    harm()
    bt.Run(dir="run").close()
    assert held.locate() == (Path("moved").resolve() if Path("moved").exists() else None)
    held.release()
    assert held.path != Path("run").resolve()


def test_a_rank_that_can_open_no_journal_is_a_problem_of_the_run(monkeypatch):
    def open_as(rank):
        for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2}.items():
            monkeypatch.setenv(name, str(value))
        return bt.Run(dir="run")

    def short_of_descriptors(path, *arguments, real=os.open):
        if Path(path).name.startswith("r1-"):
            raise OSError(errno.EMFILE, "Too many open files")
        return real(path, *arguments)

    with open_as(0):
        monkeypatch.setattr(os, "open", short_of_descriptors)
        with open_as(1) as other:
            other.log({"load": 1.0})
    assert bt.load("run").problems == ["r1-a0.journal could not be made, and its records are lost"]


def test_a_write_that_fails_once_at_the_close_costs_nothing(monkeypatch):
    real, faults = os.write, [OSError(errno.EIO, "Input/output error")]

    def write(descriptor, data):
        if b'{"type":"end"' in bytes(data) and faults:
            raise faults.pop()
        return real(descriptor, data)

    with bt.Run(dir="run") as run:
        run.log({"loss": 1.0})
        monkeypatch.setattr(os, "write", write)
    assert not faults
    assert b'{"type":"end"' in Path("run/journal/r0-a0.journal").read_bytes()
