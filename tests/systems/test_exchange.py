"""A run that was written on Linux is read on Windows, and the other way round."""

import json
import sys
from pathlib import Path

import pytest

from tests.probes import ROOT
from tests.programs import program

pytestmark = [
    pytest.mark.matrix,
    pytest.mark.skipif(
        not (ROOT / ".tools/windows/prefix").exists(), reason="`make test-windows` installs Wine's"
    ),
]
PYTHONS = {"linux": sys.executable, "windows": ROOT / "tests/systems/wine.sh"}

WRITE = r"""
import pathlib, numpy as np, burn_telemetry as bt

pathlib.Path("saved/inner").mkdir(parents=True)
pathlib.Path("saved/inner/größe.pt").write_bytes(b"\r\n\x1a\n")
with bt.Run([bt.TensorBoard(), bt.Jsonl()], dir="run", name="Übung", config={"λ": 0.1}) as run:
    for step in range(300):  # among the steps' bytes are those that text mode would change
        run.log({"loss": step / 2}, step)
    run.log({"picture": bt.Image(np.full((64, 64, 3), 10, np.uint8))}, 299)
    run.log_artifact("saved", "checkpoints/299")
"""

READ_AND_GO_ON = """
import json, burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.readers import jsonl, tensorboard

before = bt.load("run")
assert main(["verify", "run"]) == 0
with bt.Run([bt.TensorBoard(), bt.Jsonl()], dir="run", resume="always", config={"λ": 0.1}) as run:
    run.log({"loss": 150.0}, 300)
events = tensorboard.read("run")
with open("found.json", "w") as file:
    json.dump({
        "run": [before.name, before.status, before.config, before.problems, run.id == before.id],
        "saved": (before.artifacts["checkpoints/299"] / "inner/größe.pt").read_bytes().hex(),
        "picture": int(events.values["picture"][0][1].data.sum()),
        "curves": [events.points["loss"], jsonl.read("run").points["loss"]],
    }, file)
"""


@pytest.mark.parametrize(("writer", "reader"), [("linux", "windows"), ("windows", "linux")])
def test_a_run_is_read_and_continued_on_the_other_system(writer, reader):
    for system, code in ((writer, WRITE), (reader, READ_AND_GO_ON)):
        Path("job.py").write_text(code, encoding="utf-8")
        program(PYTHONS[system], "job.py", env={"PYTHONPATH": str(ROOT), "LC_ALL": "C.UTF-8"})
    assert json.loads(Path("found.json").read_text()) == {
        "run": ["Übung", "finished", {"λ": 0.1}, [], True],
        "saved": "0d0a1a0a",
        "picture": 64 * 64 * 3 * 10,
        "curves": [[[step, step / 2] for step in range(301)]] * 2,
    }
