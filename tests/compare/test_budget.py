"""Rankings at an equal budget, and further metrics at the checkpoint that was chosen."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import burn_telemetry as bt
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.ranking import rank
from burn_telemetry._compare.spelling import parse_amount, parse_duration
from burn_telemetry._journal.scan import FileSource
from tests.cli.conftest import cli  # noqa: F401
from tests.compare.making import NAN, fast_forward, journal_of, make_job, open_job

# ruff: noqa: F811
JOB = ["lr", "batch", "seed"]


@pytest.mark.parametrize("by", ["best", "last"])
@pytest.mark.parametrize(("clock", "limit"), [("step", 15), ("step", 35), ("token", 700)])
def test_scores_at_a_budget_agree_with_pandas_and_scipy(generated, clock, limit, by):
    root, points = generated
    reach = points.reach if clock == "step" else points.batch * (points.reach + 1)
    within = points[(reach >= limit) & (points[clock] <= limit)]
    rows = within.groupby(JOB).loss.idxmin() if by == "best" else within.groupby(JOB).step.idxmax()
    chosen = within.loc[rows].sort_values("loss")

    sweep, options = bt.load_sweep(root), {"at": f"{clock}={limit}", "by": by}
    runs = sweep.summary(["val/loss", "test/acc"], **options).dropna(subset="rank")
    expected = chosen[[*JOB, "loss", "test"]].to_numpy().tolist()
    assert runs[[*JOB, "value", "test/acc"]].to_numpy().tolist() == expected

    groups = sweep.summary(["val/loss", "test/acc"], over="seed", **options)
    assert len(groups) == chosen.groupby(JOB[:2]).ngroups
    assert groups.value.is_monotonic_increasing
    for _, group in groups.iterrows():
        own = chosen[(chosen.lr == group.lr) & (chosen.batch == group.batch)]
        found = (group.value, group.n, group["test/acc"])
        assert found == pytest.approx((own.loss.mean(), len(own), own.test.mean()))
        if len(own) > 1:
            interval = stats.ttest_1samp(own.loss, 0).confidence_interval()
            assert (group.ci_low, group.ci_high) == pytest.approx(interval)


def test_the_common_budget_is_what_all_finished_runs_reached(cli, generated):
    root, points = generated
    finished = points[points.status == "finished"]
    for at, limit in (
        ("common", finished.reach.min()),
        ("Tokens=common", (finished.batch * (finished.reach + 1)).min()),
    ):
        assert cli("compare", root, "--at", at, "--json").json[0]["at"]["limit"] == limit


@pytest.fixture
def live():
    """Four live runs. The worse setting is further on, and has a lower loss by now."""
    with contextlib.ExitStack() as stack:
        runs = []
        for job, (lr, seed) in enumerate([(1, 0), (1, 1), (2, 0), (2, 1)]):
            runs.append(run := stack.enter_context(open_job("s", job, {"lr": lr, "seed": seed})))
            run.define("val/loss", goal="min")
            for step in range(10 + seed if lr == 1 else 100):
                run.log({"val/loss": (lr + seed / 10) / (step + 1)}, step)
        yield runs


def test_a_live_sweep_is_ranked_unasked_and_has_no_winner(cli, live):
    with open_job("s", 4, {"lr": 3, "seed": 0}) as begun:
        begun.log({"train/loss": 1.0})
        first, second, waiting = cli("compare", "s", "--json").json
        out = cli("compare", "s").out
        frame = bt.load_sweep("s").summary()
    assert [(g["name"], g["n"], g["value"]) for g in (first, second)] == [
        ("lr=1", 2, pytest.approx(0.105)),
        ("lr=2", 2, pytest.approx(0.205)),
    ]
    assert (first["provisional"], first["winner"], first["at"]["limit"]) == (True, None, 9)
    assert (waiting["rank"], waiting["cause"]) == (None, "it has got to step 0")
    assert out.startswith(
        "Provisional: ranked by best val/loss up to step 9 (lower is better), mean"
    )
    assert ("Winner" in out, "Leading so far: lr=1\n" in out) == (False, True)
    assert (frame.value.tolist(), frame.attrs["winner"]) == (
        [first["value"], second["value"]],
        None,
    )
    assert [row["rank"] for row in cli("compare", "s", "--each", "--json").json[:4]] == [1, 2, 3, 4]

    for run in live:
        run.close()
    assert "Winner: lr=2,seed=0\n" in cli("compare", "s").out


def test_runs_short_of_the_budget_are_listed_apart(cli, live):
    out = cli("compare", "s", "--at", "step=50").out
    ranked, _, apart = out.partition("Not ranked, as short of step 50")
    assert ("lr=1,seed=1" in ranked, "it has got to step 10" in apart) == (False, True)


def test_what_happens_after_the_budget_only_flags_a_run(cli):
    make_job("s", 0, {"n": 0}, [0.9, 0.3, NAN, NAN])
    make_job("s", 1, {"n": 1}, [0.9, 0.4, 0.0], "killed")
    make_job("s", 2, {"n": 2}, [0.1, NAN, NAN])
    make_job("s", 3, {"n": 3}, [0.1], "pruned")
    rows = cli("compare", "s", "--at", "step=1", "--json").json
    assert [row["value"] for row in rows] == [0.3, 0.4, None, None]
    assert (rows[0]["flags"], rows[0]["winner"]) == (["val/loss diverged at step 2"], "n=0")
    assert "n=0, although it diverged later" in cli("compare", "s", "--at", "step=1").out


def test_an_epoch_counts_once_its_score_is_in(cli):
    with open_job("s", 0, {"n": 0}) as run:
        for epoch in range(2):
            run.log({"train/loss": 1.0})
            run.log({"val/loss": 1.0 - epoch})
            run.end_epoch()
        run.log({"train/loss": 1.0})
        words = ("compare", "s", "--metric", "val/loss", "--json", "--at")
        values = [cli(*words, f"epoch={epoch}").json[0]["value"] for epoch in range(3)]
    assert values == [1.0, 0.0, None]


def test_running_time_leaves_out_the_wait_between_attempts(cli, monkeypatch):
    wait = fast_forward(monkeypatch)
    for steps, end in ((range(3), "preempted"), (range(3, 6), "finished")):
        with open_job("s", 0, {"n": 0}, again=True) as run:
            for step in steps:
                wait(3600)
                run.log({"val/loss": 10.0 - step}, step)
            run.close(end)
        wait(86400)
    hours = bt.load("s/0").series("val/loss").elapsed / 3600
    assert hours == pytest.approx([1, 2, 3, 4, 5, 6], abs=0.05)
    words = ("compare", "s", "--metric", "val/loss", "--json", "--at")
    (row,) = cli(*words, "elapsed=4h30m").json
    assert (row["value"], row["duration"] / 3600) == (7.0, pytest.approx(6, abs=0.05))
    assert cli(*words, "time=7h").json[0]["rank"] is None


def test_a_point_takes_the_counters_of_its_step():
    with bt.Run(dir="r") as run:
        run.log({"val": 1.0}, 0)
        for step in range(1, 9):
            if step == 4:
                run.log({"val": 1.0}, step)  # before the step's count
            if step % 2 == 0:
                run.log({"loss": 1.0}, step, counters={"token": 10 * step})
        run.log({"val": 1.0}, 9)
        run.log({"val": 1.0}, 10, counters={"token": 7})
    with bt.attach("r") as attached:
        attached.log({"test": 1.0}, 6)
    history = bt.load("r")
    assert history.series("val").counters["token"] == pytest.approx([NAN, 40, 80, 7], nan_ok=True)
    test, loss = history.series("test"), history.series("loss")
    assert (test.counters["token"].tolist(), test.elapsed[0]) == ([60], loss.elapsed[2])


@pytest.mark.parametrize(
    ("tests", "shown"),
    [
        ({0: 0.5, 1: 0.7, 2: 0.95}, 0.7),
        ({0: 0.5, 2: 0.95}, None),
        ({2: 0.8}, 0.8),
        ({3: 0.8}, 0.8),
        ({0: 0.1}, None),
    ],
)
def test_a_further_metric_is_that_of_the_chosen_checkpoint(cli, caplog, tests, shown):
    with open_job("s", 0, {"n": 0}) as run:
        run.define("*/acc", goal="max")
        for step, accuracy in enumerate([0.1, 0.9, 0.3]):
            run.log({"val/acc": accuracy}, step)
        for step, accuracy in tests.items():
            run.log({"test/acc": accuracy}, step)
    words = ("compare", "s", "--metric", "val/acc", "--metric", "test/acc", "--json")
    assert cli(*words).json[0]["metrics"]["test/acc"]["value"] == shown
    assert ("test/acc is blank" in caplog.text) == (shown is None)
    assert cli(*words, "--at", "step=1").json[0]["metrics"]["test/acc"]["value"] == tests.get(1)


def test_a_watch_reads_only_what_is_new(live, monkeypatch):
    for step in range(100, 20_000):
        live[2].log({"val/loss": 1.0} | dict.fromkeys("abcdefghijklmnopqrst", 0.5), step)
    finder, sizes, read = Finder("s", follows=True), [], FileSource.read

    def counting(source, offset, size):
        sizes.append(len(data := read(source, offset, size)))
        return data

    monkeypatch.setattr(FileSource, "read", counting)
    rank(finder.read(), at="step=5000", by="last")
    sizes.clear()
    live[2].log({"val/loss": 0.25}, 20_000)
    live[2].log({"val/loss": 0.5}, 20_001)
    assert rank(finder.read(), at="step=20k", by="last").ranked[0].value == 0.25
    assert 0 < sum(sizes) < journal_of("s/2").stat().st_size / 5


@pytest.mark.parametrize(
    ("at", "words"),
    [
        ("100", "write step=1000"),
        ("stp=1", "did you mean 'step'"),
        ("token=1", "the clocks are"),
        ("step=soon", "such as 1000"),
        ("step=-1", "such as 1000"),
        ("elapsed=2 parsecs", "2h"),
    ],
)
def test_a_wrong_budget_names_the_fix(cli, at, words):
    make_job("s", 0, {"n": 0}, [0.5])
    cli("compare", "s", "--at", at).assert_refused(words)


@given(st.integers(0, 10**6), st.integers(0, 59), st.text(max_size=8))
def test_amounts_and_durations_in_any_spelling(count, minutes, text):
    assert parse_amount(f"{count / 1000}k") == parse_amount(f"{count:_}") == count
    spellings = (
        f"{count}h{minutes:02}m",
        f"{count} Hours {minutes} min",
        f"{count}:{minutes:02}:00",
    )
    assert set(map(parse_duration, spellings)) == {3600 * count + 60 * minutes}
    assert all(
        isinstance(parse(text), int | float | None) for parse in (parse_amount, parse_duration)
    )


def test_a_restart_that_trains_again_has_reached_only_its_own_step(cli):
    for steps, loss in ((range(17), 0.1), (range(7), 0.9)):
        with open_job("s", 0, {"lr": 1}, again=True) as run:
            run.define("val/loss", goal="min")
            for step in steps:
                run.log({"val/loss": loss}, step)
            run.close("preempted")
    make_job("s", 1, {"lr": 2}, [0.5] * 20)

    def values(at):
        runs = bt.load_sweep("s").summary(at=at).dropna(subset="rank")
        return dict(zip(runs.lr, runs.value, strict=True))

    assert values("step=14") == {2: 0.5}
    assert values("step=6") == {1: 0.9, 2: 0.5}
    assert "it has got to step 6" in " ".join(cli("compare", "s", "--at", "step=14").out.split())
