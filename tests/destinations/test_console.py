"""The console where it is no terminal. Times come from records that the tests make."""

import io
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._destinations.console.latest import LatestValues
from burn_telemetry.records import Definition, Plan, Scalars
from tests.probes import notices, python, wait_for

START = math.ceil(time.time()) + 10**6


def row(second, step, epoch=0, level="batch", counters=None, **values):
    names, numbers = tuple(values), tuple(values.values())
    return Scalars(step, epoch, START + second, bt.Level(level), counters or {}, names, numbers)


@pytest.fixture
def shown(capsys):
    """The lines between the first and the last, after each of `batches` was delivered."""

    def deliver(*batches, definitions=(), every=0, **facts):
        console = bt.Console(every=every)
        known = {definition.name: definition for definition in definitions}
        console.open(
            bt.RunInfo(id="i", name="n", dir=Path(), started=START, definitions=known, **facts)
        )
        for batch in batches:
            console.write(batch)
            console.flush()
        console.close("finished")
        return capsys.readouterr().out.splitlines()[1:-1]

    return deliver


def test_a_plain_line(shown):
    rows = [row(32, 1100, 3, counters={"sample": 0}, loss=0.9)]
    rows += [row(42, 1200, 3, counters={"sample": 53100}, loss=0.412)]
    assert shown(rows) == ["epoch 3 | step 1200 | loss 0.412 | 5310 samples/s | 0:42"]


def test_lines_are_throttled_and_the_last_values_are_always_shown(shown):
    batches = [[row(step, step, loss=step)] for step in range(100)]
    assert shown(*batches, [row(100, 99, acc=0.5)], every=math.inf) == [
        "epoch 0 | step 0 | loss 0 | 0:00",
        "epoch 0 | step 99 | loss 99 | acc 0.5 | 1 steps/s | 1:40",
    ]


def test_values_held_back_are_shown_though_nothing_more_is_logged(monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    with bt.Run([bt.Console(every=0.5)], dir="run") as run:
        for loss in (1, 2):
            run.log({"loss": loss})
            run.flush()
        wait_for(lambda: "loss 2" in output.getvalue())


def test_the_latest_of_rows_with_different_names_wins(shown):
    first, second = row(0, 0, a=1), row(0, 1, a=2, b=2)
    assert "| a 3 | b 2 |" in shown([first, second, first._replace(step=2, values=(3,))])[0]


def test_time_left_from_steps(shown):
    lines = shown([Plan(START, 8000, None), row(0, 0, a=1), row(400, 799, a=1)])
    assert lines[0].endswith("| 6:40 | 1:00:04 left")


@pytest.mark.parametrize("first", [0, 1])
def test_time_left_from_epochs_counted_from_zero_or_one(first, shown):
    rows = [row(step, step, first + step // 10, a=1) for step in range(15)]
    assert shown([Plan(START, None, 3), *rows])[0].endswith("| 0:14 | 0:15 left")


def test_formats_and_units(shown):
    definitions = [
        Definition(0, "acc", unit="%", format=".1f"),
        Definition(0, "seen", format=",d"),
        Definition(0, "nan", format="d"),
        Definition(0, "wide", format="999999999f"),
        Definition(0, "speed", unit="img/s", reduce="rate"),
    ]
    values = {"acc": 91.26, "seen": 1234.0, "nan": math.nan, "wide": 3e-7, "speed": 12345.6}
    assert shown([row(0, 0, **values), row(1, 1, **values)], definitions=definitions) == [
        "epoch 0 | step 1 | acc 91.3 % | seen 1,234 | nan nan | wide 3e-07 | speed 12346 img/s"
        " | 0:01"
    ]


def test_epoch_values_of_one_step_share_a_line_that_is_not_throttled(shown):
    rows = [row(e, 9, e, "epoch", **{name: e}) for e in range(2) for name in "ab"]
    assert shown(rows, every=math.inf) == [
        "epoch 0 | step 9 | a 0 | b 0 | 0:00",
        "epoch 1 | step 9 | a 1 | b 1 | 0:01",
    ]


def test_an_epochs_line_waits_for_values_that_come_in_the_next_delivery(shown, monkeypatch):
    monkeypatch.setattr("burn_telemetry._destinations.console.printer._TICK", 1000)
    assert shown([row(0, 9, 0, "epoch", a=1)], [row(0, 9, 0, "epoch", b=2)]) == [
        "epoch 0 | step 9 | a 1 | b 2 | 0:00"
    ]


def test_floods_are_cut_but_keep_their_end(shown):
    lines = shown([row(0, e, e, "epoch", a=e) for e in range(5000)], every=math.inf)
    assert (len(lines), lines[-1]) == (101, "epoch 4999 | step 4999 | a 4999 | 0:00")
    (line,) = shown([row(0, 0, **{f"m{n}": n for n in range(1000)})])
    assert line.endswith("| m39 39 | 960 more | 0:00")


def test_other_ranks_are_labelled(shown):
    assert shown([row(0, 0, a=1)], rank=2) == ["[rank 2] epoch 0 | step 0 | a 1 | 0:00"]


def test_a_run_starts_with_its_folder_and_config_and_ends_with_its_status(capsys):
    def train():
        with bt.Run([bt.Console(config=True)], "run", "first", {"opt": {"lr": 0.1}}) as run:
            run.log_params({"size": 3})
            run.log({"system/cpu_percent": 1})
            raise MemoryError("batch too large\nSee the manual.")

    with pytest.raises(MemoryError):
        train()
    *lines, last = capsys.readouterr().out.splitlines()
    assert lines == [f"run first | {Path('run').absolute()}", "  opt.lr: 0.1", "  size: 3"]
    assert last.split(" | ")[::2] == ["run first failed", "MemoryError: batch too large"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"a": {"b": 1}}, "x/a/b 1"),
        ([[1, 2], [3, 4.5]], "x [[1, 2], [3, 4.5]]"),
        (np.array([[np.nan, 1, 2]] * 9), "x <float64 9x3: 1 to 2, mean 1.5, 9 not finite>"),
        (np.zeros((0, 3)), "x <float64 0x3>"),
        (bt.Histogram([]), "x <histogram of 0>"),
        (bt.Image(np.zeros((3, 8, 6))), "x <image 8x6x3>"),
        (bt.Video(np.zeros((2, 8, 6))), "x <video 2x8x6x1>"),
        (bt.Audio(np.zeros(50), 100), "x <audio 0.5 s>"),
        ([{"a": 1, "b": 2}], "x <table 1x2: a, b>"),
        ("[bold]a\x1b[2J\r\nb\u202e", r"x [bold]a\x1b[2J\r\nb\u202e"),
        ("a" * 9999, "x " + "a" * 497 + "..."),
    ],
    ids=lambda value: type(value).__name__,
)
def test_short_forms(value, text, capsys):
    with bt.Run([bt.Console()], dir="run", strict=True) as run:
        run.log({"x": value})
    assert capsys.readouterr().out.splitlines()[1].split(" | ")[2] == text


