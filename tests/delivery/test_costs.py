"""Delivery's work follows what is new or redone, not the length of the run."""

import os
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest

import burn_telemetry as bt
from burn_telemetry._delivery import outputs
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._journal.scan import FileSource
from tests.delivery.ranks import as_rank
from tests.destinations.files import curve, log_steps, start, sync
from tests.readers import jsonl, tensorboard

FILES = {"jsonl": (bt.Jsonl, jsonl), "tensorboard": (bt.TensorBoard, tensorboard)}
LONG = 5000


def output_size():
    return sum(p.stat().st_size for p in [*Path("run").glob("events/*"), *Path("run").glob("*l")])


@pytest.fixture
def journal_reads():
    """The size of each read of a journal on disk."""
    sizes, read = [], FileSource.read

    def counted(source, offset, size):
        sizes.append(len(data := read(source, offset, size)))
        return data

    with mock.patch.object(FileSource, "read", counted):
        yield sizes


@pytest.mark.parametrize("baseline", ["val/loss", "train/loss"])
@pytest.mark.parametrize("backend", FILES)
def test_a_restart_that_evaluates_at_step_0_appends_only_its_own_points(backend, baseline):
    make, reader = FILES[backend]
    with start(make()) as run:
        log_steps(run, [0, LONG // 2], name="val/loss")
        log_steps(run, range(LONG))
        run.close("preempted")
    before = output_size()
    with start(make()) as run:
        log_steps(run, [0], 0.5, name=baseline)
        assert run.flush(120)
        log_steps(run, range(LONG - 50, LONG + 50), 0.5)
    assert output_size() - before < before / 10
    wanted = {
        "val/loss": curve([0, LONG // 2]),
        "train/loss": curve(range(LONG - 50)) + curve(range(LONG - 50, LONG + 50), 0.5),
    }
    wanted[baseline][0] = (0, 0.5)
    assert {name: sorted(found) for name, found in reader.read("run").points.items()} == wanted


@pytest.mark.parametrize("backend", FILES)
def test_a_rewind_of_one_name_does_not_resend_the_others(backend):
    make, reader = FILES[backend]
    with start(make()) as run:
        for step in range(LONG):
            run.log({"loss": step, "acc": step}, step)
        run.log({"acc/image": bt.Text("void"), "note": bt.Text("stays")}, 10)
        assert run.flush(120)
        before = output_size()
        run.rewind(3, names=["acc*"])
    assert output_size() - before < before / 10
    held = reader.read("run")
    assert held.points == {"loss": curve(range(LONG)), "acc": curve(range(3))}
    assert {name: found for name, found in held.values.items() if found} == {
        "note": [(10, "stays")]
    }


def test_a_metric_that_counts_epochs_hides_no_steps_of_the_training():
    with start(bt.Jsonl()) as run:
        log_steps(run, range(LONG))
        log_steps(run, range(8), name="by_epoch")
        run.close("preempted")
    before = output_size()
    with start(bt.Jsonl()) as run:
        log_steps(run, [6, 7, 8], 100, name="by_epoch")
        log_steps(run, [LONG])
    assert output_size() - before < before / 10
    assert jsonl.read("run").points["by_epoch"] == curve(range(6)) + curve([6, 7, 8], 100)


@pytest.mark.slow
def test_the_memory_of_a_restart_does_not_grow_with_the_run():
    def peak_of_restart(steps):
        row = dict.fromkeys("abcdefghij", 0.5)
        with start(bt.TensorBoard(), folder := f"run{steps}") as run:
            for step in range(steps):
                run.log(row, step)
            run.close("preempted")
        tracemalloc.start()
        try:
            with start(bt.TensorBoard(), folder) as run:
                for step in range(steps - 50, steps + 50):
                    run.log(row, step)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_of_restart(240_000) < 1.5 * peak_of_restart(60_000)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_look_of_watch_reads_only_what_is_new(journal_reads, restarted):
    def look():
        """The bytes of journals and of outputs that it reads."""
        journal_reads.clear()
        with mock.patch.object(outputs, "crc32", wraps=outputs.crc32) as checksum:
            Sync({"board": bt.TensorBoard()}, patience=120).catch_up(Path("run"), live=True)
        return sum(journal_reads) + sum(len(call.args[0]) for call in checksum.call_args_list)

    if restarted:
        with bt.Run(dir="run") as run:
            log_steps(run, range(100))
            run.close("preempted")
    with bt.Run(dir="run") as run, mock.patch("burn_telemetry._read.summary._BYTES", 1 << 40):
        run.log_params({"early": 1})
        log_steps(run, range(50_000))
        whole = look()
        log_steps(run, [50_000])
        assert look() < whole / 10
    look()
    assert look() < whole / 10
    assert tensorboard.read("run").points["train/loss"] == curve(range(50_001))
    assert tensorboard.hparams("run/events")["early"] == 1


def test_watch_still_repairs_a_file_that_was_changed():
    with start(bt.Jsonl()) as run:
        log_steps(run, range(3))
    path = Path("run/metrics.jsonl")
    path.write_bytes(path.read_bytes().replace(b'"train/loss":2', b'"train/loss":7'))
    os.utime(path, (1, 1))
    Sync({"jsonl": bt.Jsonl()}, patience=120).catch_up(Path("run"), live=True)
    assert jsonl.read("run").points["train/loss"] == curve(range(3))


def with_ranks(folder, count):
    for rank in range(count):
        with as_rank(rank, count, [], folder, launch=count) as run:
            log_steps(run, range(3))


def with_restarts(folder, count):
    for number in range(count):
        run = bt.Run(dir=folder, resume="always")
        log_steps(run, range(max(0, 10 * number - 3), 10 * number + 10))
        run.close("preempted")


@pytest.mark.slow
@pytest.mark.parametrize("make", [with_ranks, with_restarts])
def test_sync_is_linear(journal_reads, make, capsys):
    def reads(count):
        make(folder := f"run{count}", count)
        journal_reads.clear()
        assert sync(folder, "logger=jsonl", "logger.jsonl.ranks=all") == 0
        return len(journal_reads)

    assert reads(32) < 5 * reads(8)
