import contextlib
import json
import math
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

import burn_telemetry as bt
from burn_telemetry._destinations.tensorboard.events import ScalarRow
from tests.destinations.files import (
    curve,
    free_port,
    full_disk,
    is_listening,
    log_steps,
    running,
    start,
)
from tests.probes import wait_for
from tests.readers.tensorboard import accumulate, document, hparams, read, read_folder


@given(
    st.integers(-(2**63), 2**63 - 1),
    st.dictionaries(
        st.text(min_size=1, max_size=150), st.floats() | st.integers(-(2**63), 2**64), min_size=1
    ),
)
def test_a_row_is_what_protobuf_would_write(step, row):
    record = ScalarRow(list(row)).record(1.5, step, tuple(row.values()))
    size, event = record[:8], record[12:-4]
    assert int.from_bytes(size, "little") == len(event)
    assert int.from_bytes(record[8:12], "little") == masked_crc32c(size)
    assert int.from_bytes(record[-4:], "little") == masked_crc32c(event)
    parsed = Event.FromString(event)
    assert (parsed.wall_time, parsed.step) == (1.5, step)
    assert [value.tag for value in parsed.summary.value] == list(row)
    with np.errstate(over="ignore"):
        wanted = np.array(list(row.values()), float).astype(np.float32)
    np.testing.assert_array_equal([value.simple_value for value in parsed.summary.value], wanted)


def test_hyperparameters_hold_config_parameters_and_provenance():
    config = {"lr": 0.1, "model": {"widths": [8, 4], "head": None, "bias": True}, "seed": 2**63 + 1}
    with start(bt.TensorBoard(), config=config) as run:
        run.log_params({"size": 1, "limit": math.inf})
        run.log({"loss": 1})
        run.flush()
        assert hparams("run/events")["size"] == 1
        run.log_params({"size": 2})
    found = hparams("run/events")
    assert {name: v for name, v in found.items() if not name.startswith("~environment/")} == {
        "lr": 0.1,
        "model/widths": "[8, 4]",
        "model/bias": True,
        "seed": str(2**63 + 1),
        "size": 2,
        "limit": "inf",
    }
    environment = bt.load("run").environment
    assert found["~environment/python"] == environment["python"]
    (text,) = accumulate("run/events").Tensors("_run/environment")
    assert document(text.tensor_proto.string_val[0].decode()) == environment


def test_the_config_text_starts_with_the_programs_own_settings():
    start(bt.TensorBoard(), config={"logger": {"a": 1}, "seed": 0, "lr": 1}).close()
    assert list(read("run").config) == ["seed", "lr", "logger"]


def test_a_failure_comes_with_its_traceback():
    with pytest.raises(ZeroDivisionError), start(bt.TensorBoard()):
        raise ZeroDivisionError("no batches")
    (text,) = accumulate("run/events").Tensors("_run/status")
    assert text.tensor_proto.string_val[0].startswith(b"failed\n\n```\nTraceback")
    assert b"ZeroDivisionError: no batches" in text.tensor_proto.string_val[0]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", ">f8"])
