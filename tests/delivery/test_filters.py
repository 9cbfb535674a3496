from dataclasses import dataclass

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry.records import Media, Scalars
from tests.probes import Probe, notices

EVERYTHING = {"size", "val/loss", "val/note", "train/loss", "train/lr"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, EVERYTHING),
        ({"level": "EPOCH"}, {"size", "val/loss", "val/note"}),
        ({"level": 1}, {"size"}),
        ({"include": "*/loss"}, {"val/loss", "train/loss"}),
        ({"exclude": ["val/*", "size"]}, {"train/loss", "train/lr"}),
        ({"include": ["train/*"], "exclude": ["*/lr"]}, {"train/loss"}),
    ],
)
def test_filters_spare_the_journal(options, expected):
    memory = bt.Memory(**options)
    with bt.Run([memory], dir="run") as run:
        run.log({"size": 10}, level="fit")
        run.log({"train/lr": 0.1, "train/loss": 2.0})
        run.log({"val/loss": 3.0, "val/note": "fine"}, level=bt.Level.EPOCH)
    stored = bt.load("run").last
    assert set(stored) == EVERYTHING
    assert memory.history.last == {name: stored[name] for name in expected}


def test_a_kind_that_cannot_be_shown_is_noted_once(caplog):
    @dataclass(kw_only=True)
    class OnlyText(Probe):
        kinds = (bt.Text,)

    probe = OnlyText()
    with bt.Run([probe], dir="run") as run:
        run.log({"a": np.ones(3), "b": np.ones(3), "note": "hi", "loss": 1.0})
    assert [type(record) for record in probe.records] == [Scalars, Media]
    (notice,) = notices(caplog)
    assert "onlytext cannot show tensor values" in notice


def test_an_include_that_matches_nothing_is_named(caplog):
    probe = Probe(include=["train/los", "val/*", "lr"], level="epoch")
    with bt.Run({"mine": probe}, "run", close_timeout=120) as run:
        run.log({"train/loss": 1.0, "lr": 0.1})
        run.log({"val/loss": 1.0}, level="epoch")
    assert notices(caplog) == [
        "burn-telemetry: logger.mine.include: 'train/los' matched nothing that was logged. "
        "Did you mean 'train/loss'?"
    ]


def test_a_restart_says_nothing_of_an_include_that_an_earlier_attempt_matched(caplog):
    for name, status in [("early", "preempted"), ("late", "finished")]:
        run = bt.Run([Probe(include=["early"])], "run", close_timeout=120)
        run.log({name: 1.0})
        run.close(status)
    assert not any("matched nothing" in notice for notice in notices(caplog))
