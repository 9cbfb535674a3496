"""The page on the command line runs as typed, and names every command, flag and field."""

import re

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import COMMANDS
from tests.docs.pages import run_page
from tests.probes import ROOT

PAGE = ROOT / "docs/cli.md"


@pytest.fixture
def runs():
    for job, (lr, seed) in enumerate([(0.1, 0), (0.1, 1), (0.01, 0), (0.01, 1)]):
        with bt.Run(dir=f"sweep/{job}", config={"lr": lr, "seed": seed, "model": "vit"}) as run:
            run.define("val/loss", goal="min")
            run.log({"val/loss": lr + seed / 1000}, step=0)


@pytest.mark.parametrize("command", COMMANDS)
def test_it_names_each_flag(cli, command):
    text = PAGE.read_text()
    usage = cli(command, "--help").out.partition("\n\n")[0]
    assert re.search(rf"^\| \[`{command}\b", text, re.MULTILINE)
    flags = set(re.findall(r"--[\w-]+", usage))
    assert flags
    assert flags - set(re.findall(r"--[\w-]+", text)) == set()


@pytest.mark.parametrize(
    "words",
    [
        "ls sweep",
        "compare sweep",
        "compare sweep --over seed",
        "compare sweep --effects",
        "show sweep/0",
        "why sweep/0",
    ],
)
def test_it_names_each_field_of_the_json(cli, runs, words):
    items = dict(re.findall(r"^- \*\*`(\w+)`\*\*(.*(?:\n  .*)*)", PAGE.read_text(), re.MULTILINE))
    named = set(re.findall(r"`(\w+)`", items["ls"] + items[words.split()[0]]))
    answer = cli(*words.split(), "--json").json
    first = answer[0] if isinstance(answer, list) else answer
    assert {*first, *first.get("ranks", [()])[0]} - named == set()


@pytest.mark.slow
def test_its_examples_run(runs):
    printed = "".join(run_page(PAGE).values())
    assert "Ranked by best val/loss" in printed
    assert "Ready to launch" in printed
    assert len(bt.load_sweep("sweep", where="tag=baseline").runs) == 1