def test_a_tensor_is_a_tensor_and_a_histogram(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    with start(bt.TensorBoard()) as run:
        run.log({"w": array.T})
    values = read("run").values
    assert values["w"][0][1].data.tolist() == array.T.tolist()
    assert sum(values["w/histogram"][0][1].counts) == 6


def test_stages_get_folders_and_share_tags():
    with start(bt.TensorBoard(split_stages=True)) as run:
        run.define("bleu", stage="test")
        run.define("odd", stage="../up")
        run.log({"train/loss": 1, "train/acc": 2, "val/loss": 3, "lr": 4, "val/text": "hi"})
        run.log({"eval/loss": 5, "bleu": 6, "odd": 7}, 0)
    folders = {str(p.parent.relative_to("run/events")) for p in Path().rglob("*tfevents*")}
    assert {folder: read_folder(f"run/events/{folder}").points for folder in folders} == {
        ".": {"lr": [(0, 4)]},
        "train": {"loss": [(0, 1)], "acc": [(0, 2)]},
        "eval": {"loss": [(0, 3)], "eval/loss": [(0, 5)]},
        "test": {"bleu": [(0, 6)]},
        "_up": {"odd": [(0, 7)]},
    }
    assert read_folder("run/events/eval").values == {"text": [(0, "hi")]}


def test_a_batch_reaches_all_stages_or_none():
    with start(bt.TensorBoard(split_stages=True)) as run, full_disk("/eval/") as failures:
        run.log({"train/loss": 1, "val/loss": 2})
        run.flush(0)
        wait_for(lambda: len(failures) >= 2)
    assert read_folder("run/events/train").points == {"loss": [(0, 1)]}
    assert read_folder("run/events/eval").points == {"loss": [(0, 2)]}


def test_changing_split_stages_on_resume_leaves_one_copy():
    for split, steps in [(True, range(3)), (False, range(3, 5))]:
        with start(bt.TensorBoard(split_stages=split)) as run:
            log_steps(run, steps)
            run.close("preempted")
    assert len(list(Path().rglob("*tfevents*"))) == 1
    assert read("run").points == {"train/loss": curve(range(5))}


def test_another_writers_folder_is_left_to_it():
    Path("logs").mkdir()
    Path("logs/events.out.tfevents.1.host").write_bytes(b"")
    with start(bt.TensorBoard(dir="logs")) as run:
        run.log({"loss": 1})
    assert read_folder("logs/trial").points == {"loss": [(0, 1)]}


def test_links_follow_a_reused_and_moved_folder():
    for place, steps in [("elsewhere", range(3)), (None, range(3, 5))]:
        with start(bt.TensorBoard(dir=place, links=True, split_stages=True)) as run:
            log_steps(run, steps)
            run.close("preempted")
        assert read_folder("run/train").points == {"loss": curve(range(steps.stop))}
    shutil.move("run", "moved")
    assert read_folder("moved/train").points == {"loss": curve(range(5))}


def test_links_never_replace_the_files_themselves():
    with start(bt.TensorBoard(dir="run", links=True)) as run:
        run.log({"loss": 1})
    assert read_folder("run").points == {"loss": [(0, 1)]}


def test_an_events_folder_that_leads_elsewhere_is_a_hazard(tmp_path):
    assert bt.TensorBoard().needs_trust(tmp_path) is None
    os.symlink(tmp_path.parent, "events")
    assert "outside" in bt.TensorBoard().needs_trust(tmp_path)


def test_a_flush_interval_must_be_positive():
    with pytest.raises(bt.ConfigError, match="flush_interval must be above 0"):
        bt.TensorBoard(flush_interval=0)


def test_boxes_and_masks_are_drawn_in():
    pixels = np.zeros((40, 40, 3), np.uint8)
    with start(bt.TensorBoard()) as run:
        run.log({"seen": bt.Image(pixels, boxes=[{"xyxy": [4, 4, 30, 30], "label": "cat"}])})
    ((_, image),) = read("run").values["seen"]
    assert image.data[20, 4].any()
    assert not image.data[36, 36].any()


def test_an_alert_is_a_text():
    with start(bt.TensorBoard()) as run:
        log_steps(run, range(3))
        run.alert("*look*")
    (text,) = accumulate("run/events").Tensors("_run/alerts")
    assert b"warning: *look*" in text.tensor_proto.string_val[0]


def test_steps_that_keep_going_back_do_not_swell_the_file():
    with start(bt.TensorBoard()) as run:
        for step in range(60, 0, -1):
            log_steps(run, [step])
            run.flush()
    assert read("run").points["train/loss"] == curve(range(1, 61))
    with start(bt.TensorBoard(), "plain") as run:
        log_steps(run, range(1, 61))
    swollen, plain = (next(Path(f).rglob("*tfevents*")).stat().st_size for f in ("run", "plain"))
    assert swollen < plain + 60 * 50 * 8


class Served:
    """A real TensorBoard on a port of its own."""

    def __init__(self, fast="true"):
        self._port, self._fast = free_port(), fast

    @contextlib.contextmanager
    def serving(self, folder):
        command = (sys.executable, "-m", "tensorboard.main", "--logdir", folder)
        address = ("--host", "127.0.0.1", "--port", self._port)
        with running(*command, *address, "--load_fast", self._fast, "--reload_interval", 1):
            yield
        wait_for(lambda: not is_listening(self._port))

    def get(self, route, **query):
        url = f"http://127.0.0.1:{self._port}/data/plugin/{route}?{urlencode(query)}"
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
                return json.load(response)
        except OSError:
            return []

    def points(self, tag, run="events"):
        return [(step, value) for _, step, value in self.get("scalars/scalars", run=run, tag=tag)]

    def trials(self, **request):
        request = {"allowedStatuses": ["STATUS_SUCCESS"], "sliceSize": 9, **request}
        return (self.get("hparams/session_groups", request=json.dumps(request)) or {}).get(
            "sessionGroups", []
        )


@pytest.mark.slow
@pytest.mark.parametrize("fast", ["true", "false"])
def test_the_real_tensorboard_shows_a_resumed_run(fast):
    board = Served(fast)
    get, points = board.get, board.points
    with start(bt.TensorBoard(), config={"lr": 0.5}) as run:
        run.define("train/loss", unit="nats", goal="min")
        run.log({"image": bt.Image(np.zeros((4, 4))), "w": np.ones((2, 2))}, 0)
        log_steps(run, range(10))
        log_steps(run, [2, 4], name="score")
        run.close("preempted")
    wanted = curve(range(5)) + curve(range(5, 8), 100)
    with board.serving("run"):
        wait_for(lambda: points("train/loss") == curve(range(10)))
        with start(bt.TensorBoard(), config={"lr": 0.5}) as run:
            run.log_params({"late": "yes"})
            log_steps(run, range(5, 8), 100)
        wait_for(lambda: points("train/loss") == wanted)

    with board.serving("run"):
        wait_for(lambda: get("text/text", run="events", tag="_run/status"))
        assert (points("train/loss"), points("score")) == (wanted, curve([2, 4]))
        assert "nats" in get("scalars/tags")["events"]["train/loss"]["description"]
        assert list(get("images/tags")["events"]) == ["image"]
        assert list(get("histograms/tags")["events"]) == ["w/histogram"]
        (status,) = get("text/text", run="events", tag="_run/status")
        assert status["text"].count("finished") == 1
        (trial,) = board.trials()
    assert (trial["hparams"]["lr"], trial["hparams"]["late"]) == (0.5, "yes")
    finals = {metric["name"]["tag"]: metric["value"] for metric in trial["metricValues"]}
    assert finals == {"train/loss": 107, "score": 4}


@pytest.mark.slow
def test_the_default_loader_shows_what_load_shows():
    with start(bt.TensorBoard(), "runs/a") as run:
        log_steps(run, range(9, 100, 10), name="val/loss")
        run.close("preempted")
    with start(bt.TensorBoard(), "runs/a") as run:
        log_steps(run, [0, 109, 119], name="val/loss")
        for number in range(5):
            run.log({"log": f"line{number}"}, 119)
            run.flush()
        for step in (30, 10, 20):
            run.log({"score": step, "beside": -step}, step)
            run.flush()
        run.log({"beside": 1}, 40)
    for number, clip in enumerate([None, 0.5, 1, 2]):
        with start(bt.TensorBoard(), f"runs/clip{number}", config={"clip": clip}) as run:
            run.log({"loss": 1})

    board = Served()
    with board.serving("runs"):
        wait_for(lambda: len(board.trials()) == 5)
        wait_for(lambda: board.get("text/text", run="a/events", tag="_run/status"))
        assert board.points("val/loss", "a/events") == curve([0, *range(9, 120, 10)])
        assert board.points("score", "a/events") == curve([10, 20, 30])
        assert board.points("beside", "a/events") == [(10, -10), (20, -20), (30, -30), (40, 1)]
        (lines,) = board.get("text/text", run="a/events", tag="log")
        assert re.findall(r"line(\d)", lines["text"]) == list("01234")
        columns = board.get("hparams/experiment", request="{}")["hparamInfos"]
        (clip,) = (column for column in columns if column["name"] == "clip")
        column = {"hparam": "clip", "filterInterval": clip["domainInterval"]}
        rows = board.trials(colParams=[{**column, "excludeMissingValues": True}])
    assert sorted(row["hparams"]["clip"] for row in rows) == [0.5, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("fast", ["true", "false"])
def test_the_real_tensorboard_shows_values_that_were_edited_in_place(fast, monkeypatch):
    monkeypatch.setattr("burn_telemetry._delivery.restating._FEW_ROWS", 0)
    with start(bt.TensorBoard()) as run:
        for step in range(900):
            run.log({"loss": step, "acc": step}, step)
        run.close("preempted")
    with start(bt.TensorBoard()) as run:
        run.log({"loss": -1.0}, 0)
        run.rewind(2, names=["acc"])
    board = Served(fast)
    with board.serving("run"):
        wait_for(lambda: board.get("text/text", run="events", tag="_run/status"))
        loss = board.points("loss")
        assert loss == [(0, -1.0), *curve(range(1, 900))]
        assert board.points("acc") == curve([0, 1])
