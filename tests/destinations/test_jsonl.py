import errno
import io
import json
import math
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._destinations.jsonl.dllogger import DlloggerLines
from burn_telemetry._destinations.jsonl.lines import JsonLines
from burn_telemetry._journal.files import AppendFile
from burn_telemetry.records import Scalars
from tests.probes import notices, python
from tests.readers.jsonl import dllogger_lines, lines, read, read_dllogger

FILE = Path("run/metrics.jsonl")


def log_steps(destination, steps, folder="run", status="finished", **options):
    run = bt.Run([destination], dir=folder, strict=True, **options)
    for step in steps:
        run.log({"loss": step}, step)
    run.close(status)
    return run


def steps_in(held):
    return [step for step, _ in held.points["loss"]]


def sync(folder):
    command = [sys.executable, "-m", "burn_telemetry", "sync", folder]
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture
def wild():
    with bt.Run([bt.Jsonl()], dir="run", name="wild", config={"clip": math.inf}) as run:
        run.log({"loss": 0.1, "step": -1, "epoch": 0.5}, 10, epoch=2, counters={"token": 99})
        for value in (math.nan, math.inf, -math.inf):
            run.log({"loss": value})
        run.log({"note": 'NaN\n"é\u2028', "array": np.array([np.nan, 1])})


@pytest.mark.usefixtures("wild")
def test_lines_are_strict_json_and_lose_nothing():
    start, first, *_, end = lines(FILE)
    assert (start["name"], start["config"], end["status"]) == (
        "wild",
        {"clip": "Infinity"},
        "finished",
    )
    assert first == {
        "type": "metrics",
        "step": 10,
        "epoch": 2,
        "time": bt.load("run").series("loss").time[0],
        "level": "batch",
        "counters": {"token": 99},
        "data": {"loss": 0.1, "step": -1, "epoch": 0.5},
    }
    held = read("run")
    assert repr(held.points["loss"]) == "[(10, 0.1), (11, nan), (12, inf), (13, -inf)]"
    assert held.values["note"] == [(14, 'NaN\n"é\u2028')]
    np.testing.assert_array_equal(held.values["array"][0][1].data, [np.nan, 1])


@pytest.mark.usefixtures("wild")
def test_pandas_reads_it():
    frame = pd.read_json(FILE, lines=True, precise_float=True).query("type == 'metrics'")
    metrics = pd.DataFrame(frame["data"].tolist(), index=frame["step"].astype(int)).astype(float)
    assert metrics.index.tolist() == [10, 11, 12, 13]
    np.testing.assert_array_equal(metrics["loss"], [0.1, np.nan, np.inf, -np.inf])


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
@pytest.mark.usefixtures("wild")
def test_jq_reads_it():
    query = 'select(.type == "metrics") | [.step, .data.loss] | @tsv'
    output = subprocess.check_output(["jq", "-r", query, FILE], text=True)
    assert output == "10\t0.1\n11\tNaN\n12\tInfinity\n13\t-Infinity\n"


def test_every_kind_of_record_has_a_line():
    Path("model.pt").touch()

    def train():
        with bt.Run([bt.Jsonl()], dir="run") as run:
            run.define("loss", unit="nat")
            run.expect(steps=5)
            run.log_params({"size": 3})
            run.log({"big": np.arange(20_000), "bins": bt.Histogram([1]), "rows": [{"a": None}]})
            run.log_artifact("model.pt")
            run.alias("model.pt", "best")
            run.end_epoch()
            raise ZeroDivisionError("no batches")

    with pytest.raises(ZeroDivisionError):
        train()
    by_type = {line["type"]: line for line in lines(FILE)}
    assert " ".join(by_type) == (
        "start define plan params tensor histogram table artifact alias epoch_end end"
    )
    assert by_type["params"]["params"] == {"size": 3}
    assert by_type["artifact"]["path"] == "artifacts/model.pt"
    assert sum(by_type["tensor"]["value"]["histogram"]["counts"]) == 20_000
    assert by_type["table"]["value"] == {"columns": ["a"], "rows": [[None]]}
    assert by_type["end"]["status"] == "failed"
    assert "no batches" in by_type["end"]["error"]


