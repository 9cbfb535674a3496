"""The suite on other versions, in environments of its own. These tests use the package index."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.hydra.conftest import VERSION
from tests.probes import ROOT
from tests.programs import find_python, program, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not VERSION, reason="this is that run"),
]

HERE = Path(__file__).parent
HYDRA = [HERE, "--ignore", HERE / "test_lab.py"]


def passed(interpreter, requirements, *tests, extras="", borrows=False):
    """How many tests pass, if none fails. One that `borrows` also sees our packages, as torch."""
    python("-m", "uv", "--quiet", "venv", "--python", interpreter, "venv")
    locked = (
        *(f"--requirement={HERE / name}" for name in requirements),
        f"--editable={ROOT}{extras}",
    )
    python("-m", "uv", "--quiet", "pip", "install", "--python", "venv/bin/python", *locked)
    if borrows:
        (packages,) = Path("venv/lib").glob("python*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    printed = program("venv/bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
    return int(re.search(r"(\d+) passed", printed)[1])


def test_a_sample_on_hydra_1_4():
    chosen = "multiprocessing or whitelist or again_in_its or study or own_keys_are_the_same"
    assert passed(sys.executable, ["hydra-1.4.txt"], HERE, "-k", chosen) >= 5


@pytest.mark.matrix
@pytest.mark.skipif(bool(shutil.which("python3.14")), reason="the run on Python 3.14 covers it")
def test_the_hydra_layer_on_hydra_1_4():
    files, extras = ["hydra-1.4.txt"], "[otel,tensorboard,rerun]"
    assert passed(sys.executable, files, *HYDRA, extras=extras) > 300


@pytest.mark.matrix
def test_every_launcher_of_hydra_1_4():
    files = ["hydra-1.4.txt", "hydra-1.4-clusters.txt"]
    tests = (HERE / "test_launchers.py", ROOT / "tests/reliability/test_harmless.py")
    assert passed(sys.executable, files, *tests, "-m", "slow", borrows=True) >= 20


@pytest.mark.matrix
@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
def test_rq_on_hydra_1_3():
    """Its launcher cannot be imported on a later Python."""
    tests = (HERE / "test_launchers.py", "-m", "slow", "-k", "fails and rq")
    assert passed(find_python("3.10"), ["hydra-1.3-rq.txt"], *tests) == 1


@pytest.mark.matrix
def test_the_hydra_layer_and_the_core_on_python_3_14():
    """Hydra 1.3 does not run there."""
    core = [ROOT / "tests" / room for room in ("journal", "process/test_supervisor.py")]
    core += [ROOT / f"tests/run/test_{name}.py" for name in ("opening", "restarts", "spans")]
    core += [ROOT / f"tests/reliability/test_{name}.py" for name in ("signals", "endings")]
    files, extras = ["hydra-1.4.txt"], "[otel,tensorboard,rerun]"
    assert passed(find_python("3.14"), files, *HYDRA, *core, extras=extras) > 400
