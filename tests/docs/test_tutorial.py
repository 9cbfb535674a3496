import re
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.readers import rerun, tensorboard

GIT = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


@pytest.mark.slow
def test_the_tutorial_does_what_it_says():
    page = ROOT / "docs/tutorial.md"
    printed = "".join(run_page(page, GIT).values())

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


@pytest.mark.parametrize("block", ["```sh\nfalse\ntrue\n```\n", "```python\n1 / 0\n```\n"])
def test_a_page_fails_when_a_block_does_unless_it_is_marked(block):
    page, harmless = Path("page.md"), "```sh\necho fine\n```\n\n"
    page.write_text(f"{harmless}<!-- not run -->\n{block}")
    assert list(run_page(page).values()) == ["fine\n"]
    page.write_text(harmless + block)
    with pytest.raises(AssertionError, match="exited with 1"):
        run_page(page)
