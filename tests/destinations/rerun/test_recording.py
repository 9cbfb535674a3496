"""The file, through Rerun's own reader."""

import contextlib
import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.rerun import rrd
from burn_telemetry.integrations.logging import TelemetryHandler
from tests.destinations.files import curve, log_steps, start, sync
from tests.probes import notices, python
from tests.readers.rerun import RERUN, layout, read, read_file, reader, rows
from tests.readers.tensorboard import document


def test_every_clock_is_a_timeline():
    counters = {"token": 2**40, "step": 7, "hours": 1.6, "flops": 1e30}
    with start(bt.Rerun(timeline="token")) as run:
        run.log({"loss": 0.1, "note": "hi"}, 3, epoch=2, counters=counters)
    logged_at = bt.load("run").series("loss").time[0]
    for name in ("loss", "note"):
        (row,) = rows("run/rerun.rrd")[name]
        clocks = [row[clock] for clock in ("step", "epoch", "token", "counter/step", "hours")]
        assert clocks == [3, 2, 2**40, 7, 2]
        assert row["flops"] > 2**62
        assert row["wall_time"] / 1e9 == pytest.approx(logged_at, abs=1e-6, rel=0)
    assert layout("run/rerun.rrd")[1] == {"timeline": ["token"], "fps": [2**40 // 10]}


def test_an_unknown_timeline_is_named(caplog):
    with start(bt.Rerun(timeline="tokens")) as run:
        run.log({"loss": 1})
    assert layout("run/rerun.rrd")[1] == {"timeline": ["step"], "fps": None}
    assert "no timeline 'tokens'" in notices(caplog)[0]


def test_a_name_in_calls_of_several_shapes_keeps_its_order():
    with start(bt.Rerun()) as run:
        for step in range(9):
            run.log({f"other{step % 3}": 0, "train/loss": step}, step)
    assert read("run").points["train/loss"] == curve(range(9))


def test_stages_are_paths_and_share_a_plot():
    with start(bt.Rerun()) as run:
        run.define("val/loss", unit="nats", goal="min")
        run.define("bleu", stage="test")
        run.log({"train/loss": 1, "val/loss": 2, "eval/loss": 3, "bleu": 4})
        run.flush()
        run.log({"val/digit": bt.Image(np.zeros((1, 3), np.uint8))})
    held = read("run")
    assert set(held.points) == {"train/loss", "valid/loss", "valid/eval/loss", "test/bleu"}
    assert held.values["valid/digit"][0][1].data.shape == (1, 3, 1)
    views, _ = layout("run/rerun.rrd")
    assert views["loss (nats)"] == ["/train/loss", "/valid/loss"]
    assert {"bleu", "val/digit", "config", "status"} <= set(views)
    metrics = document(rows("run/rerun.rrd")["_run/metrics"][-1]["TextDocument:text"][0])
    assert metrics["val/loss"] == {"unit": "nats", "goal": "min"}


def test_a_caption_is_shown_under_its_image():
    with start(bt.Rerun()) as run:
        run.log({"digit": bt.Image(np.zeros((2, 2)), caption="*7* read as 1")})
    assert read("run").values["digit/caption"] == [(0, "*7* read as 1")]
    assert {"digit", "caption"} <= set(layout("run/rerun.rrd")[0])


def test_a_layout_that_fails_holds_up_nothing(monkeypatch, caplog):
    monkeypatch.delattr("rerun.blueprint.TimePanel")
    with start(bt.Rerun()) as run:
        log_steps(run, [0, 1000])
    held = read("run")
    assert (held.points["train/loss"], held.status) == (curve([0, 1000]), "finished")
    (notice,) = notices(caplog)
    assert "leaves the layout to the viewer" in notice


@pytest.mark.slow
def test_a_thousand_metrics_all_arrive_under_a_small_layout():
    destination = bt.Rerun()
    with start(destination) as run:
        usual = destination.interval
        run.log({f"m{number}": number for number in range(1000)})
        run.flush()
        assert destination.interval == 10 * usual
    assert read("run").points == {f"m{number}": [(0, number)] for number in range(1000)}
    assert len(layout("run/rerun.rrd")[0]) < 100


def test_the_file_describes_the_run_and_passes_reruns_own_check():
    with contextlib.suppress(KeyError), start(bt.Rerun(), project="digits") as run:
        run.log_params({"size": 3})
        raise KeyError("label")
    subprocess.run([RERUN, "rrd", "verify", "run/rerun.rrd"], check=True)
    (recording,) = reader("run/rerun.rrd").recordings()
    assert (recording.application_id, recording.recording_id) == ("digits", f"trial ({run.id})")
    entities = rows("run/rerun.rrd")
    assert entities["__properties"][0]["RecordingInfo:name"] == ["trial"]
    assert entities["__properties/run"][-1]["status"] == ["failed"]
    texts = {n: found[-1]["TextDocument:text"][0] for n, found in entities.items() if n[1] == "r"}
    assert document(texts["_run/params"]) == {"size": 3}
    assert document(texts["_run/environment"]) == bt.load("run").environment
    assert "KeyError: 'label'" in texts["_run/status"]


def test_a_file_that_is_not_the_runs_is_kept():
    Path("out.rrd").write_text("precious")
    Path("empty.rrd").touch()
    for number, path in enumerate(["out.rrd", "empty.rrd", "folder"]):
        start(bt.Rerun(path=path), f"run{number}").close()
    assert Path("out.rrd").read_text() == "precious"
    for path in ("out-trial.rrd", "empty.rrd", "folder/trial.rrd"):
        assert read_file(path).status == "finished"


def test_a_run_whose_id_is_part_of_anothers_leaves_that_file_alone():
    with start(bt.Rerun(path="shared")) as mine:
        log_steps(mine, range(3))
    data = Path("shared/trial.rrd").read_bytes()
    other = bt.Rerun(path="shared")
    other.open(RunInfo(id=mine.id[:1], name="trial", dir=Path("other").absolute(), started=0))
    other.close("finished")
    assert Path("shared/trial.rrd").read_bytes() == data


@pytest.mark.slow
def test_a_forked_child_can_have_a_run_after_its_parent():
    done = python(
        """
        import multiprocessing

        def job(folder):
            with bt.Run([bt.Rerun()], folder, close_timeout=120) as run:
                run.log({"train/loss": 0})

        job("parent")
        child = multiprocessing.get_context("fork").Process(target=job, args=["child"])
        child.start()
        child.join(150)
        child.kill()
        sys.exit(child.exitcode != 0)
        """
    )
    assert done.returncode == 0, done.stderr
    held = read("child")
    assert (held.points, held.status) == ({"train/loss": [(0, 0)]}, "finished")


@pytest.mark.slow
def test_the_programs_own_recording_outlives_runs():
    done = python(
        """
        import rerun as rr

        def threads():
            return len(os.listdir("/proc/self/task"))

        with bt.Run([bt.Rerun()], "before", close_timeout=120) as run:
            rr.init("own")
            rr.save("own.rrd")
            rr.log("mine", rr.Scalars(0))
            run.log({"train/loss": 0})
        rr.log("mine", rr.Scalars(1))
        before = threads()
        with bt.Run([bt.Rerun()], "after", close_timeout=120) as run:
            run.log({"train/loss": 0})
        rr.log("mine", rr.Scalars(2))
        assert threads() <= before + 2, (before, threads())  # the run's own may still be ending
        """
    )
    assert done.returncode == 0, done.stderr
    assert [row["Scalars:scalars"] for row in rows("own.rrd")["mine"]] == [[0], [1], [2]]
    assert read("before").points == read("after").points == {"train/loss": [(0, 0)]}


@pytest.mark.slow
@pytest.mark.parametrize("room", [1, 0.5])
def test_no_room_for_the_index_leaves_a_complete_file(room):
    done = python(
        """
        import resource
        import numpy as np
        from burn_telemetry._destinations.rerun.writer import RrdWriter

        def finalize(writer, finalize=RrdWriter.finalize):
            limit = int(os.path.getsize("out.rrd") * float(sys.argv[1]))
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            finalize(writer)

        RrdWriter.finalize = finalize
        with bt.Run([bt.Rerun(path="out.rrd")], "run", close_timeout=120) as run:
            for step in range(10):
                run.log({"noise": np.random.default_rng(0).random(50_000)}, 0)
            run.log({"train/loss": 0}, 0)
        """,
        room,
    )
    assert done.returncode == 0, done.stderr
    assert "is complete but has no index" in done.stderr
    held = read_file("out.rrd")
    assert (held.points, held.status) == ({"train/loss": [(0, 0)]}, "finished")
    assert not list(Path().glob(".*.draft"))


def test_the_variable_that_switches_rerun_off_is_named(monkeypatch, caplog):
    monkeypatch.setenv("RERUN", "off")
    start(bt.Rerun()).close()
    assert "the variable RERUN switches it off" in notices(caplog)[0]


def curves(folder):
    history = bt.load(folder)
    found = {name: history.series(name) for name in history.names}
    return {n: list(zip(s.step.tolist(), s.value.tolist(), strict=True)) for n, s in found.items()}


MOVES = st.tuples(st.sampled_from(["a", "b", "rewind", "rewind a", "restart"]), st.integers(0, 6))


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(MOVES, min_size=4, max_size=10))
def test_the_file_ends_with_the_curves_of_the_run(moves):
    folder = tempfile.mkdtemp(dir=".")
    run = start(bt.Rerun(), folder)
    for value, (move, step) in enumerate(moves):
        if move == "restart":
            run.close("preempted")
            run = start(bt.Rerun(), folder)
        elif move.startswith("rewind"):
            run.flush()
            run.rewind(step, move.split()[1:] or None)
        else:
            run.log({move: value}, step)
            run.log({move: value}, step + 1)
    run.close("pruned")
    held = read(folder)
    wanted = {name: sorted(points) for name, points in curves(folder).items() if points}
    assert ({name: sorted(points) for name, points in held.points.items()}) == wanted
    assert held.status == "pruned"


@pytest.mark.parametrize("offset", [0, 40, 3000, -100])
@pytest.mark.parametrize("path", [None, "out.rrd"])
def test_sync_repairs_a_damaged_file(path, offset):
    with start(bt.Rerun(path=path)) as run:
        log_steps(run, range(5))
    with open(path or "run/rerun.rrd", "r+b") as file:
        file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        file.write(bytes(100))
    assert sync("run", "--trust") == 0
    [repaired] = Path().rglob("*.rrd")
    held = read_file(repaired)
    assert (held.points, held.status) == ({"train/loss": curve(range(5))}, "finished")


def test_attached_scores_end_as_in_the_run():
    with start(bt.Rerun()) as run:
        log_steps(run, range(5), name="loss")
    for value in (1, 2):
        with bt.attach(run.dir) as attached:
            attached.log({"score": value, "loss": -1}, 3)
        assert sync("run") == 0
    held = read("run")
    assert {name: sorted(points) for name, points in held.points.items()} == curves("run")
    assert (held.points["score"], held.status) == ([(3, 2)], "finished")


def test_a_copy_of_the_run_leaves_the_longer_file_alone():
    with start(bt.Rerun(path="out.rrd")) as run:
        log_steps(run, range(5))
        run.close("preempted")
    shutil.copytree("run", "copy")
    with start(bt.Rerun(path="out.rrd")) as run:
        log_steps(run, range(5, 50))
    data = Path("out.rrd").read_bytes()
    sync("copy", "--trust")
    with start(bt.Rerun(path="out.rrd"), "copy") as run:
        log_steps(run, [5])
    assert Path("out.rrd").read_bytes() == data


def test_names_that_would_share_a_path_stay_apart():
    values = {"train/loss": 1, "loss": 2, "a//b": 3, "a/_/b": 4, "_run/status": 5}
    for step, order in enumerate([list(values), list(values)[::-1]]):
        with start(bt.Rerun()) as run:
            run.define("loss", stage="train")
            run.log({name: values[name] for name in order}, step)
            run.close("preempted")
    held = read("run")
    assert sorted(held.points.values()) == [[(0, value), (1, value)] for value in range(1, 6)]
    assert held.status == "preempted"


@pytest.mark.parametrize(
    ("project", "shown"), [("team/my project", "team-my project"), ("проект", "proekt")]
)
def test_any_project_and_name_are_taken_quietly(project, shown, capfd, caplog, recwarn):
    odd = "val/" + chr(0xDC80)
    with start(bt.Rerun(), name=odd, project=project) as run:
        run.define(odd, unit=odd)
        run.log({odd: 1, f"{odd}/note": odd}, counters={odd: 1})
    assert [store.application_id for store in reader("run/rerun.rrd").recordings()] == [shown]
    assert list(read("run").points.values()) == [[(0, 1)]]
    assert (capfd.readouterr().err, notices(caplog), recwarn.list) == ("", [], [])


def test_log_lines_and_alerts_have_their_level():
    logger = logging.Logger("app")
    with start(bt.Rerun()) as run:
        logger.addHandler(TelemetryHandler(run))
        logger.error("no such shard")
        run.alert("the disk is filling")
    entities = rows("run/rerun.rrd")
    [alert] = entities["_run/alerts"]
    assert (alert["TextLog:text"], alert["TextLog:level"]) == (
        ["user: the disk is filling"],
        ["WARN"],
    )
    assert entities["log/error"][0]["TextLog:level"] == ["ERROR"]
    assert layout("run/rerun.rrd")[0]["alerts"] == ["$origin"]


def test_data_in_an_unknown_layout_is_kept_whole(monkeypatch):
    monkeypatch.setattr(rrd, "_KNOWN_LAYOUT", b"none")
    with start(bt.Rerun()) as run:
        for step in range(3):
            log_steps(run, [step])
            assert run.flush()
    held = read("run")
    assert (held.points, held.status) == ({"train/loss": curve(range(3))}, "finished")
