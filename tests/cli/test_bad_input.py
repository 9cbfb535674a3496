import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compare.making import journal_of, make_job, spoil

COMMANDS = [["ls"], ["show"], ["compare"], ["report", "-o", "x.html"], ["export", "-o", "x.csv"]]
every_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda words: words[0])


def from_the_future(run_dir):
    path = Path(run_dir, "journal/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))


@every_command
def test_a_missing_or_empty_folder_or_a_newer_format_gets_one_line(cli, command):
    cli(*command, "nowhere").assert_refused("no folder nowhere")
    cli(*command, "~nobody-at-all").assert_refused("no folder ~nobody-at-all")
    Path("empty/journal").mkdir(parents=True)
    cli(*command, "empty").assert_refused("no run", "empty")
    Path("file").touch()
    cli(*command, "file").assert_refused("not a folder")
    from_the_future(make_job("new", 0, {"n": 0}, [1.0]))
    cli(*command, "new").assert_refused("version 99", "upgrade")
    assert not list(Path().glob("*x.*"))


@pytest.mark.parametrize("command", COMMANDS[1:], ids=lambda words: words[0])
def test_an_unknown_metric_gets_a_near_match(cli, sweep, command):
    cli(*command, sweep / "0", "--metric", "val/los").assert_refused("'val/los'", "'val/loss'")


def test_a_newer_run_fails_the_command_without_hiding_the_others(cli, sweep):
    from_the_future(shutil.copytree(sweep, "s") + "/1")
    answer = cli("compare", "s", "--json")
    assert (answer.code, answer.err.count("\n"), len(answer.json)) == (1, 1, 8)
    assert answer.json[0]["name"] == "lr=0.01,seed=0"
    cli("ls", "s/1", "--watch").assert_refused("version 99")


def test_damaged_runs_are_flagged_and_hide_no_other(cli, sweep, caplog):
    shutil.copytree(sweep, "s")
    spoil("s/2", 0.97)
    journal_of("s/3").write_bytes(b"not a journal")
    Path("s/3/journal/run.json").write_text("{")
    Path("s/0/journal/summary.json").write_text("[")
    answer = cli("compare", "s", "--json")
    flagged = {row["name"]: row["status"] for row in answer.json if row["problems"]}
    assert flagged == {"lr=0.01,seed=0": "finished", "lr=0.01,seed=1": "unreadable"}
    assert (answer.code, len(answer.json), answer.json[0]["name"]) == (0, 8, "lr=0.1,seed=1")
    for command in ("ls", "compare"):
        assert "Damaged: lr=0.01,seed=0" in cli(command, "s").out
    assert "are damaged" in cli("show", "s/2").out
    for command in COMMANDS[3:]:
        caplog.clear()
        assert cli(*command, "s").code == 0
        assert caplog.text.count("is damaged") == 2


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["rank"],
        ["ls"],
        ["compare", ".", "--goal", "up"],
        ["ls", ".", "--interval", "0"],
        ["export", ".", "-o", "x.xlsx"],
        ["report", ".", "-o", "train.py"],
    ],
)
def test_wrong_usage_exits_with_2(cli, words):
    answer = cli(*words)
    assert answer.code == 2
    assert "usage:" in answer.err


@pytest.mark.parametrize("top", ["0", "1.5", "many"])
def test_a_wrong_number_is_told_what_it_must_be(cli, top):
    assert "--top: must be a whole number above 0" in cli("compare", ".", "--top", top).err


@pytest.mark.parametrize("command", [["report", "-o", "f/x.html"], ["export", "-o", "f/x.csv"]])
def test_an_output_that_cannot_be_written_gets_one_line(cli, sweep, command):
    Path("f").touch()
    cli(*command, sweep).assert_refused("cannot write f/x")


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [("plotly", ["report"], "[report]"), ("pyarrow", ["export", "-o", "x.parquet"], "[pandas]")],
)
def test_a_missing_extra_gives_the_install_command(cli, sweep, monkeypatch, module, command, extra):
    monkeypatch.setitem(sys.modules, module, None)
    cli(*command, sweep).assert_refused("pip install", extra)


def test_a_closed_pipe_ends_it_quietly():
    make_job("s", 0, {"n": 0}, [0.5] * 5000)
    command = [sys.executable, "-m", "burn_telemetry", "export", "s", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b'"run"')
        process.stdout.close()
        assert process.wait(120) == 141
        assert b"Error" not in process.stderr.read()
