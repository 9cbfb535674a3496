import errno
import hashlib
import shutil
import threading
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._read.journals import read_columns
from burn_telemetry._run import lineage
from tests.probes import notices, python


@pytest.fixture
def run():
    Path("model.pt").write_text("first")
    with bt.Run(dir="run") as run:
        yield run


def test_the_copy_outlives_changes_to_the_original(run):
    run.log_artifact("model.pt")
    with open("model.pt", "r+") as file:
        file.write("later")
    run.log_artifact("model.pt", "epochs/2.pt")
    Path("model.pt").unlink()
    artifacts = bt.load("run").artifacts
    assert {name: path.read_text() for name, path in artifacts.items()} == {
        "model.pt": "first",
        "epochs/2.pt": "later",
    }


def test_a_folder_replaces_a_file_and_back(run):
    Path("shards/a").mkdir(parents=True)
    Path("shards/a/0.bin").write_text("zero")
    run.log_artifact("model.pt", "x")
    assert (run.log_artifact("shards", "x", overwrite=True) / "a/0.bin").read_text() == "zero"
    assert run.log_artifact("model.pt", "x", overwrite=True).read_text() == "first"
    assert [path.name for path in Path("run/artifacts").iterdir()] == ["x"]


def test_an_alias_moves_only_when_told_and_survives_a_move_of_the_run(run):
    run.log_artifact("model.pt", "1.pt")
    Path("model.pt").write_text("second")
    run.log_artifact("model.pt", "2.pt")
    run.alias("1.pt", "best")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        run.alias("2.pt", "best")
    run.alias("2.pt", "best", overwrite=True)
    run.alias("best", "latest")
    run.close()
    shutil.move("run", "moved")
    assert Path("moved/artifacts/latest").read_text() == "second"
    assert bt.load("moved").artifacts["best"].read_text() == "second"


def test_wrong_use_is_named_and_loses_nothing(run):
    run.log_artifact("model.pt")
    with pytest.raises(FileNotFoundError, match=r"missing\.pt"):
        run.log_artifact("missing.pt")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        run.log_artifact("model.pt")
    with pytest.raises(FileNotFoundError, match="log_artifact it first"):
        run.alias("missing.pt", "best")
    with pytest.raises(ValueError, match="would replace the artifact"):
        run.alias("model.pt", "model.pt", overwrite=True)
    with pytest.raises(ValueError, match="contains the run's own"):
        run.log_artifact(".", "everything")
    assert bt.load("run").artifacts["model.pt"].read_text() == "first"


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "a/../../x", "", ".", "a\\b", "a\0"])
def test_a_name_cannot_leave_the_run(run, name):
    with pytest.raises(ValueError, match="cannot name an artifact"):
        run.log_artifact("model.pt", name)


@given(st.text(st.sampled_from("./\\a~ \0é"), max_size=8))
def test_every_accepted_name_is_inside_the_artifacts(name):
    folder = RunFolder(Path("run").absolute())
    try:
        path = folder.artifact(name)
    except ValueError:
        return
    assert folder.artifacts.resolve() in path.resolve().parents


def test_a_large_file_is_streamed(run):
    with open("big.pt", "wb") as file:
        file.truncate(64 << 20)
    tracemalloc.start()
    try:
        copy = run.log_artifact("big.pt")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert copy.stat().st_size == 64 << 20
    assert peak < 16 << 20


@pytest.mark.parametrize("inside", ["", "weights/0.bin"], ids=["file", "folder"])
def test_an_alias_keeps_its_files_when_its_artifact_is_overwritten(run, inside):
    file = Path("checkpoint", inside)
    file.parent.mkdir(parents=True, exist_ok=True)
    for epoch in ("good", "worse", "worst"):
        file.write_text(epoch)
        run.log_artifact("checkpoint", "ckpt/last", overwrite=True)
        run.alias("ckpt/last", "latest", overwrite=True)
        if epoch == "good":
            run.alias("ckpt/last", "top/best")
    held = {name: (path / inside).read_text() for name, path in bt.load("run").artifacts.items()}
    assert held == {"ckpt/last": "worst", "latest": "worst", "top/best": "good"}


def test_an_alias_may_stand_for_a_file_within_an_artifact(run):
    Path("shards").mkdir()
    Path("shards/0.bin").write_text("zero")
    run.log_artifact("shards", "epochs/1")
    run.alias("epochs/1/0.bin", "best")
    assert bt.load("run").artifacts["best"].read_text() == "zero"


def test_a_name_that_is_no_string_is_refused(run):
    with pytest.raises(TypeError, match="must be a string, not int"):
        run.log_artifact("model.pt", 3)


def held(run_dir="run"):
    return {name: path.read_text() for name, path in bt.load(run_dir).artifacts.items()}


def facts_of(name):
    folder = RunFolder(Path("run"))
    return read_columns(folder, folder.segments())[0].facts.ledger(folder).items[name]


def save(run, name, text, **options):
    Path("model.pt").write_text(text)
    return run.log_artifact("model.pt", name, **options)


def failing_copies(monkeypatch, times):
    def copy(source, target):
        if next(left, None) is None:
            return real(source, target)
        Path(target).write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    real, left = shutil.copyfile, iter(range(times))
    monkeypatch.setattr(shutil, "copyfile", copy)


