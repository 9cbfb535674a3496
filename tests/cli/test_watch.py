import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compare.making import make_job, open_job, plan
from tests.probes import wait_for

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def watching(*words, **environment):
    command = [sys.executable, "-m", "burn_telemetry", *words, "--watch", "--interval", "0.02"]
    with open("out", "w") as out, open("err", "w") as err:
        process = subprocess.Popen(
            command,
            stdout=out,
            stderr=err,
            env={**os.environ, **environment},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_to_see(text):
    wait_for(lambda: text in Path("out").read_text(errors="replace"))


def test_compare_follows_a_sweep_from_before_its_first_job_to_its_end():
    Path("s").mkdir()
    with watching("compare", "s", "--metric", "val/loss", "--json") as process:
        wait_to_see("[]")
        plan("s", [{"n": 0}, {"n": 1}])
        make_job("s", 0, {"n": 0}, [0.5, 0.5])
        wait_to_see("not_started")
        with open_job("s", 1, {"n": 1}) as run:
            for loss in (0.75, 0.125):
                run.log({"val/loss": loss})
                wait_to_see(f'"best": {loss}')
        assert process.wait(120) == 0
    lines = Path("out").read_text().splitlines()
    assert [(row["name"], row["rank"]) for row in json.loads(lines[-1])] == [("n=1", 1), ("n=0", 2)]
    assert all(line != following for line, following in itertools.pairwise(lines))


@pytest.mark.parametrize("command", ["ls", "show"])
def test_a_terminal_is_redrawn_in_place(command):
    run = open_job("s", 0, {"n": 0})
    with watching(command, "s", FORCE_COLOR="1", TERM="xterm") as process:
        wait_to_see("running")
        run.close()
        assert process.wait(120) == 0
    drawn, _, final = Path("out").read_text().rpartition("\x1b[2K")
    assert "running" in drawn
    assert "finished" in final


def test_ctrl_c_ends_it_without_a_traceback():
    plan("s", [{"n": 0}])
    with watching("ls", "s") as process:
        wait_to_see("not_started")
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert "Traceback" not in Path("err").read_text()


def test_a_finished_sweep_is_shown_once(cli):
    make_job("s", 0, {"n": 0}, [0.5])
    assert cli("compare", "s", "--watch") == cli("compare", "s")
    cli("compare", "s", "--watch", "--metric", "x").assert_refused("'x'")
