"""What a user does on a laptop, with real processes, in terms that every system has."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import COMMANDS, main
from burn_telemetry._journal.files import write_bytes
from burn_telemetry._process import system
from burn_telemetry._process.supervisor import Subprocess
from tests.probes import ROOT, notices, wait_for
from tests.readers import jsonl, tensorboard

pytestmark = pytest.mark.matrix
on_windows = pytest.mark.skipif(os.name != "nt", reason="it is about Windows")
PRELUDE = "import os, signal, sys, time\nimport burn_telemetry as bt\n"


@contextlib.contextmanager
def started(*arguments):
    """Python, whose `stdout` has all that it prints. It is killed at the end of the block."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *arguments], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def python(*arguments):
    with started(*arguments) as process:
        printed = process.communicate()[0]
    assert process.returncode == 0, printed
    return printed


def script(code):
    Path("job.py").write_text(PRELUDE + code)
    return "job.py"


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        capsys.readouterr()
        ended = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert ended == code, printed
        return printed.out

    return run


def test_the_readmes_example_and_every_command(command):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    Path("conf").mkdir()
    for text, name in re.findall(r"```\w+\n(# ([\w/]+\.\w+)\n.*?)```", readme, re.DOTALL):
        Path(name).write_text(text, encoding="utf-8")
    (arguments,) = re.findall(r"^python (train\.py .*)$", readme, re.MULTILINE)
    (comparison,) = re.findall(r"^burn-telemetry (compare .*)$", readme, re.MULTILINE)
    assert "burn-telemetry:" not in python(*arguments.split())
    assert "Ranked by best train/loss" in command(*comparison.split())

    from tests.readers import rerun

    runs = {run.name: run for run in bt.load_sweep("multirun").runs}
    assert {name: run.status for name, run in runs.items()} == dict.fromkeys(
        ["lr=0.1", "lr=0.01"], "finished"
    )
    for run in runs.values():
        for reader in (tensorboard, rerun):
            assert len(reader.read(run.dir).points["train/loss"]) == 100

    best, other = runs["lr=0.1"].dir, runs["lr=0.01"].dir
    uses = {
        "ls": (["multirun"], "lr=0.01"),
        "show": ([best], "train/loss"),
        "why": ([best], "finished"),
        "edit": ([best, "--tag", "good"], ""),
        "report": (["multirun", "-o", "report.html"], ""),
        "plot": (["multirun", "--metric", "train/loss", "-o", "curves.svg"], ""),
        "export": (["multirun", "-o", "points.csv"], ""),
        "import": ([best / "events", "-o", "imported"], ""),
        "sync": (["multirun", "logger=jsonl"], ""),
        "watch": (["multirun", "--once"], ""),
        "verify": (["multirun"], ""),
        "check": (["logger=tensorboard+jsonl", "--timeout", "200"], "Ready to launch"),
        "schema": ([], "properties"),
        "clean": ([other, "--runs", "--yes"], ""),
    }
    assert {*uses, "compare", "reproduce"} == set(COMMANDS)
    for name, (words, expected) in uses.items():
        assert expected in command(name, *words)
    assert "lr=0.01" in Path("report.html").read_text(encoding="utf-8")
    assert "</svg>" in Path("curves.svg").read_text(encoding="utf-8")
    assert len(Path("points.csv").read_text().splitlines()) == 201
    assert len(jsonl.read(best).points["train/loss"]) == 100
    assert [run.name for run in bt.load_sweep("multirun", where="tag=good").runs] == ["lr=0.1"]
    assert len(bt.load_sweep("imported").runs) == 1
    assert not (other / "journal" / "r0-a0.journal").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_reproduce_rebuilds_uncommitted_code(command):
    job = script("bt.Run(dir='runs/one').close()\n")
    Path("parts").mkdir()
    Path("parts/model.py").write_text("width = 1\n")
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m x"):
        subprocess.run(["git", *words.split()], check=True, capture_output=True)
    Path("parts/model.py").write_text("width = 2\n")
    python(job)
    Path("parts/model.py").write_text("width = 3\n")
    assert job in command("reproduce", "runs/one", "-o", "again")
    assert Path("again/parts/model.py").read_text() == "width = 2\n"


