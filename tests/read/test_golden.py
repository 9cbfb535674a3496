"""Runs as earlier releases stored them. The folders in `golden/` never change."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.read.making import curve
from tests.readers import jsonl, tensorboard

GOLDEN = Path(__file__).with_name("golden")
CURVE = [(0, 4.0), (1, 3.0), (2, 0.5), (3, 0.25)]
IDS = {1: "21e985ef0a4e0de2", 2: "10cf2424ec5aef17"}
FIRST_TIMES = {1: 1798191323.027431, 2: 1798579819.309948}


@pytest.fixture(params=IDS)
def version(request):
    return request.param


@pytest.fixture
def folder(version):
    """Killed at step 3, resumed from step 2 and finished, with the last point undelivered."""
    return Path(shutil.copytree(GOLDEN / f"v{version}", "run", symlinks=True))


def test_what_it_says_about_itself(folder, version):
    run = bt.load(folder)
    assert (run.name, run.id, run.status) == ("golden", IDS[version], "finished")
    assert run.problems == []
    assert run.config == {"lr": 0.1, "model": {"layers": [64, 10]}}
    assert (run.params, run.tags) == ({"optimizer/name": "sgd"}, ("a",))
    assert run.environment["host"] == "node-1"
    assert run.definitions["train/loss"][2:5] == ("nats", ".3f", "min")
    assert run.artifacts["best"].read_text() == "weights"


def test_its_numbers(folder, version):
    run = bt.load(folder)
    loss = run.series("train/loss")
    assert list(zip(loss.step, loss.value, strict=True)) == CURVE
    assert loss.epoch.tolist() == [0, 0, 1, 1]
    assert loss.counters["token"].tolist() == [0, 10, 20, 30]
    assert loss.time[0] == FIRST_TIMES[version]
    assert math.isnan(run.last["odd/nan"])
    odd = [run.last[f"odd/{name}"] for name in ("inf", "signed", "unsigned")]
    assert odd == [-math.inf, -(2**63), 2**64 - 1]


def test_its_media(folder):
    last = bt.load(folder).last
    assert last["text"] == "héllo"
    assert np.array_equal(last["image"].data, np.arange(12).reshape(2, 2, 3))
    assert last["image"].caption == "four"
    assert np.array_equal(last["tensor"].data, np.arange(600).reshape(20, 30))
    assert (last["table"].columns, last["table"].rows) == (("x", "y"), ((1, "a"), (None, 0.5)))
    assert (last["histogram"].counts, last["histogram"].edges) == ((1, 3), (0, 1, 2))
    assert last["wide"].counts == (250,) * 4
    assert np.array_equal(last["video"].data, np.full((2, 2, 2, 3), 7))
    assert last["video"].fps == 2
    assert (last["audio"].data.tolist(), last["audio"].sample_rate) == ([[0], [0.5], [-0.5]], 8000)


@pytest.mark.parametrize("version", [2])
def test_what_format_2_added(folder):
    run = bt.load(folder)
    assert [attempt.status for attempt in run.attempts] == ["killed", "finished"]
    assert run.series("train/loss", all=True).value.tolist() == [4, 3, 2, 1, 0.5, 0.25]
    for bit in range(7):
        assert run.series(f"loose/{bit}").value.tolist() == [
            n for n in range(5, 128, 5) if n >> bit & 1
        ]
    assert run.last["test/accuracy"] == 0.75
    assert run.last["boxed"].boxes == [{"xyxy": [0, 0, 1, 2], "label": "cat", "score": 0.5}]
    assert run.last["boxed"].masks["truth"].tolist() == [[0, 1], [1, 0]]
    assert run.last["scene"].kind == "Points3D"
    assert [(alert.kind, alert.text) for alert in run.alerts] == [("user", "look")]
    assert run.spans()["forward"].count == 1
    assert main(["verify", str(folder)]) == 0


def test_sync_goes_on_from_its_cursor_and_serves_a_new_destination(folder):
    before = jsonl.read(folder).points["train/loss"]
    assert main(["sync", str(folder)]) == 0
    held = jsonl.read(folder)
    assert (held.points["train/loss"], held.status) == ([*before, CURVE[-1]], "finished")
    assert main(["sync", str(folder), "logger=tensorboard"]) == 0
    assert tensorboard.read(folder).points["train/loss"] == CURVE


@pytest.mark.parametrize("version", [3])
def test_what_format_3_added(folder):
    """Started over with fixed code, resumed from step 5 without a rewind, and scored again."""
    run = bt.load(folder)
    assert (run.id, run.problems) == ("78bd95fe16fbb72a", [])
    assert [attempt.status for attempt in run.attempts] == ["interrupted", "preempted", "finished"]
    assert run.names == ["file", "table", "train/loss", "val/acc"]
    curves = {"train/loss": [*enumerate([2.0] * 5 + [1.0] * 5)], "val/acc": [(2, 0.25), (9, 0.625)]}
    assert {name: curve(run, name) for name in curves} == curves
    assert curve(run, "val/acc", all=True) == [(2, 0.25), (7, 0.875), (9, 0.5), (9, 0.625)]
    assert curve(run, "bug", all=True) == [(0, 1.0), (1, 1.0), (2, 1.0)]
    assert np.array_equal(run.last["file"].data, np.arange(12).reshape(2, 2, 3))
    picture, guess = run.last["table"].rows[0]
    assert (picture.data.tolist(), guess) == ([[[7] * 3] * 2] * 2, "cat")
    assert run.artifacts["model.txt"].read_text() == "weights"
    assert main(["verify", str(folder)]) == main(["sync", str(folder)]) == 0
    assert {name: jsonl.read(folder).points[name] for name in curves} == curves


@pytest.mark.parametrize(("stored_as", "scores"), [(2, [(3, 0.9), (4, 0.1)]), (3, [(4, 0.2)])])
def test_a_run_keeps_the_rule_of_its_format(stored_as, scores, monkeypatch):
    monkeypatch.setattr("burn_telemetry._journal.events.FORMAT_VERSION", stored_as)
    for status, scored in (("preempted", {3: 0.9}), ("finished", {4: 0.1})):
        run = bt.Run(dir="run")
        for step in range(8):
            run.log({"loss": 1.0} | ({"acc": scored[step]} if step in scored else {}), step)
        run.close(status)
    with bt.attach("run") as run:
        run.log({"acc": 0.2}, 4)
    assert curve(bt.load("run"), "acc") == scores