_NUMBERS = st.dictionaries(
    st.text(min_size=1) | st.sampled_from(["%s", "100%", '"']),
    st.floats() | st.integers(-(2**63), 2**64 - 1),
    max_size=4,
)


@given(_NUMBERS, _NUMBERS)
def test_any_names_and_numbers_come_back_exactly(data, counters):
    run = bt.RunInfo(id="a", name="b", dir=Path(), started=0.0)
    row = Scalars(1, 2, 3.0, bt.Level.BATCH, counters, tuple(data), tuple(data.values()))
    line = json.loads(JsonLines(run).records([row]), parse_constant=pytest.fail)
    for field, given_numbers in {"data": data, "counters": counters}.items():
        numbers = {n: float(v) if isinstance(v, str) else v for n, v in line[field].items()}
        assert repr(numbers) == repr(given_numbers)
    assert repr(json.loads(DlloggerLines(run).records([row])[5:])["data"]) == repr(data)


def test_the_dllogger_stream():
    with bt.Run([bt.Jsonl(format="dllogger")], dir="run", config={"opt": {"lr": 0.1}}) as run:
        run.define("val/loss", unit="nat", format=".2f", goal="min")
        run.log_params({"size": 3})
        run.log({"val/loss": math.nan}, 7, epoch=1)
        run.log({"val/loss": 0.5}, 7, level="epoch")
        run.log({"top1": 76.0}, level="fit")
    stream = dllogger_lines("run/dllogger.json")
    start, metadata, params, batch, epoch, fit, end = stream
    common = {"timestamp", "datetime", "elapsedtime", "type"}
    assert set(metadata) == {*common, "metric", "metadata"}
    assert all(set(line) == {*common, "step", "data"} for line in stream if line is not metadata)
    for line in stream:
        assert {type(line[name]) for name in common} == {str}
        time = float(line["timestamp"])
        assert datetime.fromisoformat(line["datetime"]).timestamp() == pytest.approx(time, abs=1e-5)
        assert float(line["elapsedtime"]) == pytest.approx(
            time - float(start["timestamp"]), abs=1e-5
        )
    assert (metadata["type"], metadata["metric"], metadata["metadata"]) == (
        "METADATA",
        "val/loss",
        {"unit": "nat", "format": ":.2f", "GOAL": "MINIMIZE", "STAGE": "VAL"},
    )
    assert (start["step"], start["data"]["opt.lr"]) == ("PARAMETER", 0.1)
    assert [(line["step"], line["data"]) for line in (params, batch, epoch, fit, end)] == [
        ("PARAMETER", {"size": 3}),
        ([1, 7], {"val/loss": pytest.approx(math.nan, nan_ok=True)}),
        ([1], {"val/loss": 0.5}),
        ([], {"top1": 76.0}),
        ([], {"top1": 76.0, "run/status": "finished"}),
    ]


@pytest.mark.parametrize(("form", "reader"), [("json", read), ("dllogger", read_dllogger)])
def test_a_resumed_run_has_each_point_once_and_one_ending(form, reader):
    log_steps(bt.Jsonl(format=form), range(3), status="preempted")
    assert reader("run").status == "preempted"
    log_steps(bt.Jsonl(format=form), range(3, 5), resume="always")
    assert (steps_in(reader("run")), reader("run").status) == ([0, 1, 2, 3, 4], "finished")
    (file,) = Path("run").glob("*.json*")
    assert "preempted" not in file.read_text()


def test_a_return_to_a_checkpoint_is_marked():
    log_steps(bt.Jsonl(), range(3), status="preempted")
    log_steps(bt.Jsonl(), range(1, 3), resume="always")
    assert [(line["type"], line.get("step")) for line in lines(FILE)[3:7]] == [
        *(("metrics", 2), ("resumed", None), ("rewind", 1), ("metrics", 1))
    ]


