"""A seeded sample of the faults that `make soak` tries."""

import re

import pytest

from tests.probes import ROOT
from tests.programs import python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "least"),
    [
        (["--match= once:", "--sample=30"], 20),
        (["--match= from then on:", "--sample=6"], 3),
    ],
    ids=["passing", "lasting"],
)
def test_no_fault_of_a_sample_loses_a_point_in_silence(options, least):
    printed = python("-m", "tests.faults.harness", "--each=place", *options, cwd=ROOT)
    assert int(re.search(r"(\d+) faults tried", printed)[1]) >= least


def test_the_harness_finds_a_swallowed_error():
    careless = """
import contextlib, sys
from burn_telemetry._journal.files import AppendFile
from tests.faults.harness import main

def append(file, data, careful=AppendFile.append):
    with contextlib.suppress(OSError):
        careful(file, data)

AppendFile.append = append
sys.exit(main())
"""
    match = "--match=EIO once: write run/metrics.jsonl #2 in rank0-0"
    assert "jsonl of rank 0 holds" in python("-c", careless, match, cwd=ROOT, code=1)


def test_no_code_tells_edquot_from_enospc_or_estale_from_eio():
    """So a pass with one of each pair also stands for the other."""
    lines = [
        line.strip()
        for path in (ROOT / "burn_telemetry").rglob("*.py")
        for line in path.read_text().splitlines()
        if re.search(r"\b(ENOSPC|EDQUOT|EIO|ESTALE)\b|\.errno\b(?! is None)", line)
    ]
    tests = [line for line in lines if not line.startswith("raise OSError(")]
    for line in tests:
        named = set(re.findall(r"errno\.(E[A-Z]+)", line))
        assert named, line
        for pair in ({"ENOSPC", "EDQUOT"}, {"EIO", "ESTALE"}):
            assert named & pair in (set(), pair), line