def log_a_little(destination):
    Path("model.pt").write_bytes(b"\r\n\x1a weights")
    with bt.Run([destination], dir="run") as run:
        for step in range(20):
            run.log({"loss": step / 2}, step)
        run.log({"picture": bt.Image(np.zeros((4, 4, 3), np.uint8)), "odd: name?": 1.0}, 19)
        run.log_artifact("model.pt")
    return run


def assert_has_a_little(held, caplog):
    # Under Wine there is no git, which the first run in a checkout rightly says.
    assert [said for said in notices(caplog) if "git cannot be run" not in said] == []
    assert held.points["loss"] == [(step, step / 2) for step in range(20)]
    assert [step for step, _ in held.values["picture"]] == [19]
    assert held.status == "finished"


def test_wandb_offline(caplog):
    from tests.readers import wandb

    assert_has_a_little(wandb.read(log_a_little(bt.Wandb(mode="offline")).dir), caplog)


def test_mlflow_with_a_local_store(caplog):
    from tests.readers import mlflow

    run = log_a_little(bt.MLflow())
    assert_has_a_little(mlflow.read(f"sqlite:///{Path('mlflow.db').absolute()}", run.id), caplog)


def test_a_kill_then_sync_then_a_restart(command):
    job = """
run = bt.Run([bt.TensorBoard(), bt.Jsonl()], dir="run")
for step in range(50):
    run.log({"loss": step / 2}, step)
    if step == 20:
        run.flush()
print(os.getpid(), flush=True)
input()
"""
    with started(script(job)) as process:
        pid = int(process.stdout.readline())
        assert bt.load("run").status == "running"
        psutil.Process(pid).kill()
        process.wait()
    assert bt.load("run").status == "killed"
    command("sync", "run")
    curve = [(step, step / 2) for step in range(60)]
    for reader in (tensorboard, jsonl):
        assert reader.read("run").points["loss"] == curve[:50]

    with bt.Run([bt.TensorBoard(), bt.Jsonl()], dir="run", resume="always") as run:
        for step, loss in curve[40:]:
            run.log({"loss": loss}, step)
    for reader in (tensorboard, jsonl):
        assert reader.read("run").points["loss"] == curve
    command("verify", "run")


def test_ctrl_c_and_a_crash_get_their_status(command):
    job = "run = bt.Run(dir=sys.argv[1])\nrun.log({'loss': 1.0}, 0)\nexec(sys.argv[2])\n"
    endings = {
        "interrupted": f"signal.raise_signal({signal.SIGINT:d})",
        "crashed": "import faulthandler; faulthandler._sigsegv()",
    }
    for folder, ending in endings.items():
        with started(script(job), folder, ending) as process:
            process.communicate()
    assert bt.load("interrupted").status == "interrupted"
    assert "SIGSEGV" in command("why", "crashed")


def test_a_worker_that_outlives_its_run_logs_to_the_next():
    job = """
import multiprocessing

def work(step):
    bt.current().log({"child": float(step)}, step)

if __name__ == "__main__":
    first = bt.Run([bt.Jsonl()], dir="first")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(work, range(5))
        first.close()
        with bt.Run([bt.Jsonl()], dir="second"):
            pool.map(work, range(5, 8))
"""
    assert python(script(job)) == ""
    for folder, steps in {"first": range(5), "second": range(5, 8)}.items():
        assert jsonl.read(folder).points["child"] == [(step, step) for step in steps]
        assert not bt.load(folder).problems


def start_a_service(channel):
    service = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    channel.send(os.getpid(), service.pid, tempfile.mkdtemp())
    while True:
        channel.send(*channel.receive())


def test_a_helper_ends_with_all_that_it_started():
    helper = Subprocess(start_a_service)
    *pids, folder = helper.channel.receive()
    helper.channel.send(large := os.urandom(1 << 20))
    assert helper.channel.receive() == (large,)
    helper.close()
    wait_for(lambda: all(map(has_ended, pids)))
    assert not os.path.exists(folder)


def test_a_helper_ends_when_the_training_is_killed():
    job = f"""
sys.path.append({str(ROOT)!r})
from {__name__} import Subprocess, start_a_service
helper = Subprocess(start_a_service, quiet=True)
print([os.getpid(), *helper.channel.receive()[:2]], flush=True)
input()
"""
    with started(script(job)) as process:
        training, *pids = json.loads(process.stdout.readline())
        assert not any(map(has_ended, pids))
        psutil.Process(training).kill()
    wait_for(lambda: all(map(has_ended, pids)))