def test_each_failed_copy_is_said_and_no_alias_silently_names_older_files(run, monkeypatch, caplog):
    for epoch in range(3):
        save(run, "last.pt", f"epoch {epoch}", overwrite=True)
        run.alias("last.pt", "best", overwrite=True)
        failing_copies(monkeypatch, times=100)
    said = notices(caplog)
    assert ["'best' still names the files from before" in text for text in said] == [
        False,
        True,
    ] * 2
    assert len(bt.load("run").problems) == 4
    assert held() == {"last.pt": "epoch 0", "best": "epoch 0"}
    assert not list(Path("run/journal/inbox").iterdir())


def test_a_copy_that_fails_once_costs_nothing(run, monkeypatch, caplog):
    failing_copies(monkeypatch, times=1)
    run.log_artifact("model.pt")
    assert (held(), notices(caplog)) == ({"model.pt": "first"}, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "then"), [("SIGTERM", "restart"), ("SIGKILL", "restart"), ("SIGKILL", "sync")]
)
def test_no_draft_outlives_a_signal_and_a_restart_or_sync(number, then):
    python(f"""
        import shutil
        def copy(source, target):
            target.write_text("half a checkpoint")
            signal.raise_signal(signal.{number})
        shutil.copyfile = copy
        bt.Run(dir="run").log_artifact(os.__file__)
    """)

    def drafts():
        return [p for p in Path("run").rglob("*") if p.is_file() and p.read_bytes()[:4] == b"half"]

    assert len(drafts()) == (number == "SIGKILL")
    if then == "sync":
        assert main(["sync", "run"]) == 0
        assert not drafts()
    else:
        with bt.Run(dir="run"):
            assert not drafts()


def test_a_resumed_job_keeps_the_version_that_it_stores_again():
    for attempt, options in enumerate([{}, {}, {"overwrite": True}]):
        run = bt.Run(dir="run")
        save(run, "model.pt", f"attempt {attempt}", **options)
        if not attempt:
            run.alias("model.pt", "best")
        with pytest.raises(FileExistsError):
            run.log_artifact("model.pt")
        run.close("preempted")
    assert held() == {
        "model.v1.pt": "attempt 0",
        "best": "attempt 0",
        "model.v2.pt": "attempt 1",
        "model.pt": "attempt 2",
    }


def test_only_the_latest_are_kept_and_those_that_an_alias_names():
    for epochs, status in [(range(3), "preempted"), (range(3, 6), "finished")]:
        run = bt.Run(dir="run", keep_artifacts={"ckpt/*": 2})
        for epoch in epochs:
            save(run, f"ckpt/{epoch}.pt", str(epoch))
            save(run, f"plots/{epoch}", "plot")
            if epoch < 2:
                run.alias(f"ckpt/{epoch}.pt", "best", overwrite=True)
        run.close(status)
    assert sorted(path.name for path in Path("run/artifacts/ckpt").iterdir()) == [
        *("1.pt", "4.pt", "5.pt")
    ]
    assert (len(held()), held()["best"], bt.load("run").problems) == (10, "1", [])


def test_keeping_none_is_refused():
    with pytest.raises(bt.ConfigError, match="1 or more"):
        bt.Run(keep_artifacts={"*": 0})


def test_an_input_is_traced_to_its_run_after_the_alias_has_moved(run):
    save(run, "1.pt", "one")
    run.alias("1.pt", "best")
    with bt.Run(dir="tuned") as tuned:
        path = tuned.use_artifact("run/artifacts/best")
        save(run, "2.pt", "two")
        run.alias("2.pt", "best", overwrite=True)
        assert path.read_text() == "one"
        tuned.use_artifact("model.pt")
        with pytest.raises(FileNotFoundError, match="no such file"):
            tuned.use_artifact("missing.pt")
    assert [(used.run_id, used.name, used.digest) for used in bt.load("tuned").inputs] == [
        (run.id, "1.pt", hashlib.sha256(b"one").hexdigest()),
        (None, None, hashlib.sha256(b"two").hexdigest()),
    ]


def test_a_digest_is_worked_out_off_the_thread_and_is_of_the_last_version(run, monkeypatch):
    def slow(path):
        threads.add(threading.current_thread())
        digest = real(path)
        read.set()
        assert replaced.wait(60)
        return digest

    real, threads, read, replaced = lineage.digest_of, set(), threading.Event(), threading.Event()
    monkeypatch.setattr(lineage, "digest_of", slow)
    save(run, "last.pt", "old")
    assert read.wait(60)
    save(
        run, "last.pt", "new", overwrite=True, metadata={"val/loss": 0.2, "password": "hunter2222"}
    )
    replaced.set()
    run.close()
    facts = facts_of("last.pt")
    assert (facts.digest, facts.size) == (hashlib.sha256(b"new").hexdigest(), 3)
    assert facts.metadata == {"val/loss": 0.2, "password": "***"}
    assert threading.current_thread() not in threads


def test_a_reference_is_recorded_and_not_copied(run):
    Path("data/a").mkdir(parents=True)
    Path("data/a/0.bin").write_text("zero")
    assert run.log_artifact("data", reference=True) == Path("data").absolute()
    run.log_artifact("s3://me:hunter2222@bucket/set", reference=True)
    with pytest.raises(ValueError, match="only a reference"):
        run.alias("data", "best")
    run.close()
    line = f"{hashlib.sha256(b'zero').hexdigest()}  a/0.bin\n"
    assert facts_of("data").digest == hashlib.sha256(line.encode()).hexdigest()
    assert facts_of("data").reference == str(Path("data").absolute())
    assert "hunter" not in facts_of("set").reference
    assert (list(Path("run").rglob("*.bin")), bt.load("run").problems) == ([], [])
