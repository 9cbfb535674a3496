"""A name that rank 0 never logs reaches its destinations, and one that all log arrives once."""

import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

import burn_telemetry as bt
from burn_telemetry._delivery import lenders
from burn_telemetry._delivery.backlog import deliveries
from burn_telemetry._read.state import read_state
from tests.delivery.ranks import as_rank
from tests.destinations.files import curve, log_steps, sync
from tests.probes import Probe, wait_for
from tests.readers import jsonl, tensorboard


@dataclass(kw_only=True)
class Ledger(Probe):
    """Cannot take points back, like MLflow."""

    follows_rewinds = False


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(lenders, "_WAIT", 0.0)
    monkeypatch.setattr(lenders, "_WAIT_FOR_THE_SILENT", 0.0)


def stages(destinations, size=3):
    return [as_rank(rank, size, [] if rank else destinations) for rank in range(size)]


def close(runs):
    for run in reversed(runs):
        run.close()


def test_each_name_comes_from_the_lowest_rank_that_logs_it(capsys):
    runs = stages([bt.Jsonl(), bt.TensorBoard(), ledger := Ledger()])
    runs[1].define("loss", goal="min")
    for step in range(100):
        for rank in (2, 1, 0):
            runs[rank].log({"speed": rank, **({"loss": step + rank} if rank else {})}, step)
    runs[2].log({"sample": bt.Text("words")}, 99)
    close(runs)
    wanted = {"speed": [(step, 0) for step in range(100)], "loss": curve(range(100), 1)}
    assert jsonl.read("run").points == tensorboard.read("run").points == wanted
    assert jsonl.read("run").values == {"sample": [(99, "words")]}
    assert {name: ledger.points(name) for name in wanted} == wanted
    assert ledger.run.definitions["loss"].goal == "min"
    assert sync("run", "logger=jsonl", "logger.jsonl.path=late.jsonl") == 0
    assert jsonl.read(".", "late.jsonl").points == wanted


def test_it_arrives_while_the_run_goes_on():
    runs = stages([ledger := Ledger()], size=2)
    log_steps(runs[1], range(3), name="loss")

    def has_arrived():
        runs[0].log({"speed": 1.0})
        return ledger.points("loss") == curve(range(3))

    wait_for(has_arrived)
    log_steps(runs[1], [3], name="loss")
    assert runs[0].flush(120)
    assert ledger.points("loss") == curve(range(4))
    close(runs)


def test_a_rank_that_is_merely_ahead_is_not_delivered(monkeypatch):
    monkeypatch.setattr(lenders, "_WAIT_FOR_THE_SILENT", 1e6)
    runs = stages([ledger := Ledger()], size=2)
    log_steps(runs[1], range(3), 100, name="loss")
    assert runs[0].flush(120)
    log_steps(runs[0], range(3), name="loss")
    close(runs)
    assert ledger.points("loss") == curve(range(3))


def test_no_step_comes_twice_when_rank_0_takes_a_name_over(no_wait):
    runs = stages([bt.Jsonl(), ledger := Ledger()], size=2)
    log_steps(runs[1], range(2), 100, name="loss")
    assert runs[0].flush(120)
    log_steps(runs[0], range(4), name="loss")
    close(runs)
    assert jsonl.read("run").points == {"loss": curve(range(4))}
    assert ledger.points("loss") == curve(range(2), 100) + curve([2, 3])


def test_with_all_ranks_each_delivers_only_its_own():
    runs = [as_rank(rank, 2, [bt.Jsonl(ranks="all")]) for rank in range(2)]
    log_steps(runs[1], range(3), name="loss")
    close(runs)
    assert jsonl.read("run").points == {}
    assert jsonl.read("run", "metrics.rank1.jsonl").points == {"loss": curve(range(3))}


@pytest.mark.parametrize("name", ["speed", "loss"])
def test_sync_brings_what_a_rank_logged_after_rank_0_had_ended(name, capsys):
    with as_rank(0, 2, [bt.Jsonl()]) as first:
        log_steps(first, range(3), name="speed")
    with as_rank(1, 2, []) as last:
        log_steps(last, range(3), name=name)
    assert [each.complete for each in deliveries(read_state(first.dir))] == [name == "speed"]
    assert sync("run") == 0
    assert jsonl.read("run").points == {"speed": curve(range(3)), name: curve(range(3))}
    assert sync("run") == 0
    assert capsys.readouterr().out.endswith("up to date\n")


def test_a_rank_that_ends_after_rank_0_delivers_its_own_names():
    with as_rank(0, 2, [bt.Jsonl()]) as first:
        log_steps(first, range(3), name="speed")
    with as_rank(1, 2, [bt.Jsonl()]) as last:
        log_steps(last, range(3), 100, name="speed")
        log_steps(last, range(3), name="loss")
    held = jsonl.read("run")
    assert (held.points, held.status) == (
        dict.fromkeys(["speed", "loss"], curve(range(3))),
        "finished",
    )


@pytest.mark.slow
def test_real_processes_that_end_in_any_order():
    program = """
import os, burn_telemetry as bt
with bt.Run([bt.Jsonl()], "run", "stages", close_timeout=120) as run:
    for step in range(3):
        run.log({"speed": step, f"stage{os.environ['RANK']}": step}, step)
"""
    places = [{"RANK": str(rank), "WORLD_SIZE": "3"} for rank in range(3)]
    ranks = [subprocess.Popen([sys.executable, "-c", program], env=os.environ | p) for p in places]
    assert [process.wait(240) for process in ranks] == [0, 0, 0]
    held = jsonl.read("run")
    assert held.points == dict.fromkeys(["speed", "stage0", "stage1", "stage2"], curve(range(3)))
    assert held.status == "finished"
