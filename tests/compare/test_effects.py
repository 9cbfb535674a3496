"""Which keys mattered."""

import numpy as np
import pytest
from scipy import stats

import burn_telemetry as bt
from tests.cli.conftest import cli  # noqa: F401
from tests.compare.making import make_job

# ruff: noqa: F811


def eta_squared(groups):
    samples = [group.to_numpy() for _, group in groups]
    between, within = len(samples) - 1, sum(map(len, samples)) - len(samples)
    ratio = stats.f_oneway(*samples).statistic * between
    return ratio / (ratio + within)


def test_shares_and_means_agree_with_scipy_and_pandas(cli, generated):
    root, points = generated
    finished = points[points.status == "finished"]
    best = finished.groupby(["lr", "batch", "seed"], as_index=False).loss.min()
    rows = cli("compare", root, "--effects", "--json").json
    shares = {key: eta_squared(best.groupby(key).loss) for key in ("lr", "batch")}
    shares["seed"] = 1 - eta_squared(best.groupby(["lr", "batch"]).loss)
    assert {row["key"]: row["share"] for row in rows} == pytest.approx(shares)
    assert [row["key"] for row in rows] == sorted(shares, key=shares.get, reverse=True)
    for row in rows:
        means = {level["value"]: level["mean"] for level in row["values"]}
        assert means == pytest.approx(best.groupby(row["key"]).loss.mean().to_dict())
    frame = bt.load_sweep(root).effects()
    assert frame.groupby("key").share.first().to_dict() == pytest.approx(shares)
    assert cli("compare", root, "--effects").row("lr")[1] == f"{shares['lr']:.0%}"


def test_keys_that_moved_together_cannot_be_told_apart(cli):
    for job in range(8):
        values = {"lr": job // 4, "batch": 8 << (job // 4), "decay": job % 2, "seed": job // 2 % 2}
        make_job("s", job, values, [job // 4 + job / 100])
    rows = {row["key"]: row for row in cli("compare", "s", "--effects", "--json").json}
    ties = [rows[key]["confounded_with"] for key in ("lr", "batch", "decay")]
    assert ties == [["batch"], ["lr"], []]
    assert "cannot tell lr from batch" in cli("compare", "s", "--effects").out


def test_a_random_search_is_cut_into_ranges(cli):
    for job, (lr, idle) in enumerate(np.random.default_rng(0).random((16, 2)).tolist()):
        make_job("s", job, {"idle": idle, "lr": lr}, [lr])
    lr, idle = cli("compare", "s", "--effects", "--json").json
    assert (lr["key"], lr["share"] > 0.8, idle["share"] < 0.5) == ("lr", True, True)
    assert [level["n"] for level in lr["values"]] == [4] * 4
    assert "No setting was run twice" in cli("compare", "s", "--effects").out


def test_runs_short_of_the_budget_and_the_keys_lost_with_them_are_named(cli):
    for job in range(4):
        make_job("s", job, {"model": job // 2, "lr": job % 2}, [job] * (1 + job // 2))
    out = cli("compare", "s", "--effects", "--at", "step=1").out
    assert ("short of step 1 or not ranked: 2 runs" in out, "the same model" in out) == (True, True)


def test_too_little_to_go_on(cli):
    make_job("s", 0, {"n": 0}, [0.5])
    cli("compare", "s", "--effects").assert_refused("two ranked runs")
    make_job("s", 1, {"n": 1}, [0.5])
    assert [row["share"] for row in cli("compare", "s", "--effects", "--json").json] == [0]
