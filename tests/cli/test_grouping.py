"""Rankings group by what was chosen, and a guess or a stray value decides nothing."""

import math
import time

import pytest

import burn_telemetry as bt
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.ranking import rank
from burn_telemetry._compare.verdict import verdict_of
from burn_telemetry._process.endings import Ending
from burn_telemetry._run import registry
from tests.compare.making import NAN, make_job, open_job

LOSSES = {(0.1, 0): 0.1, (0.1, 1): 0.9, (0.2, 0): 0.3, (0.2, 1): 0.3}


def groups(over="seed"):
    table = bt.load_sweep("s").summary("val/loss", goal="min", over=over)
    return list(zip(table.name, table.n, strict=True))


def lone_runs(extra):
    for number, ((lr, seed), loss) in enumerate(LOSSES.items()):
        config = {"lr": lr, "seed": seed, **extra(lr, seed)}
        with bt.Run(dir=f"s/job{number}", config=config) as run:
            run.log({"val/loss": loss})


@pytest.mark.parametrize(
    "extra",
    [
        lambda lr, seed: {"experiment": f"trial-{seed}"},
        lambda lr, seed: {"experiment": f"v0_lr{lr:.0e}_s{seed:03}"},
        lambda lr, seed: {"data": {"seed": 1000 + seed}},
        lambda lr, seed: {"device": ["cuda", "cuda:3"][seed]},
        lambda lr, seed: {"trainer": {"devices": [[0, 1], [4, 5]][seed]}, "gpu_id": 2 * seed},
        lambda lr, seed: {"gpus": ["0,1", "2,3"][seed], "master_port": 29500 + seed},
        lambda lr, seed: {"job_id": 8100 + seed, "wandb": {"id": ["k3x", "9qa"][seed]}},
        lambda lr, seed: {"collate": f"<function pad at {hex(4096 + seed)}>"},
        lambda lr, seed: {"added_later": None} if seed else {},
        lambda lr, seed: {"output_dir": f"/ck/try{7 + 3 * seed + 50 * lr:.0f}"},
        lambda lr, seed: {"stamp": time.time()},
        lambda lr, seed: {"out": f"runs/{time.strftime('%Y-%m-%d/%H-%M-%S')}.{seed}0{lr * 10:.0f}"},
        lambda lr, seed: {"db_password": ["hunter2-hunter2", None][seed]},
        lambda lr, seed: {"db_password": f"rotated-{seed}-Xk29dLq7"},
    ],
)
def test_what_nobody_chose_splits_no_group(extra):
    lone_runs(extra)
    assert groups() == [("lr=0.2", 2), ("lr=0.1", 2)]


@pytest.mark.parametrize(
    "extra",
    [
        lambda lr, seed: {"depth": seed},
        lambda lr, seed: {"loss": f"<function {['l1', 'l2'][seed]} at {hex(4096 + seed)}>"},
        lambda lr, seed: {"run_name": ["baseline", "fixed"][seed]},
        lambda lr, seed: {"trainer": {"devices": [2, 8][seed]}},
        lambda lr, seed: {"gpus": ["0", "0,1"][seed]},
        lambda lr, seed: {"resources": {"gpu": 1 + seed}},
        lambda lr, seed: {"resume": ["a.pt", "b.pt"][seed]},
        lambda lr, seed: {"model": f"gpt{seed}"},
        lambda lr, seed: {"model": ["vit", "resnet"][seed]},
        lambda lr, seed: {"data": f"dump-2021-03-0{seed + 1}_10-00"},
        lambda lr, seed: {"init": f"{int(time.time()) - 30 * seed}/best.pt"},
    ],
)
def test_a_setting_that_happens_to_go_with_the_seed_keeps_runs_apart(extra):
    lone_runs(extra)
    assert [n for _, n in groups()] == [1] * 4


@pytest.mark.parametrize(("other", "sizes"), [("${f:${seed}}", [2, 2]), ("${g:${seed}}", [1] * 4)])
def test_a_key_is_derived_if_all_runs_interpolated_it_alike(other, sizes):
    lone_runs(lambda lr, seed: {"aug": {"offset": 7 * seed}})
    entries = Finder("s").read()
    for entry in entries:
        entry.derived = {"aug": other if entry.config["seed"] else "${f:${seed}}"}
    assert [group.n for group in rank(entries, ["val/loss"], over=["seed"]).groups] == sizes


@pytest.mark.parametrize("at_first", [{}, {"ckpt_path": None}, {"ckpt_path": "base.ckpt"}])
def test_a_seed_that_was_restarted_from_a_checkpoint_stays_in_its_group(at_first):
    for number, ((lr, seed), loss) in enumerate(LOSSES.items()):
        config, folder = {"lr": lr, "seed": seed, **at_first}, f"s/job{number}"
        for restart in range(2 * seed):
            bt.Run(dir=folder, config=config).close("preempted")
            config["ckpt_path"] = f"{folder}/{restart}.ckpt"
        with bt.Run(dir=folder, config=config) as run:
            run.log({"val/loss": loss})
    assert groups() == [("lr=0.2", 2), ("lr=0.1", 2)]
    assert bt.load("s/job1").config["ckpt_path"] == "s/job1/1.ckpt"


