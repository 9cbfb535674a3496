"""The core of the suite again, with spawned children and without /proc."""

import os
import re
from pathlib import Path

import pytest

from tests.programs import python

ROOT = Path(__file__).parents[2]
ELSEWHERE = {"PYTHONPATH": str(Path(__file__).parent / "elsewhere")}
SAMPLE = ["tests/reliability/test_children.py", "tests/health/test_black_box.py"]
CORE = [
    *(f"tests/{room}" for room in ("run", "journal", "read", "delivery", "health")),
    *(f"tests/reliability/test_{name}.py" for name in ("signals", "endings", "children", "resume")),
    "tests/process/test_supervisor.py",
]


def test_the_stand_in_hides_what_it_should():
    code = """
import multiprocessing, platform
from burn_telemetry._process import heartbeat, memory_use, system
assert heartbeat.machine() == platform.node() and heartbeat.birth(1)
assert system.path_of(0) is None and memory_use.resident() > 1 << 20
print(multiprocessing.get_start_method())
"""
    assert python("-c", code, env=ELSEWHERE) == "spawn\n"


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    "tests",
    [
        pytest.param(SAMPLE, id="sample", marks=pytest.mark.slow),
        pytest.param(CORE, id="core", marks=pytest.mark.matrix),
    ],
)
def test_the_suite_passes(tests):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={os.getcwd()}/inner"]
    printed = python("-m", "pytest", *options, *tests, env=ELSEWHERE, cwd=ROOT)
    assert int(re.search(r"(\d+) passed", printed)[1]) > 30
