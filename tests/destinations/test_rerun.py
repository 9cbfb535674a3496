import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rerun_cli

import burn_telemetry as bt
from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.rerun import viewer
from tests.destinations.files import curve, free_port, is_listening, log_steps, running, start, sync
from tests.probes import notices, python, wait_for
from tests.readers.rerun import read, read_file, reader, rows
from tests.readers.tensorboard import document

RERUN = Path(rerun_cli.__file__).with_name("rerun")


@pytest.fixture(autouse=True)
def _own_settings(tmp_path, monkeypatch):
    """Rerun's programs keep their settings here, and send no usage data."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    subprocess.run([RERUN, "analytics", "disable"], check=True, capture_output=True)


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not make a viewer look mute."""
    monkeypatch.setattr(viewer, "_MUTE_AFTER", 50.0)


@contextlib.contextmanager
def server(port, path):
    """Rerun's own server, which saves what it receives."""
    with running(RERUN, "--port", port, "--save", path) as process:
        wait_for(lambda: is_listening(port))
        yield process


def wait_until_received(path, points, status):
    def arrived():
        with contextlib.suppress(RuntimeError, OSError):  # the server is still writing
            held = read_file(path)
            return (held.points.get("train/loss"), held.status) == (points, status)

    wait_for(arrived)


def layout(path):
    """Each view's name and contents, and the time panel, in the file's last blueprint."""
    source, versions = reader(path), []
    for store in source.blueprints():
        cells = {}
        for chunk in source.stream(store=store):
            entity = chunk.entity_path.removesuffix("/ViewContents")
            cells.setdefault(entity, {}).update(chunk.to_record_batch().to_pylist()[-1])
        versions.append(cells)
    cells = max(versions, key=lambda cells: cells["/viewport"]["rerun.controls.RowId"])
    views = {
        cell["ViewBlueprint:display_name"][0]: cell["ViewContents:query"]
        for cell in cells.values()
        if "ViewContents:query" in cell
    }
    panel = cells["/time_panel"]
    return views, {name: panel.get(f"TimePanelBlueprint:{name}") for name in ("timeline", "fps")}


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


def test_no_room_for_the_index_leaves_a_complete_file():
    done = python(
        """
        import resource
        import numpy as np

        with bt.Run([bt.Rerun(path="out.rrd")], "run", close_timeout=120) as run:
            run.log({"train/loss": 0, "noise": np.random.default_rng(0).random(50_000)})
            run.flush()
            limit = os.path.getsize("out.rrd") + 4000
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        """
    )
    assert done.returncode == 0, done.stderr
    assert "is complete but has no index" in done.stderr
    held = read_file("out.rrd")
    assert (held.points, held.status) == ({"train/loss": [(0, 0)]}, "finished")
    assert not list(Path().glob(".*.draft"))


@pytest.mark.usefixtures("patient")
def test_a_viewer_that_dies_and_comes_back_gets_everything(caplog):
    port = free_port()
    with server(port, "first.rrd") as first, start(bt.Rerun(connect=f"127.0.0.1:{port}")) as run:
        log_steps(run, range(5))
        assert run.flush()
        wait_until_received("first.rrd", curve(range(5)), None)
        assert not notices(caplog)
        first.kill()
        first.wait()
        log_steps(run, range(5, 10))
        assert run.flush()
        assert read("run").points["train/loss"] == curve(range(10))
        with server(port, "second.rrd"):
            run.close()
            wait_until_received("second.rrd", curve(range(10)), "finished")
    (notice,) = notices(caplog)
    assert f"cannot reach the viewer at rerun+http://127.0.0.1:{port}/relay" in notice
    assert "loss" in layout("second.rrd")[0]


@pytest.mark.usefixtures("patient")
def test_sync_sends_what_an_absent_viewer_missed(caplog):
    port = free_port()
    destination = bt.Rerun(connect=str(port))
    assert "no viewer answers" in destination.diagnose()[0]
    with start(destination) as run:
        log_steps(run, range(5))
    assert "burn-telemetry sync" in notices(caplog)[-1]
    assert read("run").status == "finished"
    with server(port, "late.rrd"):
        assert not destination.diagnose()
        assert sync("run", "--trust") == 0
        wait_until_received("late.rrd", curve(range(5)), "finished")
    assert read("run").points["train/loss"] == curve(range(5))