def test_an_output_folder_stays_a_column_if_nothing_else_tells_runs_apart():
    for name, loss in (("baseline", 0.1), ("fixed", 0.2)):
        with bt.Run(dir=f"s/{loss}", config={"seed": 0, "output_dir": name}) as run:
            run.log({"val/loss": loss})
    assert groups() == [("output_dir=baseline", 1), ("output_dir=fixed", 1)]


def test_a_seed_from_the_clock_can_be_averaged_over():
    for number in range(3):
        with bt.Run(dir=f"s/job{number}", config={"seed": time.time_ns()}) as run:
            run.log({"val/loss": number})
    assert groups() == [("all", 3)]


def test_jobs_swept_over_a_hidden_value_are_no_repeats(cli):
    for sweep in ("first", "second"):
        for job, (seed, loss) in enumerate([(0, 0.1), (0, 0.9), (1, 0.1), (1, 0.9)]):
            values = {"seed": seed, "db_password": f"{sweep}-Xk29dLq7-{loss}"}
            make_job(f"s/{sweep}", job, values, [loss], sweep=sweep, name=f"job{job}")
    rows = cli("compare", "s", "--over", "seed", "--json").json
    assert [(row["values"]["db_password"], row["value"], row["n"]) for row in rows] == [
        ("*** #1", 0.1, 2),
        ("*** #3", 0.1, 2),
        ("*** #2", 0.9, 2),
        ("*** #4", 0.9, 2),
    ]


@pytest.mark.parametrize(
    ("curves", "ranked"),
    [
        ({"train/loss": [1, 1, 1], "train/loss_rare": [1, 1, NAN]}, True),
        ({"train/loss": [1, 1, 1], "train/loss_rare": [NAN, NAN, NAN]}, True),
        ({"aux_loss": [1, 1, math.inf]}, True),
        ({"train/loss": [1, NAN, 1]}, True),
        ({"train/loss": [1, 1, NAN]}, True),
        ({"train/loss": [1, NAN, NAN], "reg_loss": [0, 0, 0]}, False),
        ({"d_loss": [1, 1, NAN], "g_loss": [1, 1, NAN]}, False),
    ],
)
def test_a_stray_nan_flags_a_run_and_a_breakdown_unranks_it(cli, curves, ranked):
    with open_job("s", 0, {"n": 0}, objective="val/acc") as run:
        run.define("val/acc", goal="max")
        for step in range(3):
            run.log({"val/acc": 0.9} | {name: curve[step] for name, curve in curves.items()})
    (row,) = cli("compare", "s", "--json").json
    assert (row["rank"] == 1, row["diverged"] is None, len(row["flags"])) == (ranked, ranked, 1)


@pytest.mark.parametrize(
    ("metric", "good", "bad"),
    [("neg_mean_squared_error", -0.1, -9), ("accuracy_drop", 0.01, 0.5), ("val/loss", 1, 2)],
)
def test_a_direction_from_a_name_names_no_winner(cli, metric, good, bad):
    for name, score in {"bad": bad, "good": good}.items():
        with bt.Run(dir=f"s/{name}", name=name) as run:
            run.log({metric: score})
    out = cli("compare", "s", "--metric", metric).out
    assert ("Winner" in out, "A guess: good leads" in out, "--goal" in out) == (False, True, True)
    assert bt.load_sweep("s").summary(metric).attrs["winner"] is None


def test_runs_of_unknown_status_are_ranked_with_one_note():
    lone_runs(lambda lr, seed: {})
    entries = Finder("s").read()
    for entry in entries[:2]:
        entry.status = "unknown"
    ranking = rank(entries, ["val/loss"], goal="min")
    assert len(ranking.ranked) == 4
    assert ["unknown: 2 runs" in note for note in verdict_of(ranking).notes] == [True]


@pytest.mark.parametrize("in_config", [{}, {"lr": 1.0}])
def test_early_parameters_tell_apart_runs_of_one_config(in_config):
    for number, ((lr, seed), loss) in enumerate(LOSSES.items()):
        with bt.Run(dir=f"s/job{number}", config={"seed": seed, **in_config}) as run:
            run.log_params({"lr": lr, "data_hash": 7 * seed, "log_dir": f"logs/{number}"})
            run.log({"val/loss": loss})
            run.log_params({"best_epoch": number})
    assert groups() == [("lr=0.2", 2), ("lr=0.1", 2)]


def test_a_repeat_with_an_unknown_ending_displaces_none_that_finished():
    for folder, loss in (("first", 0.1), ("again", 0.9)):
        with bt.Run(dir=f"s/{folder}", config={"seed": 0}) as run:
            run.log({"val/loss": loss})
            if folder == "again":
                registry.close(run, Ending("unknown"))
    assert bt.load_sweep("s").summary("val/loss", goal="min", over="seed").value.tolist() == [0.1]