def test_check_tries_a_class_that_cannot_be_pickled():
    job = """
import dataclasses
from hydra.core.config_store import ConfigStore

def make() -> bt.Destination:
    @dataclasses.dataclass(kw_only=True)
    class Own(bt.Destination):
        def write(self, records): ...
        def diagnose(self): return ["its own complaint"]
    return Own()

ConfigStore.instance().store("own", {"own": {"_target_": "job.make"}}, "logger")
"""
    words = ["check", "logger=own", "--import", script(job), "--timeout", "200"]
    with started("-m", "burn_telemetry", *words) as process:
        assert "its own complaint" in process.communicate()[0]


def test_checkpoints_and_aliases_of_files_and_folders():
    with bt.Run(dir="run", keep_artifacts={"files/*": 1, "folders/*": 1}) as run:
        for step in range(3):
            Path("saved").mkdir()
            for path in ("model.pt", "saved/model.pt"):
                Path(path).write_text(f"step {step}")
            run.log_artifact("model.pt", f"files/{step}.pt", move=True)
            run.log_artifact("saved", f"folders/{step}", move=True)
            run.alias(f"files/{step}.pt", "file", overwrite=True)
            run.alias(f"folders/{step}", "folder", overwrite=True)
    stored = bt.load("run").artifacts
    assert sorted(stored) == ["file", "files/2.pt", "folder", "folders/2"]
    assert stored["file"].read_text() == (stored["folder"] / "model.pt").read_text() == "step 2"


def test_reading_and_writing_at_an_offset_leave_the_position_alone():
    descriptor = system.open_descriptor(Path("file"), os.O_RDWR | os.O_CREAT | os.O_EXCL)
    os.write(descriptor, b"one\n\x1atwo\r\n")
    assert system.write_at(descriptor, b"\n", 1) == 1
    assert system.read_at(descriptor, 6, 0) == b"o\ne\n\x1at"
    os.rename("file", "moved")
    os.write(descriptor, b"end")
    os.close(descriptor)
    assert Path("moved").read_bytes() == b"o\ne\n\x1atwo\r\nend"


def test_a_file_is_replaced_although_someone_reads_it():
    write_bytes(Path("file"), b"old")
    with open("file", "rb") as reader:
        threading.Timer(0.05, reader.close).start()
        write_bytes(Path("file"), b"new")
    assert Path("file").read_bytes() == b"new"


@pytest.mark.skipif(sys.platform == "darwin", reason="it keeps no clock for another thread")
def test_a_threads_work_shows_on_its_clock():
    clock = system.thread_clock()
    before = clock()
    wait_for(lambda: sum(range(10**6)) and clock() > before)


@on_windows
@pytest.mark.parametrize(
    ("name", "folder"),
    [("aux", "aux_"), ("NUL.v2", "NUL_.v2"), ("try.", "try_"), ("a:b?", "a_b_"), ("cone", "cone")],
)
def test_a_runs_folder_has_a_name_that_windows_takes(name, folder):
    bt.Run(name=name).close()
    assert os.listdir("runs") in ([folder], [".burn-telemetry", folder])
    assert bt.load(Path("runs", folder)).status == "finished"


@on_windows
@pytest.mark.parametrize("name", ["C:model.pt", "loss:0.1.pt", "aux/model.pt", "best.", "a?"])
def test_an_artifacts_name_that_windows_would_misread_is_refused(name):
    Path("model.pt").touch()
    with bt.Run(dir="run") as run, pytest.raises(ValueError, match="an artifact on Windows"):
        run.log_artifact("model.pt", name)


@on_windows
def test_what_cannot_work_says_so_at_the_start(caplog, monkeypatch):
    monkeypatch.setattr(system.windows, "has_long_paths", lambda: False)
    with bt.Run(dir=Path("x" * (175 - len(os.getcwd()))), capture_output=True):
        said = "\n".join(notices(caplog))
    assert "LongPathsEnabled" in said
    assert "capture_output does not work on Windows" in said
