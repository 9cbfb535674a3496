"""Each way to install, in an environment of its own outside the checkout.

These tests download from the package index.
"""

import email
import json
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.probes import ROOT
from tests.programs import find_python, program, python
from tests.readers import rerun
from tests.readers.otel import Receiver

pytestmark = [pytest.mark.timeout(900), pytest.mark.slow]

CURVES = {f"lr={lr}": [(step, lr * (20 - step)) for step in range(20)] for lr in (0.5, 0.25)}


def uv(*arguments):
    return python("-m", "uv", "--quiet", *arguments)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the work tree as it is now, so that uncommitted changes are tested too."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    copy = tmp_path_factory.mktemp("source")
    for name in program("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    settings = ("-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        program("git", *settings, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, source)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def oldest_dependencies(wheel, *extras):
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/METADATA"))
        requires = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    needed = [
        line
        for line in requires
        if "extra ==" not in line or any(line.endswith(f"'{extra}'") for extra in extras)
    ]
    return ["==".join(re.match(r"([\w-]+).*>=([\d.]+)", line).groups()) for line in needed]


class Environment:
    def __init__(self, version):
        self.bin = Path("venv/bin").absolute()
        uv("venv", "--python", find_python(version), "venv")
        shutil.copy(Path(__file__).with_name("sweep.py"), ".")

    def install(self, *requirements):
        uv("pip", "install", "--python", self.bin / "python", *requirements)

    def run(self, name, *arguments, code=0):
        return program(self.bin / name, *arguments, code=code, env={"PYTHONPATH": ""})

    def sweep(self, folder, *overrides):
        return self.run(
            "python", "sweep.py", "-m", "lr=0.5,0.25", f"hydra.sweep.dir={folder}", *overrides
        )


def check_without_extras(env):
    printed = env.sweep("bare", "logger=console+memory+jsonl")
    assert printed.count("memory has 20 points") == 2
    assert re.search(r"step 19 .*loss 0\.25", printed)
    assert "Warning" not in printed
    ranked = json.loads(env.run("burn-telemetry", "compare", "bare", "--json"))
    assert [(row["name"], row["value"]) for row in ranked] == [("lr=0.25", 0.25), ("lr=0.5", 0.5)]
    for history in bt.load_sweep("bare").runs:
        assert [(p.step, p.value) for p in history.series("loss")] == CURVES[history.name]
        (lines,) = history.dir.glob("*.jsonl")
        assert sum('"loss":' in line for line in lines.read_text().splitlines()) == 20

    presets = [path.stem for path in ROOT.glob("conf/logger/*.yaml")]
    assert presets
    offered = re.search(r"^logger: (.*)$", env.run("python", "sweep.py", "--help"), re.MULTILINE)
    assert set(presets) <= set(offered[1].split(", "))
    shown = env.run("python", "sweep.py", f"logger={'+'.join(presets)}", "--cfg", "job")
    assert "_target_" in shown


def check_main_job(env):
    with Receiver("otlp") as receiver:
        env.sweep("main", "logger=otel+rerun", f"logger.otel.endpoint={receiver.http_endpoint}")
        runs = bt.load_sweep("main").runs
        assert {run.name: run.status for run in runs} == dict.fromkeys(CURVES, "finished")
        for run in runs:
            assert receiver.read(run.id).points["loss"] == CURVES[run.name]
            assert rerun.read(run.dir).points["loss"] == CURVES[run.name]


@pytest.mark.parametrize(
    ("way", "version", "hydra"),
    [("wheel", "3.10", "1.3"), ("sdist", "3.13", "1.4"), ("git", None, "1.3")],
)
def test_install(way, version, hydra, source, built):
    url = f"git+{source.as_uri()}" if way == "git" else built[way].as_uri()
    pins = {
        "wheel": oldest_dependencies(built["wheel"]),
        "sdist": ["hydra-core>=1.4.0.dev0", "omegaconf>=2.4.0.dev0"],
        "git": ["hydra-core==1.3.*"],
    }[way]
    env = Environment(version)
    env.install(f"burn-telemetry @ {url}", *pins)
    found = env.run("python", "-c", "import hydra; print(hydra.__version__)")
    assert found.startswith(hydra)
    check_without_extras(env)
    if way == "wheel":
        pins = oldest_dependencies(built["wheel"], "otel", "rerun")
        assert any(pin.startswith("grpcio==") for pin in pins)
        pins = [pin for pin in pins if not pin.startswith("numpy==")] + ["numpy==2.0"]  # Rerun's
    env.install(f"burn-telemetry[otel,rerun] @ {url}", *pins)
    check_main_job(env)


def test_editable_install_and_what_is_missing_from_it(source):
    env = Environment(None)
    env.install("--editable", source)
    where = env.run("python", "-c", "import burn_telemetry as bt; print(bt.__file__)")
    assert Path(where.strip()).is_relative_to(source)
    check_without_extras(env)

    assert "No module named 'torch'" in env.run("python", "-c", "import torch", code=1)
    for framework in ("lightning", "transformers", "accelerate"):
        statement = f"import burn_telemetry.integrations.{framework}"
        assert f"pip install {framework}" in env.run("python", "-c", statement, code=1)
    env.run("python", "-c", "import burn_telemetry.integrations.logging")
    assert "[rerun]" in env.run("python", "sweep.py", "logger=rerun", code=1)

    env.install("--editable", f"{source}[otel,rerun]")
    check_main_job(env)


def test_the_wheel_holds_the_package_the_plugin_and_the_presets(source, built):
    def files(folder):
        listed = program("git", "ls-files", folder, cwd=source).splitlines()
        assert listed
        return set(listed)

    with zipfile.ZipFile(built["wheel"]) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    presets = {f"burn_telemetry/{name}" for name in files("conf")}
    assert names - metadata == files("burn_telemetry") | files("hydra_plugins") | presets
    assert "burn_telemetry/py.typed" in names
    # It would hide the plugins of every other package in this namespace.
    assert "hydra_plugins/__init__.py" not in names
    assert any(name.endswith("/LICENSE") for name in metadata)


def test_the_sdist_holds_the_repository_and_nothing_else(source, built):
    with tarfile.open(built["sdist"]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {*program("git", "ls-files", cwd=source).splitlines(), "PKG-INFO"}
