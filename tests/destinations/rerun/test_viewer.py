"""Streaming to a real Rerun server, and to peers that fail."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._destinations.rerun import viewer
from tests.destinations.files import curve, free_port, is_listening, log_steps, running, start, sync
from tests.probes import notices, python, wait_for
from tests.readers.rerun import RERUN, layout, read, read_file

pytestmark = pytest.mark.slow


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
            while not getattr(getattr(destination, "_viewer", None), "_relay", None):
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
