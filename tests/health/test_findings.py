"""The first cause, where the ranks' endings point in several directions."""

import math

import pytest

import burn_telemetry as bt
from tests.health.jobs import why

PEER = RuntimeError("[gloo] Connection closed by peer [127.0.0.1]:1234")


@pytest.fixture
def ranks(monkeypatch):
    """Two ranks in this process, which have logged step 0."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    runs = []
    for rank in (1, 0):
        monkeypatch.setenv("RANK", str(rank))
        runs.insert(0, bt.Run(dir="run"))
        runs[0].log({"loss": 1.0}, step=0)
    yield runs
    for run in runs:
        run.close()


def fail(run, error):
    with pytest.raises(type(error)), run:
        raise error


def cause():
    found = why()
    return found["kind"], found["rank"]


def test_a_rank_that_lost_its_peer_is_not_blamed_even_if_it_ends_first(ranks):
    fail(ranks[0], PEER)
    fail(ranks[1], MemoryError("out of memory"))
    assert cause() == ("failed", 1)
    assert "Connection closed" in why()["evidence"][0]


def test_a_timeout_points_to_the_rank_that_did_not_answer(ranks):
    fail(ranks[0], TimeoutError("Timed out waiting 1800000ms for recv operation"))
    ranks[1].close("preempted")
    assert cause() == ("stall", 1)


def test_a_nan_comes_before_the_crash_that_it_leads_to(ranks):
    ranks[1].log({"loss": math.nan}, step=1)
    fail(ranks[0], ValueError("probabilities hold nan"))
    assert cause() == ("non_finite", 1)


def test_a_nan_on_all_ranks_at_once_blames_none(ranks):
    for run in ranks:
        run.log({"loss": math.nan}, step=1)
    assert cause() == ("non_finite", None)


def test_a_preemption_blames_no_rank(ranks):
    for run in ranks:
        run.close("preempted")
    assert cause() == ("preempted", None)


def test_what_a_rewind_took_back_is_not_blamed():
    with pytest.raises(OSError, match="disk"), bt.Run(dir="run", detectors=[]) as run:  # noqa: PT012
        for step in range(10):
            run.log({"loss": 1.0, "val/loss": 1.0 if step < 8 else math.nan}, step)
        run.rewind(5)
        run.log({"loss": 1.0})
        raise OSError("disk")
    found = why()
    assert (found["kind"], found["evidence"], found["ranks"][0]["last_step"]) == ("failed", [], 5)


def test_a_run_that_only_rank_zero_opens_has_no_trouble(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    bt.Run(dir="run").close()
    assert cause() == (None, None)
