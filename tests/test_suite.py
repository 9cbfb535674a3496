"""The suite's own guards."""

import shutil
from pathlib import Path

import pytest

from tests.probes import ROOT
from tests.programs import program, python


@pytest.mark.slow
def test_the_suite_fails_when_it_leaves_a_file_in_the_checkout():
    program("git", "init")
    Path(".gitignore").write_text("outputs/\n__pycache__/\n.pytest_cache/\n.hypothesis/\n")
    Path("pytest.ini").write_text("[pytest]\ntestpaths = tests\n")
    Path("tests").mkdir()
    shutil.copy(ROOT / "tests/conftest.py", "tests")
    stray = Path("outputs").absolute()
    Path("tests/test_a.py").write_text(f"""
import os, pytest

@pytest.fixture(scope="module")
def shared():
    open("of-a-shared-fixture", "w").close()

def test_a(shared):
    os.makedirs('{stray}/a/b')
""")
    printed = python("-m", "pytest", code=1, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed" in printed
    assert printed.endswith("left files in the checkout: ['!! outputs/']\n")