def test_sync_after_a_kill_removes_a_torn_line_and_adds_nothing_the_second_time():
    python(
        """
        run = bt.Run([bt.Jsonl()], dir="run")
        for step in range(6):
            run.log({"loss": step}, step)
            if step == 2:
                run.flush()
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    with FILE.open("a") as file:
        file.write('{"type":"metr')
    sync("run")
    assert (steps_in(read("run")), read("run").status) == ([*range(6)], "killed")
    before = FILE.read_bytes()
    sync("run")
    assert FILE.read_bytes() == before


@pytest.mark.parametrize("kept", [None, 0, 120, -150])
def test_a_file_that_was_deleted_or_cut_short_is_written_anew(kept):
    log_steps(bt.Jsonl(), range(3), status="preempted")
    if kept is None:
        FILE.unlink()
    else:
        FILE.write_bytes(FILE.read_bytes()[:kept])
    log_steps(bt.Jsonl(), [3], resume="always")
    assert steps_in(read("run")) == [0, 1, 2, 3]


def test_a_write_that_fails_halfway_is_not_doubled(monkeypatch):
    class Filling(io.FileIO):
        def write(self, data):
            if b'"metrics"' in bytes(data) and not failed:
                failed.append(super().write(data[:20]))
                raise OSError(errno.ENOSPC, "full")
            return super().write(data)

    def init(file, path, size=0):
        real_init(file, path, size)
        file.close()
        file._file = Filling(path, "ab")

    failed, real_init = [], AppendFile.__init__
    monkeypatch.setattr(AppendFile, "__init__", init)
    with bt.Run([bt.Jsonl()], dir="run") as run:
        run.log({"loss": 0})
    assert (failed, steps_in(read("run"))) == ([20], [0])


def test_runs_given_one_path_get_a_file_each(caplog):
    Path("all.jsonl").touch()
    runs = [bt.Run([bt.Jsonl(path="all.jsonl")], dir=f"run{n}", name=str(n)) for n in range(4)]
    for number, run in enumerate(runs):
        run.log({"loss": 0}, number)
        run.close("preempted")
    assert len(notices(caplog)) == 3
    log_steps(bt.Jsonl(path="all.jsonl"), [9], "run2", resume="always")
    held = [read(".", path) for path in Path().glob("*all*")]
    assert {h.name: steps_in(h) for h in held} == {"0": [0], "1": [1], "2": [2, 9], "3": [3]}
    assert Path("all.jsonl").stat().st_size


def test_ranks_that_open_together_get_a_file_each():
    def deliver(rank):
        destination = bt.Jsonl(path="all.jsonl")
        destination.open(bt.RunInfo(id="a", name="b", dir=Path(), started=0.0, rank=rank))
        destination.close("finished")

    list(ThreadPoolExecutor(3).map(deliver, range(3)))
    ranks = {path.name: lines(path)[0]["rank"] for path in Path().iterdir()}
    assert ranks == {"all.jsonl": 0, "all.rank1.jsonl": 1, "all.rank2.jsonl": 2}


def test_a_file_of_the_users_is_left_alone(caplog):
    Path("notes.txt").write_text("mine")
    run = log_steps(bt.Jsonl(path="notes.txt"), [0])
    assert Path("notes.txt").read_text() == "mine"
    assert steps_in(read(".", f"notes-{run.id}.txt")) == [0]
    assert f"notes-{run.id}.txt" in notices(caplog)[0]


def test_a_link_in_the_runs_folder_is_not_followed(caplog):
    Path("run").mkdir()
    FILE.symlink_to(Path("elsewhere").absolute())
    with bt.Run([bt.Jsonl()], dir="run"):
        pass
    assert not Path("elsewhere").exists()
    assert "not a plain file" in notices(caplog)[0]


def test_diagnose_finds_a_path_that_cannot_work(tmp_path):
    Path("file").touch()
    assert "not a plain file" in bt.Jsonl(path=tmp_path).diagnose()[0]
    assert "is not a folder" in bt.Jsonl(path="file/log.jsonl").diagnose()[0]
    assert not bt.Jsonl(path="new/log.jsonl").diagnose()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
