"""Folders that are copied, moved or damaged, and what that does to the destinations' files."""

import os
import shutil
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._delivery.backlog import damaged_output
from burn_telemetry._read.state import read_state
from tests.destinations.files import cursors_lost, curve, log_steps, start, sync
from tests.probes import Probe, needs_paths, notices, python
from tests.readers import jsonl, rerun, tensorboard


def begin(folder="runs/first", place="shared"):
    files = [bt.Jsonl(path=f"{place}/m.jsonl"), bt.TensorBoard(dir=f"{place}/events")]
    return bt.Run(files, folder, "trial", resume="always", close_timeout=120)


def held(place="shared"):
    found = [jsonl.read(place, "m.jsonl"), tensorboard.read(place)]
    return [(each.points["train/loss"], each.status) for each in found]


@pytest.fixture
def backed_up():
    with begin() as run:
        log_steps(run, range(10))
        assert run.flush(120)
        shutil.copytree("runs/first", "runs/backup", ignore=shutil.ignore_patterns("*.alive"))
        log_steps(run, range(10, 100))


@pytest.mark.parametrize("folder", ["runs", "runs/backup"])
def test_a_backup_never_cuts_the_originals_files(backed_up, capsys, folder):
    assert sync(folder, "--trust") == 1
    assert f"is a twin of {Path('runs/first').absolute()}" in capsys.readouterr().err
    assert held() == [(curve(range(100)), "finished")] * 2


@pytest.mark.parametrize("restored", [False, True])
def test_nor_does_it_when_the_original_is_gone(backed_up, capsys, restored):
    shutil.rmtree("runs/first")
    if restored:
        shutil.copytree("runs/backup", "runs/first")
    assert sync("runs/first" if restored else "runs/backup", "--trust") == 1
    assert held() == [(curve(range(100)), "finished")] * 2


def test_an_original_never_cuts_what_its_copy_went_on_to_write(caplog):
    with begin() as run:
        log_steps(run, range(10))
        run.close("preempted")
    shutil.copytree("runs/first", "elsewhere")
    with begin("elsewhere") as run:
        log_steps(run, range(10, 100))
    assert sync("runs", "--trust") == 1
    assert "another copy of this run has written more" in notices(caplog)[0]
    assert held() == [(curve(range(100)), "finished")] * 2


def test_a_moved_run_is_no_copy():
    run = begin()
    assert run.flush(120)
    with cursors_lost(run.dir):
        log_steps(run, range(10))
        run.close()
    os.rename("runs/first", "runs/moved")
    assert sync("runs", "--trust") == 0
    assert held() == [(curve(range(10)), "finished")] * 2


@pytest.mark.parametrize("moved", [pytest.param(True, marks=needs_paths), False])
def test_a_live_run_and_the_one_that_takes_its_path_stay_apart(moved):
    def both(name):
        probe = Probe()
        destinations = [probe, bt.Jsonl(path="run/m.jsonl"), bt.TensorBoard()]
        return probe, bt.Run(destinations, "run", name, close_timeout=120)

    probe, old = both("old")
    log_steps(old, range(5))
    assert old.flush(120)
    os.rename("run", "moved") if moved else shutil.rmtree("run")
    _, new = both("new")
    log_steps(new, range(50), 1000)
    log_steps(old, range(5, 10))
    old.close()
    new.close()
    assert (probe.points("train/loss"), probe.status) == (curve(range(10)), "finished")
    assert sync(".", "--trust") == 0
    assert held("run") == [(curve(range(50), 1000), "finished")] * 2
    assert (
        len(list(Path("run").rglob("*.jsonl"))) == len(list(Path("run").rglob("*tfevents*"))) == 1
    )
    if moved:
        assert held("moved") == [(curve(range(10)), "finished")] * 2


def zero_the_end(path):
    with path.open("r+b") as file:
        size = min(4096, file.seek(0, os.SEEK_END))
        file.seek(-size, os.SEEK_END)
        file.write(bytes(size))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [zero_the_end, flip_a_bit, os.unlink])
@pytest.mark.parametrize(("by", "steps"), [("sync", 1), ("sync", 300), ("restart", 300)])
def test_damaged_files_are_found_and_written_again(damage, by, steps):
    with begin("run", "run") as run:
        log_steps(run, range(steps))
    assert damaged_output(read_state(Path("run"))) == []
    for path in [Path("run/m.jsonl"), *Path("run/events").glob("*tfevents*")]:
        damage(path)
    assert len(damaged_output(read_state(Path("run")))) == 2
    if by == "sync":
        assert sync("run") == 0
    else:
        with begin("run", "run") as run:
            log_steps(run, range(steps, steps := steps + 10))
    assert held("run") == [(curve(range(steps)), "finished")] * 2
    assert damaged_output(read_state(Path("run"))) == []


@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), os.unlink])
def test_a_destination_whose_cursor_is_lost_is_known_from_the_journal(damage, capsys):
    with start(bt.Jsonl()) as run:
        log_steps(run, range(5))
    damage(Path("run/journal/cursors/jsonl.r0.json"))
    os.unlink("run/metrics.jsonl")
    assert main(["sync", "run"]) == 0
    assert "delivered to jsonl" in capsys.readouterr().out
    assert jsonl.read("run").points["train/loss"] == curve(range(5))


@pytest.mark.slow
def test_a_backup_leaves_a_recording_outside_the_run_whole():
    done = python("""
        import shutil

        with bt.Run([bt.Rerun(path="out.rrd")], "runs/first", close_timeout=120) as run:
            for step in range(100):
                run.log({"train/loss": step}, step)
                if step == 10:
                    run.flush(120)
                    shutil.copytree("runs/first", "runs/backup")
        shutil.rmtree("runs/first")
    """)
    assert done.returncode == 0, done.stderr
    assert sync("runs", "--trust") == 1
    assert rerun.read_file(Path("out.rrd")).points["train/loss"] == curve(range(100))
