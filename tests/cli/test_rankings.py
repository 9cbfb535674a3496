"""Rankings that are true, whatever happened to the runs."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import burn_telemetry as bt
from burn_telemetry._compare import print_leaderboard
from tests.compare.making import NAN, make_job, open_job, plan


def ranks(answer):
    return {row["name"]: row["rank"] for row in answer.json}


def seeds(losses, root="s", **options):
    """`losses` has a list, a seed each, for each learning rate."""
    jobs = [(lr, seed, loss) for lr in losses for seed, loss in enumerate(losses[lr])]
    for job, (lr, seed, loss) in enumerate(jobs):
        curve = loss if isinstance(loss, list) else [loss + 1, loss]
        make_job(root, job, {"lr": lr, "seed": seed}, curve, **options)


def from_commit(monkeypatch, commit):
    state = {"commit": commit * 40, "branch": "main", "dirty": False}
    monkeypatch.setattr("burn_telemetry._process.provenance.git_state", lambda folder: state)


def test_a_diverged_run_is_flagged_with_its_step_and_not_ranked(cli):
    seeds({1: [[3, 1.9, NAN, NAN]], 2: [[5, 4, 3, 2]]})
    winner, diverged = cli("compare", "s", "--json").json
    assert (winner["name"], diverged["rank"]) == ("lr=2,seed=0", None)
    assert diverged["diverged"] == {"name": "val/loss", "step": 2}
    for command in ("compare", "ls"):
        assert "diverged: val/loss is not finite from step 2" in cli(command, "s").out
    assert bt.load_sweep("s").summary()["rank"].isna().tolist() == [False, True]


def test_a_loss_that_diverges_spoils_a_ranking_by_accuracy_but_an_overflow_does_not(cli):
    for job, (loss, accuracy) in enumerate([(NAN, 0.9), (1.0, 0.5)]):
        with open_job("s", job, {"n": job}) as run:
            run.log({"train/loss": 2.0, "accuracy": accuracy, "grad_norm": 1.0})
            run.log({"train/loss": NAN, "accuracy": 0.1, "grad_norm": float("inf")})
            run.log({"train/loss": loss, "accuracy": 0.1, "grad_norm": float("inf")})
    assert ranks(cli("compare", "s", "--metric", "accuracy", "--json")) == {"n=1": 1, "n=0": None}


def test_a_diverged_seed_leaves_its_group_with_a_flag(cli):
    seeds({1: [0.5, [0.1, NAN], 0.7]})
    group = cli("compare", "s", "--over", "seed", "--json").json[0]
    assert (group["n"], group["planned"], group["value"]) == (2, 3, pytest.approx(0.6))
    assert group["flags"] == ["lr=1,seed=1: val/loss diverged at step 1"]
    out = cli("compare", "s", "--over", "seed").out
    assert "2 of 3" in out
    assert "Winner: lr=1, although 1 of its 3 runs diverged\n" in out
    assert "Reproduce with: -m lr=1 seed=0,1,2\n" in out


@pytest.mark.parametrize("flags", [[], ["--at", "step=1"], ["--stat", "median"]])
def test_the_seeds_that_did_not_diverge_cannot_make_their_group_the_winner(cli, flags):
    seeds({1: [0.125, [0.1, NAN]], 2: [0.5, 0.7], 3: [0.25, 0.25, [0.1, NAN]]})
    words = ("compare", "s", "--over", "seed", *flags)
    rows, out = cli(*words, "--json").json, cli(*words).out
    assert [(row["name"], row["n"]) for row in rows[:3]] == [("lr=2", 2), ("lr=3", 2), ("lr=1", 1)]
    assert (rows[0]["winner"], rows[0]["recipe"]) == ("lr=2", "-m lr=2 seed=0,1")
    assert "lr=3 (1 of its 3 runs diverged), lr=1 (1 of its 2 runs diverged)" in out
    assert "The lead" not in out
    bold = [row for row in cli(*words, "--format", "latex").out.splitlines() if "textbf" in row]
    assert [row.split()[0] for row in bold] == ["2"]

    bt.load_sweep("s/1").edit(exclude=True)
    assert cli(*words, "--json").json[0]["winner"] == "lr=1"


@pytest.mark.parametrize(
    ("names", "guess"),
    [
        (["grad_acc_steps", "train/loss"], "train/loss"),
        (["train/critic_loss", "eval/episode_return"], "eval/episode_return"),
    ],
)
def test_a_guess_is_worded_as_one(cli, capsys, names, guess):
    for job in range(2):
        with open_job("s", job, {"n": job}) as run:
            run.log(dict.fromkeys(names, job))
    print_leaderboard("s")
    out = capsys.readouterr().out
    assert "Winner" not in out
    assert f"leads, if {guess} is what matters" in out
    assert bt.load_sweep("s").summary().attrs["winner"] is None
    assert "Winner" in cli("compare", "s", "--metric", guess, "--goal", "max").out


@pytest.mark.parametrize("order", [1, -1])
def test_goals_that_disagree_name_no_winner_until_one_is_chosen(cli, capsys, order):
    for job in range(2):
        with open_job("s", job, {"n": job}) as run:
            for name, goal in [("val/loss", "min"), ("val/acc", "max")][::order]:
                run.define(name, goal=goal)
            run.log({"val/loss": job, "val/acc": job})
    print_leaderboard("s")
    out = capsys.readouterr().out
    assert ("Winner" in out, "A guess: " in out) == (False, True)
    assert "is a guess: several metrics have a goal" in out
    cli("compare", "s").assert_refused("several metrics have a goal")
    sweep = bt.load_sweep("s")
    winners = [sweep.summary(name).attrs["winner"] for name in (None, "val/loss", "val/acc")]
    assert winners == [None, "n=0", "n=1"]


@pytest.mark.parametrize(
    ("other", "goal", "values"),
    [("val/acc", "max", [0, 1]), ("val/acc", "max", [1, 1]), ("train/loss", "min", [0, 1])],
)
def test_a_goal_that_agrees_ties_or_is_less_likely_leaves_the_winner(other, goal, values):
    for job in range(2):
        with open_job("s", job, {"n": job}) as run:
            run.define("val/loss", goal="min")
            run.define(other, goal=goal)
            run.log({other: values[job], "val/loss": -job})
    assert bt.load_sweep("s").summary().attrs["winner"] == "n=1"


@pytest.mark.parametrize(
    ("steps", "title"),
    [
        ([[0, 1], [0, 1]], "test/acc at best"),
        ([[0], [0]], "test/acc at best"),
        ([[1], [1]], "final test/acc"),
        ([[0, 1], [1]], "test/acc at best or final"),
    ],
)
def test_a_further_metric_is_titled_by_where_its_values_are_from(cli, steps, title):
    for job, tested in enumerate(steps):
        with open_job("s", job, {"n": job}) as run:
            for step in range(2):
                run.log({"val/loss": step} | ({"test/acc": 0.5} if step in tested else {}), step)
    words = ("--metric", "val/loss", "--metric", "test/acc", "--format", "markdown")
    assert f"| {title} |" in cli("compare", "s", *words).out


def test_the_objective_and_goals_by_glob_decide(cli):
    for job in range(2):
        metrics = {"*/loss": {"goal": "min"}}
        with open_job("s", job, {"n": job}, objective="f/valid", metrics=metrics) as run:
            run.define("*/valid", goal="max")
            run.log({"val/loss": job, "f/valid": job})
    assert "Winner: n=1" in cli("compare", "s").out
    assert "Winner: n=0" in cli("compare", "s", "--metric", "val/loss").out
    assert bt.load_sweep("s").summary().attrs["winner"] == "n=1"


@pytest.mark.parametrize(
    ("objective", "said"),
    [
        ("speed", "which way"),
        ("val/los", "did you mean 'val/loss'"),
        ("vall/loss", "did you mean 'val/loss'"),
    ],
)
def test_an_objective_that_cannot_be_used_is_not_replaced_by_a_guess(capsys, objective, said):
    make_job("s", 0, {"n": 0}, [0.5], objective=objective)
    print_leaderboard("s")
    out = capsys.readouterr().out
    assert (objective in out, said in out, "Winner" in out) == (True, True, False)


def test_a_repeated_job_counts_once_with_its_latest_run(cli, caplog):
    seeds({1: [0.1, 0.1]}, sweep="first")
    seeds({1: [0.5, 0.7]}, sweep="second")
    group = cli("compare", "s", "--over", "seed", "--json").json[0]
    assert (group["n"], group["planned"], group["value"]) == (2, 2, pytest.approx(0.6))
    assert "a repeated job counts once" in caplog.text
    assert [row["value"] for row in cli("compare", "s", "--json").json] == [0.5, 0.7, None, None]


def test_a_failed_seed_that_is_retried_makes_its_group_whole(cli):
    for seed, end in enumerate(["finished", "failed", "finished"]):
        make_job("s", seed, {"seed": seed}, [0.5], end)
    with bt.Run(dir="s/retry", config={"seed": 1}) as run:
        run.log({"val/loss": 0.8})
    group = cli("compare", "s", "--over", "seed", "--json").json[0]
    assert (group["n"], group["planned"], group["value"]) == (3, 3, pytest.approx(0.6))


def test_runs_without_a_seed_are_no_repeats(cli):
    for loss in (1, 2):
        with bt.Run(dir=f"s/{loss}", config={"seed": None}) as run:
            run.log({"loss": loss})
    assert cli("compare", "s", "--metric", "loss", "--over", "seed", "--json").json[0]["n"] == 2


def test_runs_from_different_commits_are_kept_apart(cli, monkeypatch):
    for seed, commit in enumerate("ab"):
        from_commit(monkeypatch, commit)
        make_job("s", seed, {"seed": seed}, [seed])
    rows = cli("compare", "s", "--over", "seed", "--json").json
    assert [(row["values"], row["n"]) for row in rows] == [({"commit": c * 10}, 1) for c in "ab"]
    assert "different code" in cli("compare", "s", "--over", "seed").out
    assert cli("compare", "s", "--over", "seed,commit", "--json").json[0]["n"] == 2
    assert cli("compare", "s", "--diff").row("commit") == ["commit", "a" * 40, "b" * 40]


@pytest.mark.parametrize("node", ["logger", "telemetry"])
def test_an_apps_own_keys_beside_ours_keep_runs_apart(cli, node):
    for sweep, episodes in (("a", 5), ("b", 50)):
        for seed in range(2):
            config = {"logger": {"mine": {"_target_": "x", "path": sweep}}, "telemetry": {}}
            config[node]["num_test_episodes"] = episodes
            make_job(sweep, seed, {"seed": seed}, [episodes], sweep=sweep, config=config)
    key = f"{node}.num_test_episodes"
    rows = cli("compare", "a", "b", "--over", "seed", "--json").json
    assert [(row["values"], row["n"]) for row in rows] == [({key: 5}, 2), ({key: 50}, 2)]
    assert rows[0]["recipe"] == f"-m seed=0,1 {key}=5"


def test_a_setting_that_changed_within_a_sweep_is_named(cli):
    for seed in range(2):
        make_job("s", seed, {"seed": seed}, [0.5], config={"depth": 4 + seed})
    assert "averaged also differ in depth" in cli("compare", "s", "--over", "seed").out


def test_a_best_from_redone_steps_does_not_count(cli):
    attempts = [({0: 0.9, 2: 0.001, 4: 0.5}, "preempted"), ({1: 0.7, 3: 0.6, 5: 0.5}, "finished")]
    for points, status in attempts:
        run = bt.Run(dir="r", name="r")
        for step, loss in points.items():
            run.log({"loss": loss}, step)
        run.close(status)
    (row,) = cli("compare", "r", "--metric", "loss", "--json").json
    assert (row["value"], row["flags"]) == (0.5, [])


def test_a_run_that_completed_after_a_signal_is_told_how_to_be_ranked(cli):
    from tests.probes import python

    python(
        """
        signal.signal(signal.SIGUSR1, lambda *_: None)
        with bt.Run(dir="r", name="r") as run:
            signal.raise_signal(signal.SIGUSR1)
            run.log({"loss": 0.5})
        """
    )
    out = cli("compare", "r", "--metric", "loss").out
    assert 'run.close("finished")' in out
    assert cli(*out.split("`burn-telemetry ")[1].split("`")[0].split()).code == 0
    (row,) = cli("compare", "r", "--metric", "loss", "--json").json
    assert (row["status"], row["rank"], len(row["flags"])) == ("preempted", 1, 1)


def folds(job, values, losses, last="finished"):
    with open_job("s", job, values) as run:
        for fold, loss in enumerate(losses):
            child = run.child(fold=fold)
            child.define("val/loss", goal="min")
            child.log({"val/loss": loss})
            child.close(last if fold == len(losses) - 1 else "finished")


def test_a_jobs_children_are_taken_together(cli):
    folds(0, {"lr": 0.1}, [0.1, 0.9, 0.9])
    folds(1, {"lr": 0.2}, [0.3, 0.3, 0.3])
    folds(2, {"lr": 0.3}, [0.01, 0.01, 0.01], "failed")
    rows = cli("compare", "s", "--json").json
    assert [(row["rank"], row["values"]) for row in rows if row["rank"]] == [
        (rank, {"lr": lr, "fold": fold}) for rank, lr in ((1, 0.2), (2, 0.1)) for fold in range(3)
    ]
    out = cli("compare", "s").out
    assert "Winner: lr=0.2\nReproduce with: lr=0.2\n" in out
    assert "its job is not whole (lr=0.3,fold=2" in out
    group = cli("compare", "s", "--over", "fold", "--json").json[1]
    assert (group["name"], group["n"], group["value"]) == ("lr=0.1", 3, pytest.approx(1.9 / 3))
    assert cli("compare", "s", "--each", "--json").json[0]["name"] == "lr=0.3,fold=0"


def test_over_seeds_a_job_with_children_is_one_sample(cli):
    folds(0, {"seed": 0}, [0.1, 0.3])
    folds(1, {"seed": 1}, [0.5, 0.7])
    group = cli("compare", "s", "--over", "seed", "--json").json[0]
    assert (group["n"], group["std"]) == (2, pytest.approx(np.std([0.2, 0.6], ddof=1)))


def test_two_folders_with_one_id_are_flagged_and_count_once(cli):
    with open_job("s", 0, {"seed": 0}) as run:
        run.log({"loss": 0.5})
        shutil.copytree("s/0", "s/!backup")
        run.log({"loss": 0.25})
    original, copy = cli("compare", "s", "--metric", "loss", "--json").json
    assert (original["value"], copy["rank"], copy["cause"]) == (0.25, None, "a copy of 0")
    assert [len(row["problems"]) for row in cli("ls", "s", "--json").json] == [1, 1]
    assert "same id" in cli("ls", "s").out


def test_a_run_that_lost_points_is_flagged_in_the_ranking(cli):
    from burn_telemetry._journal.layout import RunFolder
    from burn_telemetry._journal.notes import add_note
    from burn_telemetry._model.records import Problem

    seeds({1: [0.5, 0.6]})
    add_note(RunFolder(Path("s/0")), Problem(0.0, "1977 records were dropped", 1977))
    assert cli("compare", "s", "--json").json[0]["flags"] == ["damaged: 1977 records were dropped"]
    for words in (["compare"], ["compare", "--over", "seed"], ["ls"]):
        assert "1977 records" in cli(*words, "s").out


@pytest.mark.parametrize(
    ("words", "notice"),
    [
        (["empty"], "no runs in empty"),
        (["--goal", "max", "--goal", "min"], "min is used, not max"),
        (["--stat", "iqm"], "--stat has no effect"),
        (["--interval", "1"], "--interval has no effect"),
        (["--each"], "--each has no effect"),
        (["--metric", "speed", "--diff", "0", "1"], "--metric has no effect"),
        (["--over", "model.width", "--json"], "nothing to average over"),
    ],
)
def test_an_argument_that_is_ignored_gets_a_notice(cli, sweep, caplog, words, notice):
    Path("empty").mkdir()
    assert cli("compare", sweep, *words).code == 0
    assert notice in caplog.text


def test_several_metrics_in_one_table(cli, sweep):
    words = ("compare", sweep, "--metric", "val/loss", "--metric", "speed")
    assert "speed at best" in cli(*words).out
    metrics = cli(*words, "--json").json[0]["metrics"]
    assert {name: each["value"] for name, each in metrics.items()} == {
        "val/loss": 0.1,
        "speed": 101,
    }
    assert cli(*words, "--over", "seed", "--json").json[0]["metrics"]["speed"]["ci"] == [102, 102]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ([0.15, 0.5, 0.3], "is within"),
        ([5.0, 5.1, 5.2], "is larger than"),
        ([9.0], "cannot be told from"),
    ],
)
def test_the_lead_is_put_in_words(cli, second, words):
    seeds({1: [0.1, 0.2, 0.4], 2: second})
    assert f"over lr=2 {words} the noise of the seeds" in cli("compare", "s", "--over", "seed").out
    first = cli("compare", "s", "--over", "seed", "--json").json[0]
    assert first["ci"] == pytest.approx(stats.ttest_1samp([0.1, 0.2, 0.4], 0).confidence_interval())
    assert first["lead"]["within_noise"] == (words != "is larger than")


@pytest.mark.parametrize(("stat", "winner"), [("mean", 2), ("median", 1), ("iqm", 1)])
def test_every_form_of_the_table_agrees(cli, stat, winner):
    seeds({1: [0.1, 0.2, 0.3, 9.0], 2: [0.5, 0.6]})
    words = ("compare", "s", "--over", "seed", "--stat", stat, "--by", "last")
    rows = cli(*words, "--json").json
    expected = [[row["values"]["lr"], row["value"], *row["ci"]] for row in rows]
    titles = ["lr", "value", "ci_low", "ci_high"]
    frame = bt.load_sweep("s").summary(over="seed", stat=stat, by="last")
    assert frame[titles].to_numpy().tolist() == expected
    written = csv.DictReader(io.StringIO(cli(*words, "--format", "csv").out))
    assert [[float(row[title]) for title in titles] for row in written] == expected
    assert f"Winner: lr={winner}\n" in cli(*words).out
    assert f"\n| 1 | {winner} | " in cli(*words, "--format", "markdown").out


def test_users_text_stays_text_in_markdown_and_csv(cli):
    make_job("s", 0, {"n": "=a|<b>\x1b"}, [0.5])
    for command in ("ls", "compare"):
        assert "=a\\|&lt;b&gt;\\\\x1b" in cli(command, "s", "--format", "markdown").out
        assert "=a|<b>\\x1b" in cli(command, "s", "--format", "csv").out
    assert "\"'=a" in cli("compare", "s", "--format", "csv").out


def test_a_multirun_ranks_its_own_jobs_only(capsys):
    with bt.Run(dir="s/by-hand") as run:
        run.log({"val/loss": 0.0})
    plan("s", [{"n": 0}])
    for loss in (0.125, 0.5):
        make_job("s", 0, {"n": 0}, [loss], config={"edited": loss})
    print_leaderboard("s")
    out = capsys.readouterr().out
    assert ("1 run: 1 finished" in out, "0.125" in out) == (True, False)
    assert "Not counted: 2 runs" in out
