import shlex
import shutil
import statistics
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.compare.making import NAN, make_job, plan


def ranking(answer):
    return [(row["name"], row["rank"], row["value"]) for row in answer.json]


def test_only_finished_runs_are_ranked_and_the_others_have_a_cause(cli, sweep):
    answer = cli("compare", sweep, "--json")
    assert ranking(answer)[:4] == [
        ("lr=0.1,seed=1", 1, 0.1),
        ("lr=0.01,seed=0", 2, 0.2),
        ("lr=0.01,seed=1", 3, 0.3),
        ("lr=0.1,seed=0", 4, 0.5),
    ]
    rest = answer.json[4:]
    assert [(row["status"], row["rank"], row["value"], row["best"]) for row in rest] == [
        ("failed", None, None, 0.001),
        ("killed", None, None, 0.0001),
        ("preempted", None, None, 0.002),
        ("not_started", None, None, None),
    ]
    assert rest[0]["cause"] == "FloatingPointError: the loss exploded"
    assert all(row["cause"] for row in rest)
    assert rest[3]["values"] == {"lr": 3.0, "seed": 1}


def test_the_table_has_swept_keys_best_last_steps_and_duration(cli, sweep):
    answer = cli("compare", sweep)
    assert " ".join(answer.row("#")) == "# run lr seed best at step last steps duration dir"
    assert answer.row("lr=0.1,seed=1")[:8] == [
        "1",
        "lr=0.1,seed=1",
        "0.1",
        "1",
        "0.1",
        "1",
        "0.4",
        "3",
    ]
    assert answer.out.index("Not ranked") < answer.out.index("the loss exploded")
    assert "Reproduce with: lr=0.1 seed=1\n" in answer.out
    assert "and 2 more" in cli("compare", sweep, "--top", 2).out


@pytest.mark.parametrize(
    ("flags", "winner"),
    [
        (["--goal", "max"], ("lr=0.1,seed=0", 1, 0.9)),
        (["--by", "last"], ("lr=0.01,seed=0", 1, 0.2)),
    ],
)
def test_goal_and_by_change_what_counts(cli, sweep, flags, winner):
    assert ranking(cli("compare", sweep, "--json", *flags))[0] == winner


@pytest.mark.parametrize("goal", ["min", "max"])
def test_values_that_are_not_finite_never_win(cli, goal):
    for job, losses in enumerate([[NAN], [float("inf"), float("-inf")], [0.5, NAN], [NAN, 0.5]]):
        make_job("s", job, {"n": job}, losses, goal=goal)
    best = cli("compare", "s", "--json")
    assert ranking(best) == [("n=3", 1, 0.5), *((f"n={n}", None, None) for n in range(3))]
    assert "finite" in best.json[2]["cause"]
    assert [row["rank"] for row in cli("compare", "s", "--json", "--by", "last").json] == [
        1,
        *[None] * 3,
    ]
    assert "1 of 4" in cli("compare", "s", "--over", "n").out


def test_over_gives_mean_sample_deviation_and_n(cli, sweep):
    rows = cli("compare", sweep, "--over", "seed", "--json").json
    assert [(row["name"], row["rank"], row["n"]) for row in rows[:2]] == [
        ("lr=0.01", 1, 2),
        ("lr=0.1", 2, 2),
    ]
    assert rows[1]["value"] == pytest.approx(0.3)
    assert rows[1]["std"] == pytest.approx(statistics.stdev([0.5, 0.1]))
    assert [row["rank"] for row in rows[2:]] == [None] * 4
    text = cli("compare", sweep, "--over", "seed").out
    assert "0.25 ± 0.0707" in text
    assert "Reproduce with: -m lr=0.01 seed=0,1\n" in text
    cli("compare", sweep, "--over", "sede").assert_refused("sede", "lr, seed")


def test_a_group_says_how_many_of_its_runs_count(cli):
    make_job("s", 0, {"lr": 1, "train.seed": 0}, [0.5])
    make_job("s", 1, {"lr": 1, "train.seed": 1}, [0.0], "killed")
    (group, _) = cli("compare", "s", "--over", "seed", "--json").json
    assert (group["value"], group["std"], group["n"], group["planned"]) == (0.5, None, 1, 2)
    assert "1 of 2" in cli("compare", "s", "--over", "seed").out


def test_without_one_goal_it_lists_the_choices(cli):
    make_job("none", 0, {"n": 0}, [0.5], goal=None)
    cli("compare", "none").assert_refused("--metric", "val/loss", "speed")
    assert "going by its name" in cli("compare", "none", "--metric", "val/loss").out
    cli("compare", "none", "--metric", "speed").assert_refused("--goal")
    with bt.Run(dir="two") as run:
        run.define("a", goal="min")
        run.define("b", goal="max")
        run.log({"a": 1, "b": 2, "other": 3})
    cli("compare", "two").assert_refused("--metric: a, b\n")


def test_runs_that_disagree_on_the_goal_need_one(cli):
    make_job("s", 0, {"n": 0}, [0.5], goal="min")
    make_job("s", 1, {"n": 1}, [0.6], goal="max")
    cli("compare", "s").assert_refused("disagree", "--goal")


def test_a_sweep_that_logged_nothing_still_shows_why(cli):
    make_job("s", 0, {"n": 0}, [], "failed")
    answer = cli("compare", "s")
    assert answer.code == 0
    assert "the loss exploded" in answer.out


