import importlib.metadata
import json
import os
import subprocess
import sys

import pytest

import burn_telemetry as bt
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._process import gpus, provenance
from tests.probes import python

APP = """
import json, burn_telemetry as bt
def main():
    with bt.Run(dir="run"):
        pass
    print(json.dumps(bt.load("run").environment))
"""


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


def repository(folder, branch):
    folder.mkdir()
    (folder / "app.py").write_text(APP)
    git(folder, "init", "-q", "-b", branch)
    git(folder, "add", "app.py")
    git(folder, "commit", "-qm", branch)
    return folder


def git_state(folder):
    provenance.git_state.cache_clear()
    return provenance.git_state(str(folder))


def test_git_is_asked_about_the_app_not_the_launcher_or_the_working_folder(tmp_path):
    app, other = repository(tmp_path / "app", "mine"), repository(tmp_path / "other", "theirs")
    launcher = other / "venv/site-packages/launcher.py"
    launcher.parent.mkdir(parents=True)
    launcher.write_text(f"import sys; sys.path.insert(0, {str(app)!r}); import app; app.main()")
    command = [sys.executable, str(launcher), "lr=0.1"]
    environment = json.loads(subprocess.check_output(command, cwd=other))
    commit = git(app, "rev-parse", "HEAD")
    assert environment["git"] == {"commit": commit, "branch": "mine", "dirty": False}
    assert environment["command"] == command


def test_git_states(tmp_path, monkeypatch):
    assert git_state(tmp_path) == {}
    app = repository(tmp_path / "app", "mine")
    commit = git(app, "rev-parse", "HEAD")
    (app / "output.txt").touch()
    assert git_state(app) == {"commit": commit, "branch": "mine", "dirty": False}
    git(app, "checkout", "-q", "--detach")
    (app / "app.py").write_text("changed")
    assert git_state(app) == {"commit": commit, "branch": None, "dirty": True}
    git(tmp_path, "init", "-q", "-b", "new")
    assert git_state(tmp_path) == {"commit": None, "branch": "new", "dirty": False}
    monkeypatch.setenv("GIT_DIR", str(tmp_path / ".git"))
    assert git_state(app)["commit"] == commit
    monkeypatch.setenv("PATH", "")
    assert "git cannot be run" in git_state(app)["error"]


def test_a_work_tree_too_slow_to_scan_still_gives_its_commit(tmp_path, monkeypatch):
    app, run = repository(tmp_path / "app", "mine"), subprocess.run

    def slow_status(command, **options):
        if "status" in command:
            raise subprocess.TimeoutExpired(command, 0)
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", slow_status)
    commit = git(app, "rev-parse", "HEAD")
    assert git_state(app) == {"commit": commit, "branch": "mine", "dirty": None}


def test_a_git_that_refuses_is_quoted(tmp_path):
    app = repository(tmp_path / "app", "mine")
    command = [sys.executable, "-c", "import app; app.main()"]
    env = os.environ | {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(command, cwd=app, env=env, capture_output=True, text=True, check=True)
    assert "no commit or code is stored" in done.stderr
    assert "safe.directory" in done.stderr
    assert "safe.directory" in json.loads(done.stdout)["git"]["error"]


def test_nothing_in_the_repository_is_written(tmp_path):
    app = repository(tmp_path / "app", "mine")
    (app / "data").write_text("same")
    git(app, "add", "data")
    git(app, "commit", "-qm", "data")
    os.utime(app / "data", (1e9, 1e9))  # which a `git diff` would note in the index, under a lock
    (app / "app.py").write_text(f"{APP}main()")

    def state():
        return {path: path.stat().st_mtime_ns for path in (app / ".git").glob("**/*")}

    before = state()
    assert (
        "changes" in json.loads(subprocess.check_output([sys.executable, app / "app.py"]))["code"]
    )
    assert state() == before


@pytest.fixture(autouse=True)
def _patient_git(monkeypatch):
    monkeypatch.setattr("burn_telemetry._process.git._TIMEOUT", 120)


def test_later_jobs_start_no_process(monkeypatch):
    first = provenance.describe(Redactor())
    monkeypatch.delattr(subprocess, "run")
    assert provenance.describe(Redactor()) == first


def test_only_listed_variables_are_stored(monkeypatch):
    for name in ("NCCL_VERSION", "NVIDIA_TF32_OVERRIDE", "SLURM_JOB_ID", "SLURM_ARRAY_TASK_ID"):
        monkeypatch.setenv(name, "7")
    monkeypatch.setenv("MY_DIARY", "dear diary")
    with bt.Run(dir="run"):
        pass
    environment = bt.load("run").environment
    assert environment["variables"].items() >= {
        ("NCCL_VERSION", "7"),
        ("NVIDIA_TF32_OVERRIDE", "7"),
    }
    assert environment["slurm"] == {"job_id": "7", "array_task_id": "7"}
    assert "diary" not in repr(environment).lower()
    for package in ("numpy", "hydra-core"):
        assert environment["packages"][package] == importlib.metadata.version(package)


@pytest.mark.parametrize(
    ("visible", "devices", "device"),
    [
        (None, ["A", "B"], "cuda:1"),
        ("1", ["B"], "cuda:0"),
        ("GPU-b, 0", ["B", "A"], "cuda:1"),
        ("0,7,1", ["A"], "cuda:0"),
        ("MIG-c", ["NVIDIA MIG"], "cuda:0"),
        ("", [], "cpu"),
        ("-1", [], "cpu"),
    ],
)
def test_devices_come_from_the_drivers_files(visible, devices, device, tmp_path, monkeypatch):
    for minor, model in enumerate("ABC"):
        folder = tmp_path / f"0000:0{minor}:00.0"
        folder.mkdir()
        facts = (
            f"Model: \t\t {model}\nGPU UUID: \t GPU-{model.lower()}1\nDevice Minor: \t {minor}\n"
        )
        (folder / "information").write_text(facts)
    for given in ("nvidia0", "nvidia1"):
        (tmp_path / given).touch()
    monkeypatch.setattr(gpus, "_DRIVER", tmp_path)
    monkeypatch.setattr(gpus, "_NODES", tmp_path)
    monkeypatch.setattr(gpus, "_driver_gpus", gpus._driver_gpus.__wrapped__)
    monkeypatch.delitem(sys.modules, "torch.cuda", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert provenance.describe(Redactor())["devices"] == devices
    assert gpus.device(1) == device


def test_a_joblib_worker_stores_the_command_that_the_user_typed():
    done = python(
        """
        from joblib import Parallel, delayed
        Parallel(2)([delayed(lambda: bt.Run(dir="run").close())()])
        """,
        "lr=0.1",
    )
    assert done.returncode == 0, done.stderr
    assert bt.load("run").environment["command"][1:] == ["-c", "lr=0.1"]
