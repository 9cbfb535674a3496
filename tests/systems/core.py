"""Runs the tests that every system must pass: `python -m tests.systems.core [PYTEST ARGUMENTS]`.

They need no torch, no shell and no POSIX signals. Most other tests kill, fork or fail the disk in
ways that only Linux has.
"""

import os
import sys

import pytest

from tests.probes import ROOT

FILES = [
    "tests/systems/test_any_system.py",
    "tests/journal/test_drafts_and_claims.py",
    "tests/journal/test_media.py",
    "tests/journal/test_round_trip.py",
    "tests/read/test_golden.py",
    "tests/run/test_artifacts.py",
    "tests/run/test_attach.py",
    "tests/run/test_child_runs.py",
    "tests/run/test_restarts.py",
]
#: They send SIGKILL. `test_any_system.py` kills in a way that Windows has.
NOT_ON_WINDOWS = ["tests/journal/test_round_trip.py::test_a_point_is_stored_when_log_returns"]

if __name__ == "__main__":
    os.chdir(ROOT)
    # The slow tests fork. Property tests open thousands of files, which is slow under Wine.
    options = ["-q", "-p", "no:cacheprovider", "-m", "not hypothesis and not slow"]
    options += [f"--deselect={test}" for test in NOT_ON_WINDOWS if os.name == "nt"]
    sys.exit(pytest.main([*options, *FILES, *sys.argv[1:]]))