def test_the_winners_overrides_survive_a_shell(cli):
    extra = ["+note='a b; $(touch x)'", "layers=[1,2]", "~dropout"]
    make_job("s", 0, {"n": 0}, [0.5], extra=extra)
    words = cli("compare", "s").out.partition("Reproduce with: ")[2]
    assert shlex.split(words) == ["n=0", *extra]


def test_diff_shows_only_what_differs(cli, sweep):
    assert cli("compare", sweep, "--diff").out.split() == [
        *("key", "lr=0.1,seed=1", "lr=0.01,seed=0"),
        *("lr", "0.1", "0.01"),
        *("seed", "1", "0"),
    ]
    for words in (["0", "lr=0.1,seed=1"], [sweep / "0", "1/"]):
        rows = cli("compare", sweep, "--json", "--diff", *words).json
        assert [row["values"] for row in rows] == [{"seed": 0}, {"seed": 1}]
    against_winner = cli("compare", sweep, "--json", "--diff", "4").json
    assert [row["name"] for row in against_winner] == ["lr=0.1,seed=1", "lr=1.0,seed=0"]
    cli("compare", sweep, "--diff", "nobody").assert_refused("nobody")


def test_diff_of_two_folders_needs_no_metric(cli):
    bt.Run(dir="a", config={"only": {"here": 1}, "same": NAN}).close()
    bt.Run(dir="b", config={"same": NAN}).close()
    answer = cli("compare", "a", "b", "--diff")
    assert len(answer.out.splitlines()) == 2
    assert answer.row("only.here") == ["only.here", "1", "(not", "set)"]


def test_a_copied_and_moved_sweep_reads_the_same_and_is_left_untouched(cli, sweep):
    shutil.copytree(sweep, "copy", copy_function=shutil.copyfile)
    moved = Path("copy").rename("moved")
    before = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    answer = cli("compare", moved, "--json")
    assert ranking(answer) == ranking(cli("compare", sweep, "--json"))
    assert answer.json[0]["dir"] == str(moved.resolve() / "1")
    assert before == {path: path.stat().st_mtime_ns for path in moved.rglob("*")}


def test_sweeps_that_differ_in_a_fixed_value_are_not_averaged_together(cli):
    for sweep, decay in (("a", 0), ("b", 0.5)):
        plan(f"all/{sweep}", [{"seed": seed} for seed in range(3)], sweep)
        for seed in range(2):
            config = {"decay": decay, "follows": seed * 2, "logger": {"jsonl": {"path": sweep}}}
            make_job(f"all/{sweep}", seed, {"seed": seed}, [1 - decay], sweep=sweep, config=config)
    rows = cli("compare", "all", "--over", "seed", "--json").json
    assert [(row["name"], row.get("n")) for row in rows[:2]] == [("decay=0.5", 2), ("decay=0", 2)]
    assert [(row["sweep"], row["status"]) for row in rows[2:]] == [
        ("a", "not_started"),
        ("b", "not_started"),
    ]


@pytest.mark.parametrize("as_params", [False, True])
def test_lone_runs_get_the_keys_in_which_they_differ(cli, as_params):
    for lr in (1, 2):
        config = {"lr": lr, "same": 0, "out": f"/scratch/run{lr}"}
        with bt.Run(dir=f"runs/run{lr}", config=None if as_params else config) as run:
            run.log_params(config if as_params else {"size": lr})
            run.log({"loss": 1 / lr})
    rows = cli("compare", "runs", "--metric", "loss", "--json").json
    assert [row["values"] for row in rows] == [{"lr": 2}, {"lr": 1}]


def test_sweeps_that_disagree_on_a_part_of_a_swept_group_are_not_averaged(cli):
    for sweep, seeds, width in (("a", (0, 1), 8), ("b", (2, 3), 8), ("c", (4, 5), 99)):
        for job, (model, seed) in enumerate((m, s) for m in ("small", "big") for s in seeds):
            net = {"width": width if model == "small" else 64, "depth": len(model)}
            config = {"net": net, "data_seed": seed}
            make_job(sweep, job, {"model": model, "seed": seed}, [1.0], sweep=sweep, config=config)

    def groups(*sweeps):
        rows = cli("compare", *sweeps, "--over", "seed", "--json").json
        return {tuple(row["values"].values()): row["n"] for row in rows}

    assert groups("a", "b") == {("small",): 4, ("big",): 4}
    assert groups("a", "b", "c") == {("small", 8): 4, ("small", 99): 2, ("big", 64): 6}


def test_a_copy_of_the_run_name_does_not_keep_lone_runs_apart(cli):
    for seed, name in enumerate(("1700000000-calm-yak", "1700000009-bold-kiwi")):
        with bt.Run(dir=f"runs/{seed}", name=name, config={"seed": seed, "tag": name}) as run:
            run.log({"loss": seed})
    rows = cli("compare", "runs", "--metric", "loss", "--over", "seed", "--json").json
    assert [(row["n"], row["value"]) for row in rows] == [(2, 0.5)]


def test_a_resumed_run_is_ranked_without_the_steps_it_redid(cli):
    for points, status in (
        ([(0, 0.9), (1, 0.001)], "preempted"),
        ([(1, 0.7), (2, 0.6)], "finished"),
    ):
        run = bt.Run(dir="r", name="r")
        for step, loss in points:
            run.log({"loss": loss}, step)
        run.close(status)
    assert ranking(cli("compare", "r", "--metric", "loss", "--json")) == [("r", 1, 0.6)]