def test_a_backlog_gives_one_line(capsys):
    with bt.Run(dir="run") as run:
        for step in range(300):
            run.log({"loss": step, "note": "old"}, step, epoch=step, level="epoch")
    with bt.Run([bt.Console()], dir="run", resume="always"):
        pass
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 4
    assert lines[1].endswith("resumed | attempt 1")
    assert bt.load("run").attempts[-1].number == 1
    assert lines[2].startswith("epoch 299 | step 299 | loss 299")


def test_it_keeps_to_the_stream_it_started_with(capsys, monkeypatch):
    with bt.Run([bt.Console(stream="stderr")], dir="run") as run:
        monkeypatch.setattr(sys, "stderr", later := io.StringIO())
        run.log({"loss": 1})
    assert ("loss 1" in capsys.readouterr().err, later.getvalue()) == (True, "")


@pytest.mark.parametrize("stream", [None, io.StringIO()], ids=["none", "closed"])
def test_a_stream_that_is_gone_is_no_failure(stream, monkeypatch, caplog):
    if stream:
        stream.close()
    monkeypatch.setattr(sys, "stdout", stream)
    with bt.Run([bt.Console()], dir="run", strict=True) as run:
        run.log({"loss": 1})
    assert notices(caplog) == []


def test_a_closed_pipe_changes_neither_the_run_nor_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    code = "import burn_telemetry as bt\nwith bt.Run([bt.Console()], 'run') as r: r.log({'a': 1})"
    done = subprocess.run([sys.executable, "-c", code], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr, bt.load("run").status) == (0, b"", "finished")


def test_a_log_that_is_ascii_and_shared_with_tqdm():
    done = python(
        """
        import tqdm
        os.dup2(1, 2)
        with bt.Run([bt.Console()], dir="run") as run:
            for _ in tqdm.trange(1):
                run.log({"\\u03bb": 1})
                run.flush()
        """,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert "\nepoch 0 | step 0 | \\u03bb 1 |" in done.stdout


def test_a_negative_interval_is_refused():
    with pytest.raises(bt.ConfigError, match="every must be 0 or more"):
        bt.Console(every=-1)


def test_a_restart_ends_on_its_own_values_and_not_on_the_backlog(capsys):
    with bt.Run(dir="run") as run:
        for value in (1.0, 0.75):
            run.log({"val/loss": value}, level="epoch")
        run.close("preempted")
    with bt.Run([bt.Console(level="epoch")], "run", resume="always") as run:
        for value in (0.5, 0.25):
            run.log({"val/loss": value}, level="epoch")
    *_, last, _ = capsys.readouterr().out.splitlines()
    assert "val/loss 0.25" in last


def test_an_alert_and_a_pruned_end_are_shown_at_every_level(capsys):
    with bt.Run([bt.Console(level="fit")], "run", "trial") as run:
        run.alert("the disk is\x1b slow")
        run.close("pruned")
    _, alert, end = capsys.readouterr().out.splitlines()
    assert alert.endswith("warning: the disk is\\x1b slow")
    assert end.startswith("run trial pruned")


def test_a_stall_takes_the_place_of_the_time_left():
    latest = LatestValues({}, averages=False)
    latest.pace.expect(Plan(0.0, 100, None))
    for step in range(3):
        latest.take_rows([row(0, step, loss=1.0)._replace(time=time.time() - 302.2 + step)])
    (text,) = latest.time_left()
    assert text.startswith("last step 5:")