def test_a_mute_viewer_harms_neither_the_file_nor_the_exit():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        done = python(
            """
            from burn_telemetry._destinations.rerun import viewer

            viewer._MUTE_AFTER = 1.0
            with bt.Run([bt.Rerun(connect=sys.argv[1])], "run", close_timeout=120) as run:
                run.log({"train/loss": 0})
            """,
            mute.getsockname()[1],
        )
    assert done.returncode == 0
    assert "it does not answer" in done.stderr
    held = read("run")
    assert (held.points, held.status) == ({"train/loss": [(0, 0)]}, "finished")


def test_the_relay_does_not_outlive_a_killed_run():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        done = python(
            """
            import time

            destination = bt.Rerun(connect=sys.argv[1])
            run = bt.Run([destination], "run")
            while not getattr(getattr(destination, "_viewer", None), "_sent", 0):
                time.sleep(0.01)
            print(destination._viewer._relay.pid, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
            """,
            mute.getsockname()[1],
        )

        def is_gone():
            try:
                return ") Z" in Path(f"/proc/{int(done.stdout)}/stat").read_text()
            except OSError:
                return True

        wait_for(is_gone)


@pytest.mark.usefixtures("patient")
def test_spawn_starts_one_viewer_for_all_runs(monkeypatch, caplog):
    # The real program, saving what it would show.
    Path("viewer").write_text(f'#!/bin/sh\necho $$ >> pids\nexec "{RERUN}" "$@" --save shown.rrd')
    Path("viewer").chmod(0o755)
    monkeypatch.setenv("RERUN_CLI_PATH", os.path.abspath("viewer"))
    monkeypatch.setenv("DISPLAY", "unused")
    port = free_port()
    try:
        for number in range(2):
            with start(bt.Rerun(spawn=True, connect=str(port)), f"run{number}") as run:
                log_steps(run, [number])
        wait_until_received("shown.rrd", curve(range(2)), "finished")
    finally:
        pids = Path("pids").read_text().split()
        for pid in pids:
            os.kill(int(pid), signal.SIGKILL)
    assert (len(pids), notices(caplog)) == (1, [])


def test_spawn_without_a_screen_says_so_once(monkeypatch, caplog):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    destination = bt.Rerun(spawn=True, connect=str(free_port()))
    assert "needs a screen" in destination.diagnose()[0]
    with start(destination) as run:
        run.log({"loss": 1})
    (notice,) = notices(caplog)
    assert "there is no screen" in notice
    assert read("run").status == "finished"


def test_the_variable_that_switches_rerun_off_is_named(monkeypatch, caplog):
    monkeypatch.setenv("RERUN", "off")
    start(bt.Rerun()).close()
    assert "the variable RERUN switches it off" in notices(caplog)[0]


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (True, "rerun+http://127.0.0.1:9876/relay"),
        ("false", None),
        (1234, "rerun+http://127.0.0.1:1234/relay"),
        ("laptop", "rerun+http://laptop:9876/relay"),
        ("http://[::1]:5/", "rerun+http://[::1]:5/relay"),
        ("rerun+https://example.com/proxy", "rerun+https://example.com:443/proxy"),
    ],
)
def test_connect_as_people_type_it(typed, url):
    assert bt.Rerun(connect=typed).connect == url


@pytest.mark.parametrize("typed", ["ftp://host", "host:port", "host/other", "a b", ["host"]])
def test_an_address_that_cannot_work_is_refused(typed):
    with pytest.raises(bt.ConfigError, match="use host:port"):
        bt.Rerun(connect=typed)


def test_what_leaves_the_runs_folder_is_a_hazard(tmp_path):
    options = [{}, {"spawn": True}, {"connect": "host"}, {"path": "../out.rrd"}]
    hazards = [bt.Rerun(**given).needs_trust(tmp_path) for given in options]
    assert [hazard is not None for hazard in hazards] == [False, True, True, True]
