import contextlib
import os
import re
from pathlib import Path

import psutil
import pytest

import burn_telemetry as bt
from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.readers import rerun, tensorboard

GIT = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


# What a reader does between two commands, where the page has a comment that says so.
WAITING = """```python
import time
import burn_telemetry as bt
from pathlib import Path

def steps():
    runs = bt.load_sweep("race").runs if list(Path("race").glob("*/journal/*.journal")) else []
    live = [run for run in runs if run.status == "running"]
    steps = [run.series("val/loss").step[-1] if "val/loss" in run.names else 0 for run in live]
    return steps if len(runs) == 6 else [0]

while not all(step >= float("{step}") for step in steps()):
    time.sleep(0.3)
```
"""


def as_followed(text):
    """The page with its waits, and with the job control that a reader's shell has."""
    text = text.replace("mkdir race\n", "set -m\nmkdir race\n")
    waits = r"<!-- once all (?:are past step (\d+)|have ended) -->\n"
    return re.sub(waits, lambda wait: WAITING.format(step=wait[1] or "inf"), text)


@pytest.mark.slow
def test_the_tutorial_does_what_it_says():
    page = Path("tutorial.md")
    page.write_text(as_followed((ROOT / "docs/tutorial.md").read_text()))
    try:
        printed = "".join(run_page(page, GIT).values())
    except BaseException:
        for path in Path("race").glob("*.pid"):
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(int(path.read_text()))).cwd() == os.getcwd():
                    process.kill()
        raise

    for shown in re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL):
        assert shown in printed
    assert "lr=0.01,seed=1 finished 200" in printed
    assert len(rerun.read("both").points["train/loss"]) == 200
    assert "lr=0.1,seed=0" in Path("report.html").read_text()
    assert len(bt.load_sweep("sweep").runs) == 6
    assert [used.run_id for used in bt.load("tuned").inputs] == [bt.load("sweep/0").id]
    assert Path("again/train.py").read_text() == Path("train.py").read_text()
    assert "killed" in printed
    for held in (tensorboard.read("crashed"), rerun.read("crashed")):
        assert (held.status, len(held.points["train/loss"])) == ("killed", 1000)
    assert re.search(r"^3 +0.001 ", printed, re.MULTILINE)
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")
    assert re.search(r"^0.03 & \\textbf\{.* & 2 \\\\\n0.01 & ", Path("table.tex").read_text(), re.M)


@pytest.mark.parametrize("block", ["```sh\nfalse\ntrue\n```\n", "```python\n1 / 0\n```\n"])
def test_a_page_fails_when_a_block_does_unless_it_is_marked(block):
    page, harmless = Path("page.md"), "```sh\necho fine\n```\n\n"
    page.write_text(f"{harmless}<!-- not run -->\n{block}")
    assert list(run_page(page).values()) == ["fine\n"]
    page.write_text(harmless + block)
    with pytest.raises(AssertionError, match="exited with 1"):
        run_page(page)
