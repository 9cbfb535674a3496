"""Every reader gives the same answer from a URL as from the folder itself."""

import json
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._read.sweep_plan import (
    JobNote,
    PlannedJob,
    SweepPlan,
    write_job_note,
    write_plan,
)
from tests.fetch.making import PICTURE, leave_as_killed, numbers, rich

COMMANDS = [
    ["ls", "{}"],
    ["ls", "{}", "--where", "lr<0.25", "--columns", "lr,min(loss),size,tag"],
    ["compare", "{}", "--metric", "loss", "--goal", "min"],
    ["compare", "{}", "--metric", "loss", "--goal", "min", "--at", "step=40"],
    ["show", "{}/a"],
    ["show", "{}/failed"],
    ["why", "{}/failed"],
    ["why", "{}/killed"],
    ["verify", "{}"],
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("same").resolve() / "lr=[1,2] #?"
    rich(root / "a", 0.1, destinations=[bt.Jsonl()])
    rich(root / "failed", 0.2, fail=True)
    numbers(root / "long", 20_000, 0.3)
    numbers(root / "killed", 100, 0.4)
    leave_as_killed(root / "killed")
    with bt.attach(root / "a") as attached:
        attached.log({"test": 0.5}, step=250)
    bt.load_sweep(root / "long").edit(tag="baseline")
    write_plan(root, SweepPlan("s", ["lr"], [PlannedJob(0, "late", ["lr=9"], {"lr": 9})]))
    write_job_note(root, "s", 0, JobNote(root / "late", "failed", "no data"))
    return root


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_command(runs, at, cli, cache, command):
    def answer(root, *more):
        return cli(*(word.replace("{}", str(root)) for word in command), *more)

    local, url = json.dumps(answer(runs, "--json")), at(runs)
    assert json.dumps(answer(url, "--json")).replace(url, str(runs)) == local
    assert str(cache) not in answer(url)


def test_load(runs, at):
    local, remote = bt.load(runs / "a"), bt.load(at(runs / "a"))
    assert remote.dir == at(runs / "a")
    for field in ("id", "name", "status", "config", "last", "names", "problems", "attempts"):
        assert repr(getattr(remote, field)) == repr(getattr(local, field))
    assert remote.to_frame().equals(local.to_frame())
    assert len(remote.series("loss", all=True)) == 301
    assert np.array_equal(remote.series("picture").value[0].data, PICTURE)
    assert list(remote.artifacts) == list(local.artifacts)
    assert remote.artifacts["best"].read_bytes() == b"weights at 0.1" * 1000
    assert (remote.artifacts["shards"] / "deep/b").read_text() == "second"


def test_load_sweep(runs, at):
    local, remote = bt.load_sweep(runs), bt.load_sweep(at(runs))
    assert remote.dir == at(runs)
    tables = [each.summary("loss", goal="min").to_csv() for each in (local, remote)]
    assert tables[1].replace(at(runs), str(runs)) == tables[0]
    assert [run.last for run in remote.runs if "picture" not in run.names] == [
        run.last for run in local.runs if "picture" not in run.names
    ]
    assert remote.curves("loss").equals(local.curves("loss"))


def test_export_and_plot(runs, at, cli):
    for name, root in (("local", runs), ("remote", at(runs))):
        cli("export", root, "-o", f"{name}.csv")
        cli("export", root, "--media", name)
        cli("plot", root, "--metric", "loss", "-o", f"{name}.png")
    assert Path("remote.csv").read_text() == Path("local.csv").read_text()
    assert Path("remote.png").read_bytes() == Path("local.png").read_bytes()
    local, remote = (
        {file.relative_to(name): file.read_bytes() for file in Path(name).rglob("*.png")}
        for name in ("local", "remote")
    )
    assert (remote, len(remote)) == (local, 2)


def test_report(runs, at, cli, monkeypatch):
    from burn_telemetry._report import page

    shown = []

    def document(title, payload, lines):
        drawn = {k: v for k, v in payload.items() if k not in ("stamp", "written", "facts")}
        shown.append([title, list(lines), drawn])
        return ""

    monkeypatch.setattr(page, "document", document)
    for root in (runs, at(runs)):
        cli("report", root, "--metric", "loss", "--goal", "min")
    assert repr(shown[1]).replace(at(runs), str(runs)) == repr(shown[0])


def test_what_restarts_changed(at):
    for name, later in (("resumed", {"ckpt_path": "last.ckpt"}), ("changed", {"lr": 0.9})):
        for step, config in enumerate(({"lr": 0.1}, {"lr": 0.1, **later})):
            with bt.Run(dir=f"runs/{name}", config=config, resume="always") as run:
                run.log({"loss": config["lr"]}, step)
    local, remote = (
        bt.load_sweep(root).summary("loss", goal="min") for root in ("runs", at("runs"))
    )
    assert list(remote.columns) == list(local.columns)
    assert remote["flags"].tolist() == local["flags"].tolist() != ["", ""]
