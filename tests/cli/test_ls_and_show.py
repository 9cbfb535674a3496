import contextlib
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from rich.cells import cell_len

import burn_telemetry as bt
from tests.compare.making import NAN, make_job
from tests.probes import Probe, python, raising

HOSTILE = "a\x1b[2Jb\x1b]0;title\x07[bold red]:smile:\u202e\nc"
COLOUR = re.compile(r"\x1b\[[\d;]*m")


@pytest.fixture
def terminal(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    return lambda width: monkeypatch.setenv("COLUMNS", str(width))


def test_ls_lists_every_job_in_order(cli, sweep):
    rows = cli("ls", sweep, "--json").json
    assert [row["job"] for row in rows] == list(range(8))
    assert [row["status"] for row in rows[3:]] == [
        "finished",
        "failed",
        "killed",
        "preempted",
        "not_started",
    ]
    assert [row["dir"] for row in rows] == [
        *(str(sweep.resolve() / str(n)) for n in range(7)),
        None,
    ]
    assert cli("ls", sweep).row("killed")[:3] == ["lr=1.0,seed=1", "killed", "1"]
    assert len(cli("ls", sweep / "0", sweep / "1", sweep / "0", "--json").json) == 2


def test_a_run_that_really_was_killed(cli):
    python(
        """
        run = bt.Run([bt.Jsonl(), bt.Memory()], dir="r", name="victim")
        run.log({"loss": 0.5}, 1)
        run.flush()
        run.log({"loss": 0.25}, 2)
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    (row,) = cli("ls", ".", "--json").json
    assert (row["name"], row["status"], row["steps"]) == ("victim", "killed", 2)
    assert "burn-telemetry sync" in cli("show", "r").out
    assert cli("sync", "r").code == 0
    answer = cli("show", "r")
    assert answer.row("jsonl")[-1] == "complete"
    assert "burn-telemetry sync" not in answer.out


def test_show_has_status_error_config_and_environment(cli, sweep):
    answer = cli("show", sweep / "4")
    assert answer.out.startswith("lr=1.0,seed=0  failed\n")
    assert "Traceback (most recent call last):" in answer.out
    assert answer.row("model.width") == ["model.width", "32"]
    data = cli("show", sweep / "4", "--json").json
    assert data["environment"]["python"] in answer.out
    assert data["config"] == {"lr": 1.0, "seed": 0, "model": {"width": 32}}
    assert data["metrics"]["val/loss"].items() >= {"min": 0.001, "points": 2, "goal": "min"}.items()
    cli("show", sweep).assert_refused("several runs")
    cli("show", sweep / "4", "--rank", 3).assert_refused("rank 3")


def test_show_gives_each_destinations_backlog(cli):
    stuck = Probe()
    stuck.before["write"] = raising(bt.DeliveryError("down", retry_after=float("inf")))
    with bt.Run({"good": Probe(), "stuck": stuck}, "r") as run:
        for step in range(100):
            run.log({"loss": 0.5}, step)
    good, behind = cli("show", "r", "--json").json["destinations"]
    assert (good["key"], good["complete"], good["backlog_bytes"]) == ("good", True, 0)
    assert (behind["key"], behind["complete"]) == ("stuck", False)
    assert behind["backlog_bytes"] > 100 * 8
    assert cli("show", "r").row("stuck")[-1] == "behind"


def test_a_curve_keeps_its_one_spike(cli):
    make_job("s", 0, {"n": 0}, [77.0 if step == 3750 else 1.0 for step in range(5000)])
    lines = cli("show", "s", "--metric", "val/*").out.splitlines()
    top, *_, bottom = plot = [line for line in lines if "│" in line]
    assert (len(plot), top.split()[0], bottom.split()[0]) == (7, "77", "1")
    spike, floor = top.partition("│")[2], bottom.partition("│")[2]
    assert len(spike.strip()) == 1
    assert len(spike) / len(floor) == pytest.approx(0.75, abs=0.02)


def test_show_uses_declared_formats_and_keeps_logging_options_short(cli):
    config = {"lr": 1, "logger": {"otel": {"endpoint": None, "timeout": 5, "logs": False}}}
    with bt.Run(dir="r", config=config) as run:
        run.define("accuracy", format=".0%")
        run.define("tiny", format=".1f")
        for value in (0.25, 0.75):
            run.log({"accuracy": value, "tiny": value / 1000})
    answer = cli("show", "r")
    assert re.findall(r"(\S+) │", answer.out) == ["75%", "25%", "0.00075", "0.00025"]
    assert answer.row("logger.otel") == ["logger.otel", "timeout=5", "logs=false"]


def test_show_takes_any_values(cli):
    with bt.Run(dir="r") as run:
        run.define("wide", format=".2f")
        for wide in (-1.7e308, 1.7e308):
            run.log({"wide": wide, "nan": NAN, "flat": 1, "huge": 2**64 - 1, "note": "text"})
        run.log({"picture": bt.Image(np.zeros((4, 4)))})
    assert cli("show", "r").row("note") == ["note", "2", "logged"]
    metrics = cli("show", "r", "--json").json["metrics"]
    assert (metrics["nan"]["last"], metrics["huge"]["max"]) == (None, 2**64 - 1)


@pytest.mark.parametrize("command", [["ls"], ["show"], ["compare"], ["compare", "--over", "n"]])
def test_a_terminal_cannot_obey_users_text(cli, terminal, command):
    terminal(400)
    make_job("s", 0, {"n": 0, HOSTILE: HOSTILE}, [0.5, 0.4], name=HOSTILE)
    out = cli(command[0], "s", *command[1:]).out
    assert COLOUR.search(out)
    assert not re.search("[\x1b\x07\u202e]", COLOUR.sub("", out))
    assert "[bold red]:smile:" in out


@pytest.mark.parametrize("width", [40, 60, 80])
def test_tables_fit_a_narrow_terminal_and_keep_the_numbers(cli, terminal, width):
    terminal(width)
    make_job("s", 0, {"模型": "宽" * 50, "lr": 0.1}, [0.12345])
    make_job("s", 1, {"模型": "narrow" * 20, "lr": 0.2}, [0.5], "failed")
    ranked, unranked = COLOUR.sub("", cli("compare", "s").out).split("\n\n")[1:3]
    listed = COLOUR.sub("", cli("ls", "s").out).split("\n\n")[0]
    assert max(map(cell_len, f"{ranked}\n{unranked}\n{listed}".splitlines())) <= width
    assert "0.12345" in ranked
    assert "finished" in listed


def test_a_pipe_gets_whole_lines_in_its_own_encoding():
    make_job("s", 0, {"n": 0}, [0.5, 0.4], name="é" + "x" * 110)
    done = subprocess.run(
        [Path(sys.executable).with_name("burn-telemetry"), "show", "s"],
        env={**os.environ, "PYTHONIOENCODING": "ascii", "COLUMNS": "30"},
        capture_output=True,
        check=True,
    )
    assert done.stdout.startswith(b"\\xe9" + b"x" * 110 + b"  finished\n")
    assert b"|**" in done.stdout


def test_show_lists_each_attempt(cli):
    with contextlib.suppress(MemoryError), bt.Run(dir="r", name="r") as run:
        for step in range(10):
            run.log({"loss": 1}, step)
        raise MemoryError("too large")
    with bt.Run(dir="r", name="r") as run:
        for step in range(5, 20):
            run.log({"loss": 1}, step)
    first, second = cli("show", "r", "--json").json["attempts"]
    assert (first["steps"], first["cause"]) == ([0, 9], "MemoryError: too large")
    assert (second["steps"], second["status"]) == ([5, 19], "finished")
    assert {"commit", "overrides"} <= set(first)
    assert {platform.node(), "9", "MemoryError:"} <= set(cli("show", "r").row("failed"))


def test_a_run_that_is_continued_from_a_bucket_has_one_name(cli, monkeypatch):
    home = Path.cwd()
    options = {"name": "${run_name:}", "id": "x", "dir": "r", "remote": (home / "bucket").as_uri()}
    names = []
    for machine in (home / "first", home / "second"):
        machine.mkdir()
        monkeypatch.chdir(machine)
        cfg = OmegaConf.create({"telemetry": options, "weights": "saved/${run_name:}"})
        with bt.start(cfg) as run:
            names.append((run.name, cfg.weights))
    assert names == [("x", "saved/x")] * 2
    answer = cli("show", "r")
    assert "name=" not in answer.out
    assert "id=x" in answer.row("telemetry")


def test_show_prints_text_and_alerts(cli):
    with bt.Run(dir="r") as run:
        for step in range(5):
            run.log({"sample": f"once upon{step}\na time\x1b", "loss": 1}, step)
        run.alert("the disk is slow")
    out = cli("show", "r").out
    assert "sample, step 4  once upon4\n  a time\\x1b" in out
    assert ("upon0" in out, "the disk is slow" in out) == (False, True)
    assert len(cli("show", "r", "--metric", "sample", "--json").json["text"]["sample"]) == 5


def test_a_running_run_says_how_long_ago_its_last_step_was(cli, monkeypatch):
    with bt.Run(dir="r") as run:
        run.log({"loss": 1})
        later = types.SimpleNamespace(time=lambda: time.time() + 605)
        monkeypatch.setattr("burn_telemetry._compare.wording.time", later)
        for command in ("ls", "show"):
            assert "10 min ago" in cli(command, "r").out
    assert " ago" not in cli("ls", "r").out


def test_show_follows_a_pipeline_back_after_an_alias_and_the_folder_have_moved(cli):
    source = Path("weights")
    source.write_text("raw data")
    for stage in ("pre", "tune", "eval"):
        with bt.Run(dir=f"all/{stage}", name=stage) as run:
            run.use_artifact(source)
            Path("weights").write_text(stage)
            run.log_artifact("weights", f"{stage}-1.pt", metadata={"loss": 0.2})
            run.alias(f"{stage}-1.pt", "best")
        source = run.dir / "artifacts/best"
    with bt.Run(dir="all/pre", resume="always") as run:
        run.log_artifact("weights", "pre-2.pt")
        run.alias("pre-2.pt", "best", overwrite=True)
    Path("all").rename("moved")
    (tune,) = cli("show", "moved/eval", "--json").json["inputs"]
    (pre,) = tune["inputs"]
    assert (tune["run"], pre["run"], pre["inputs"][0]["run_id"]) == ("tune", "pre", None)
    assert pre["digest"].endswith(hashlib.sha256(b"pre").hexdigest())
    out = cli("show", "moved/eval").out
    assert ("  from pre-1.pt of pre (" in out, "loss=0.2" in out) == (True, True)
    shutil.rmtree("moved/pre")
    assert "no longer at" in cli("show", "moved/eval").out


def test_show_says_what_a_backend_refused(cli):
    picky = Probe()
    picky.before["write"] = raising(bt.DeliveryError("HTTP 400: too old", permanent=True))
    with bt.Run({"picky": picky}, "r") as run:
        run.log({"loss": 0.5})
    out = cli("show", "r").out
    assert ("too old" in out, "--retry-refused" in out, "complete" in out) == (True, True, False)
    (facts,) = cli("show", "r", "--json").json["destinations"]
    assert (facts["complete"], facts["refused"] > 0) == (False, True)
    assert "too old" in facts["state"]
