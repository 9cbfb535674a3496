"""A destination that obeys `Rewind` ends with the curves of `bt.load`."""

import json
from dataclasses import dataclass
from pathlib import Path

import burn_telemetry as bt
from burn_telemetry.records import Alert, Record, Rewind, Scalars
from tests.destinations.files import curve, log_steps, start, sync
from tests.probes import Probe
from tests.readers import jsonl, memory


def steps_of(probe):
    kept = (r for r in probe.records if isinstance(r, Scalars | Rewind))
    return [f"back to {r.step}" if isinstance(r, Rewind) else r.step for r in kept]


def test_a_plain_restart_costs_one_rewind_and_no_point_twice():
    probe = Probe()
    with start(probe) as run:
        log_steps(run, range(5))
        run.close("preempted")
    with start(probe) as run:
        log_steps(run, range(2, 7))
    assert steps_of(probe) == [0, 1, 2, 3, 4, "back to 2", 2, 3, 4, 5, 6]


def test_a_rewind_of_some_names_is_followed_by_the_survivors():
    probe = Probe()
    with start(probe) as run:
        for step in range(4):
            run.log({"a": step, "b": -step}, step)
        run.rewind(2, names=["a"])
    *_, rewind, first, second = (r for r in probe.records if isinstance(r, Scalars | Rewind))
    assert (rewind._fields, rewind.step) == (("time", "step"), 2)
    assert [(r.step, r.names, r.values) for r in (first, second)] == [
        (2, ("b",), (-2,)),
        (3, ("b",), (-3,)),
    ]


def test_the_history_stays_when_a_restart_evaluates_at_step_0():
    with start(bt.Jsonl()) as run:
        log_steps(run, range(100))
        run.close("preempted")
    with start(bt.Jsonl()) as run:
        log_steps(run, [0], 1000)
        log_steps(run, [90, 91], 1000)
        assert run.flush(120)
        live = jsonl.read("run").points["train/loss"]
        assert sorted(live) == curve([0], 1000) + curve(range(1, 90)) + curve([90, 91], 1000)


@dataclass(kw_only=True)
class Ledger(Probe):
    follows_rewinds = False


def test_one_that_cannot_take_points_back_gets_each_once():
    ledger = Ledger()
    for steps, status in [(range(4), "preempted"), ([0, 4], "finished")]:
        with start(ledger) as run:
            log_steps(run, steps)
            run.close(status)
    assert steps_of(ledger) == [0, 1, 2, 3, 0, 4]


@dataclass(kw_only=True)
class Asking(Probe):
    also_takes = (Alert,)


@dataclass(kw_only=True)
class Child(Asking):
    def close(self, status):
        super().close(status)


def test_further_records_come_when_asked_for_and_the_status_is_the_true_one():
    plain, asking, child = Probe(), Asking(), Child()
    with bt.Run([plain, asking, child], "run", close_timeout=120) as run:
        with run.span("forward"):
            run.log({"loss": 1.0})
        run.alert("look")
        run.rewind(0)
        run.close("pruned")
    assert {type(record) for record in plain.records} == {Scalars, Rewind}
    for probe in (asking, child):
        assert [r.text for r in probe.records if not isinstance(r, Record)] == ["look"]
    assert [probe.status for probe in (plain, asking, child)] == ["pruned"] * 3


def test_one_that_asks_for_all_gets_every_record_as_stored():
    class Mirror(Ledger):
        also_takes = ("all",)

    with bt.Run([mirror := Mirror()], "run", close_timeout=120) as run:
        run.log({"loss": 1.0})
        run.alert("look")
        run.rewind(0, names=["loss"])
    kinds = [type(record).__name__ for record in mirror.records]
    assert kinds == ["Start", "Scalars", "Alert", "Rollback", "End"]


def test_memory_knows_which_points_are_attached():
    with start(held := bt.Memory()) as run:
        with bt.attach("run") as judge:
            judge.log({"score": 0.5}, 2)
            judge.log({"score": 0.25}, 3)
        assert run.flush(120)
        run.log({"score": 1.0}, 2)
    assert memory.read(held.history).points == {"score": [(2, 1.0), (3, 0.25)]}


def test_attached_values_arrive_live_and_through_sync(capsys):
    with start(bt.Jsonl()) as run:
        log_steps(run, range(5))
        with bt.attach("run") as judge:
            judge.log({"score": 0.5}, 2)
        assert run.flush(120)
        assert jsonl.read("run").points["score"] == [(2, 0.5)]
    with bt.attach("run") as judge:
        judge.log({"score": 0.75}, 4)
        judge.log({"score": 0.25}, 2)
    assert sync("run") == 0
    held = jsonl.read("run")
    assert (sorted(held.points["score"]), held.status) == ([(2, 0.25), (4, 0.75)], "finished")
    assert sync("run") == 0
    assert capsys.readouterr().out.endswith("up to date\n")


def test_a_cursor_that_holds_only_a_position_still_learns_of_redone_steps():
    with start(bt.Jsonl()) as run:
        log_steps(run, range(5))
        run.close("preempted")
    path = Path("run/journal/cursors/jsonl.r0.json")
    stored = json.loads(path.read_text())
    for progress in stored["progress"].values():
        del progress["rewinds"], progress["declarations"]
    path.write_text(json.dumps(stored))
    with start(bt.Jsonl()) as run:
        log_steps(run, range(3, 7), 100)
    assert jsonl.read("run").points["train/loss"] == curve(range(3)) + curve(range(3, 7), 100)
