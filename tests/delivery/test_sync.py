import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._delivery.recipes import Recipe
from burn_telemetry._delivery.sync.exclusive import exclusive
from burn_telemetry._delivery.sync.from_recipes import rebuild
from burn_telemetry._journal.layout import RunFolder
from tests.probes import python
from tests.readers import jsonl, tensorboard

EVERY_POINT = [(step, step / 2) for step in range(300)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed") / "run"
    killed = python(
        """
        run = bt.Run([bt.Jsonl(), bt.TensorBoard(), bt.Console()], sys.argv[1], "doomed")
        for step in range(300):
            run.log({"loss": step / 2})
            if step == 100:
                run.flush()
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        folder,
    )
    assert killed.returncode == -9, killed.stderr
    return folder


@pytest.fixture
def killed(original, tmp_path):
    """A copy of a killed run, whose destinations have only its beginning."""
    return shutil.copytree(original, tmp_path / "runs" / "copy")


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_cursor(run, key, target=None, **options):
    path = run / f"journal/cursors/{key}.r0.json"
    cursor = json.loads(path.read_text())
    cursor["options"].update(options)
    path.write_text(json.dumps({**cursor, "target": target or cursor["target"]}))


def test_a_killed_run_is_brought_up_to_date_once(killed, capsys):
    assert main(["sync", "runs"]) == 0
    assert capsys.readouterr().out == "[1/1] doomed (killed): delivered to jsonl, tensorboard\n"
    for reader in (jsonl, tensorboard):
        seen = reader.read(killed)
        assert (seen.points["loss"], seen.status) == (EVERY_POINT, "killed")
    before = contents(killed)
    assert main(["sync", "runs"]) == 0
    assert "up to date" in capsys.readouterr().out
    assert contents(killed) == before


def test_a_live_run_is_left_alone(capsys):
    with bt.Run(dir="run") as run:
        run.log({"loss": 1.0})
        assert main(["sync", "run", "logger=jsonl"]) == 0
    assert "left alone" in capsys.readouterr().out
    assert not list(Path("run").glob("*.jsonl"))


def test_stored_runs_go_to_a_new_destination_once():
    for number in range(2):
        with bt.Run(dir=f"runs/{number}") as run:
            run.log({"loss": number / 2, "lr": 0.1})
    for _ in range(2):
        assert main(["sync", "runs", "logger=tensorboard", "logger.tensorboard.exclude=[lr]"]) == 0
        for number in range(2):
            seen = tensorboard.read(Path(f"runs/{number}"))
            assert (seen.points, seen.status) == ({"loss": [(0, number / 2)]}, "finished")


@pytest.mark.parametrize("command", [["sync"], ["watch", "--once"]])
def test_a_setting_that_cannot_change_a_stored_run_is_pointed_out(command, caplog):
    bt.Run(dir="run").close()
    assert main([*command, "run", "logger=jsonl", "telemetry.redact=[x]"]) == 0
    assert "telemetry.redact changes no stored run" in caplog.text


def test_a_new_address_for_a_runs_own_destination_gets_the_whole_run(killed, monkeypatch):
    monkeypatch.setenv("BOARD", "elsewhere/events")
    assert main(["sync", "runs", "logger.tensorboard.dir=${oc.env:BOARD}"]) == 0
    assert tensorboard.read(Path("elsewhere")).points["loss"] == EVERY_POINT


def test_a_class_named_by_the_run_is_imported_only_with_trust(killed, capsys):
    Path("planted.py").write_text(
        "import burn_telemetry as bt\nopen('imported', 'w').close()\nclass Mine(bt.Jsonl): pass\n"
    )
    edit_cursor(killed, "jsonl", target="planted.Mine")
    assert main(["sync", "runs"]) == 1
    assert "planted.Mine" in (message := capsys.readouterr().err)
    assert "--trust" in message
    assert not Path("imported").exists()
    assert tensorboard.read(killed).points["loss"] == EVERY_POINT
    assert main(["sync", "runs", "--trust"]) == 0
    assert jsonl.read(killed).points["loss"] == EVERY_POINT


@pytest.mark.parametrize("path", ["../../notes.txt", "{cwd}/notes.txt", "link"])
def test_a_run_cannot_have_the_users_files_overwritten(killed, path):
    Path("notes.txt").write_text("mine")
    (killed / "link").symlink_to(Path("notes.txt").absolute())
    edit_cursor(killed, "jsonl", path=path.format(cwd=Path.cwd()))
    assert main(["sync", "runs"]) == 1
    assert Path("notes.txt").read_text() == "mine"


def test_a_link_out_of_the_run_needs_trust(killed, capsys):
    shutil.move(killed / "events", "private")
    (killed / "events").symlink_to(Path("private").absolute())
    before = contents(Path("private"))
    assert main(["sync", "runs"]) == 1
    assert "is a link that leaves" in capsys.readouterr().err
    assert contents(Path("private")) == before


def test_an_interpolation_in_the_run_stays_text(killed, monkeypatch):
    monkeypatch.setenv("PRIVATE", "resolved")
    edit_cursor(killed, "jsonl", path="${oc.env:PRIVATE}.jsonl")
    assert main(["sync", "runs", "logger.jsonl.level=batch"]) == 0
    assert (killed / "${oc.env:PRIVATE}.jsonl").exists()


@dataclass(kw_only=True)
class Guarded(bt.Destination):
    password: str = ""

    def write(self, records):
        if not (os.path.exists("up") and self.password == "correct-horse"):
            raise bt.DeliveryError("no entry", retry_after=float("inf"))


def test_a_secret_is_asked_for_again(capsys):
    with bt.Run([Guarded(password="correct-horse")], dir="run") as run:
        run.log({"loss": 1.0})
    Path("up").touch()
    assert main(["sync", "run", "--trust"]) == 1
    assert "logger.guarded.password=..." in capsys.readouterr().err
    assert main(["sync", "run", "--trust", "logger.guarded.password=correct-horse"]) == 0
    assert not any(b"correct-horse" in data for data in contents(Path("run")).values())


def test_a_dead_backend_is_not_waited_for_in_every_run(capsys):
    for number in range(5):
        with bt.Run([Guarded()], dir=f"runs/{number}") as run:
            run.log({"loss": 1.0})
    assert main(["sync", "runs", "--trust"]) == 1
    assert capsys.readouterr().err.count("not tried") == 2


def test_two_syncs_do_not_meet(killed, capsys):
    with exclusive(RunFolder(killed)):
        assert main(["sync", "runs"]) == 1
    assert "another sync" in capsys.readouterr().err
    assert main(["sync", "runs"]) == 0


def test_one_unreadable_run_does_not_hide_the_others(killed, capsys):
    Path("runs/bad/journal").mkdir(parents=True)
    Path("runs/bad/journal/run.json").write_text('{"format": 9}')
    assert main(["sync", "runs"]) == 1
    assert "format version 9" in capsys.readouterr().err
    assert jsonl.read(killed).points["loss"] == EVERY_POINT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "there is no folder"),
        (["runs/copy/journal"], "there are no runs"),
        (["runs", "lr=1"], "sync cannot use 'lr'"),
        (["runs", "logger=otle"], "otle"),
        (["runs", "logger.otel.timeout=1"], "pass logger=otel"),
        (["runs", "logger.jsonl.colour=red"], "no option 'colour'"),
        (["runs", "logger.jsonl.level=a,b"], "takes one value"),
    ],
)
def test_bad_input_is_named(killed, capsys, arguments, message):
    assert main(["sync", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_what_children_logged_before_the_kill_is_not_lost():
    python("""
        run = bt.Run([bt.Jsonl()], dir="run")
        run.log({"own": 1})
        asked, answered = os.pipe(), os.pipe()
        if os.fork() == 0:
            for first in (0, 150):
                os.read(asked[0], 1)
                for step in range(first, first + 150):
                    run.log({"loss": step / 2}, step)
                os.write(answered[1], b"!")
            os._exit(0)
        def let_the_child_log():
            os.write(asked[1], b"?")
            os.read(answered[0], 1)
        let_the_child_log()
        run.flush()
        with run._recorder.lock:  # the second half stays in the inbox
            let_the_child_log()
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    for synced in (False, True, True):
        if synced:
            subprocess.run([sys.executable, "-m", "burn_telemetry", "sync", "run"], check=True)
            assert jsonl.read(Path("run")).points == {"own": [(0, 1)], "loss": EVERY_POINT}
        history = bt.load("run")
        assert [(p.step, p.value) for p in history.series("loss")] == EVERY_POINT
        assert (history.status, history.problems) == ("killed", [])


def test_a_secret_goes_only_to_an_address_that_the_user_names():
    def stored(**options):
        fields = {"key": "otel", "rank": 0, "target": "burn_telemetry.OTel", "address": ""}
        return Recipe({**fields, "options": options})

    # Nothing is sent: the destination is only made.
    cursor = stored(endpoint="http://127.0.0.1:1", protocol="grpc")
    with pytest.raises(bt.ConfigError, match="--trust"):
        rebuild(cursor, Path("run"), {"headers": {"authorization": "Bearer hunter2222"}}, False)
    mine = "http://me:hunter2222@127.0.0.1:2"
    assert rebuild(cursor, Path("run"), {"endpoint": mine}, False).endpoint.endswith(":2")


PACKAGE = """
import dataclasses, os
import burn_telemetry as bt

@dataclasses.dataclass(kw_only=True)
class Silent(bt.Destination):
    url: str = "here"

    def open(self, run):
        run.provisional = not os.path.exists("key")
        with open("opened", "a") as file:
            print(type(self).__name__, run.provisional, file=file)

    def write(self, records):
        pass

    def needs_resync(self, state):
        return os.path.exists("key")

class Careful(Silent):
    def needs_trust(self, run_dir):
        return None if self.url == "here" else f"it connects to {self.url}"

class Fleeting(Careful):
    ends_with_process = True
"""


def test_a_packages_class_has_the_same_standing_as_ours(capsys):
    Path("burn_theirs.py").write_text(PACKAGE)
    (info := Path("burn_theirs-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: burn-theirs\nVersion: 1\n")
    points = "".join(f"{n} = burn_theirs:{n}\n" for n in ("Silent", "Careful", "Fleeting"))
    (info / "entry_points.txt").write_text(f"[burn_telemetry.destinations]\n{points}")
    sys.path.append(os.getcwd())
    from burn_theirs import Careful, Fleeting, Silent

    given = {"a": Careful(), "b": Careful(url="there"), "c": Silent(), "d": Fleeting()}
    bt.Run(given, "run").close()
    Path("opened").unlink()
    Path("key").touch()
    assert main(["sync", "run"]) == 1
    assert Path("opened").read_text() == "Careful False\n"
    there, silent = capsys.readouterr().err.splitlines()
    assert "b: it connects to there" in there
    assert "c: it would import burn_theirs.Silent" in silent


def test_where_limits_it_to_some_runs(capsys):
    for lr in (1, 2):
        bt.Run(dir=f"runs/{lr}", config={"lr": lr}).close()
    assert main(["sync", "runs", "logger=jsonl", "--where", "lr>1"]) == 0
    assert list(Path("runs").rglob("*.jsonl")) == [Path("runs/2/metrics.jsonl")]
    assert main(["sync", "runs", "--where", "lr>2"]) == 1
    assert "none of the 2 runs" in capsys.readouterr().err


def test_a_folder_that_cannot_be_listed_is_named_and_sync_fails(monkeypatch, capsys, caplog):
    for name in ("near", "far"):
        bt.Run([bt.Jsonl()], f"runs/{name}/run", name).close()

    def scandir(path, real=os.scandir):
        if Path(path).name == "far":
            raise OSError(errno.ESTALE, "Stale file handle", path)
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert main(["sync", "runs"]) == 1
        assert main(["ls", "runs"]) == 0
    assert caplog.text.count("far (Stale file handle), so runs in it are left out") >= 2
    capsys.readouterr()
    assert main(["ls", "runs"]) == 0
    assert "far" in capsys.readouterr().out
