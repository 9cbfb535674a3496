"""After a power cut, a journal may be shorter than what its destinations were given."""

import os
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.destinations.files import curve, log_steps, start, sync
from tests.readers import jsonl, tensorboard

JOURNAL = Path("run/journal/r0-a0.journal")
FILES = {"jsonl": (bt.Jsonl, jsonl), "tensorboard": (bt.TensorBoard, tensorboard)}


def cut_after_step_49(destination):
    """Returns the whole journal."""
    with start(destination) as run:
        log_steps(run, range(50))
        size = JOURNAL.stat().st_size
        log_steps(run, range(50, 100))
        run.close("preempted")
    whole = JOURNAL.read_bytes()
    os.truncate(JOURNAL, size)
    Path("run/journal/summary.json").unlink(missing_ok=True)
    return whole


def test_it_is_damage_before_and_after_a_restart(capsys):
    cut_after_step_49(bt.Jsonl())
    assert main(["verify", "run"]) == 1
    assert "r0-a0.journal is cut short" in capsys.readouterr().out
    with bt.Run([bt.Jsonl(), bt.TensorBoard()], "run", "trial", resume="always") as run:
        log_steps(run, range(90, 110))
    assert main(["verify", "run"]) == 1
    assert ["is cut short" in problem for problem in bt.load("run").problems] == [True]


def test_a_half_finished_copy_leaves_no_mark_once_it_is_whole(capsys):
    whole = cut_after_step_49(bt.Jsonl())
    sync("run")
    JOURNAL.write_bytes(whole)
    assert (sync("run"), main(["verify", "run"])) == (0, 0)
    held = jsonl.read("run")
    assert (held.points["train/loss"], held.status) == (curve(range(100)), "preempted")


@pytest.mark.parametrize("first", [30, 50, 90])
@pytest.mark.parametrize("backend", FILES)
def test_a_destination_that_was_ahead_has_each_step_once(backend, first):
    make, reader = FILES[backend]
    cut_after_step_49(make())
    with start(make()) as run:
        log_steps(run, range(first, 110), 1000)
    wanted = curve(range(first)) + curve(range(first, 110), 1000)
    assert reader.read("run").points["train/loss"] == wanted


@pytest.mark.parametrize("damage", [b"", b"\0" * 60, b'{"id": '])
def test_tensorboard_keeps_its_folder_when_the_note_in_it_is_damaged(damage):
    with start(bt.TensorBoard()) as run:
        log_steps(run, range(3))
        run.close("preempted")
    Path("run/events/.run.json").write_bytes(damage)
    with start(bt.TensorBoard()) as run:
        log_steps(run, range(3, 6))
    assert len(list(Path("run").rglob("*tfevents*"))) == 1
    assert tensorboard.read("run").points["train/loss"] == curve(range(6))


def two_attempts():
    for steps, status in ((range(50), "preempted"), (range(50, 100), "finished")):
        with start(bt.Jsonl()) as run:
            log_steps(run, steps)
            run.close(status)


def test_an_earlier_journal_that_a_copy_has_cut_is_a_problem_until_it_is_whole():
    two_attempts()
    whole = JOURNAL.read_bytes()
    os.truncate(JOURNAL, len(whole) - 500)
    assert ["r0-a0.journal is cut short" in each for each in bt.load("run").problems] == [True]
    JOURNAL.write_bytes(whole)
    assert bt.load("run").problems == []


def test_a_sync_before_the_last_journal_has_arrived_doubles_nothing(capsys):
    two_attempts()
    last = JOURNAL.with_name("r0-a1.journal")
    last.rename("on-its-way")
    assert main(["sync", "run"]) == 1
    assert "r0-a1.journal, which is missing" in capsys.readouterr().err
    Path("on-its-way").rename(last)
    assert sync("run") == 0
    assert jsonl.read("run").points["train/loss"] == curve(range(100))
