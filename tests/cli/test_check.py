import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

MINE = """
import dataclasses, os, pathlib, time
import burn_telemetry as bt

@dataclasses.dataclass(kw_only=True)
class Mine(bt.Destination):
    how: str = "fine"
    api_key: str = ""
    path: pathlib.Path | None = None

    def open(self, run):
        print("noise")
        if self.path:
            self.path.write_text("overwritten")
        if self.how == "raises":
            raise PermissionError(f"{self.api_key} was refused")
        if self.how == "dies":
            os._exit(3)
        if self.how == "hangs":
            pathlib.Path("pid").write_text(str(os.getpid()))
            time.sleep(1000)

class Needy(Mine):
    requires = {"no_such_sdk": "some-sdk"}

class Careful(Mine):
    def diagnose(self):
        return []
"""


def check(*words, **environment):
    Path("tmp").mkdir(exist_ok=True)
    home = {"TMPDIR": os.path.abspath("tmp"), "HOME": os.path.abspath("home")}
    done = subprocess.run(
        [sys.executable, "-m", "burn_telemetry", "check", *words],
        env={**os.environ, **home, **environment},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert "Traceback" not in done.stderr
    assert not list(Path("tmp").glob("burn-telemetry-check*"))
    return done


def problems(*words, **environment):
    done = check("--json", "--timeout", "200", *words, **environment)
    found = {row["name"]: " ".join(row["problems"]) for row in json.loads(done.stdout)}
    assert done.returncode == any(found.values())
    return found


def team(**nodes):
    Path("conf/logger").mkdir(parents=True)
    Path("mine.py").write_text(MINE)
    Path("conf/logger/team.yaml").write_text(json.dumps(nodes))
    return "logger=team", "--config-dir", "conf"


@pytest.fixture
def collector():
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_good_config_passes_and_leaves_no_trace(collector):
    endpoint, bodies = collector
    kinds = ["console", "jsonl", "tensorboard", "otel", "rerun", "wandb"]
    found = problems(
        f"logger={'+'.join(kinds)}",
        f"logger.otel.endpoint={endpoint}",
        "logger.tensorboard.dir=boards",
        "logger.jsonl.path=lines/all.jsonl",
        "logger.rerun.path=recordings/a.rrd",
        "telemetry.dir=runs/a",
    )
    assert found == dict.fromkeys(["telemetry", *(f"logger.{kind}" for kind in kinds)], "")
    assert bodies
    assert not any(bodies)
    assert set(os.listdir()) <= {"tmp", "home"}


def test_it_names_each_thing_that_would_go_wrong(closed_port):
    Path("file").touch()
    address = f"127.0.0.1:{closed_port}"
    found = problems(
        "logger=memory+tensorboard+otel+rerun+wandb",
        f"logger.otel.endpoint=http://{address}",
        f"logger.rerun.connect={address}",
        "logger.tensorboard.dir=file/boards",
        "logger.wandb.mode=online",
        "telemetry.dir=file/runs",
        WANDB_BASE_URL=f"http://{address}",
    )
    assert found["logger.memory"] == ""
    assert "not writable" in found["telemetry"]
    assert "file is not a folder" in found["logger.tensorboard"]
    assert address in found["logger.otel"]
    assert address in found["logger.rerun"]
    assert "offline" in found["logger.wandb"]


def test_an_apps_own_destinations():
    Path("precious").write_text("kept")
    words = team(
        fine={"_target_": "mine.Mine", "path": "precious"},
        raises={"_target_": "mine.Mine", "how": "raises", "api_key": "hunter2hunter2"},
        dies={"_target_": "mine.Mine", "how": "dies"},
        needy={"_target_": "mine.Needy"},
        careful={"_target_": "mine.Careful", "how": "raises"},
    )
    found = problems(*words)
    assert found["logger.fine"] == found["logger.careful"] == ""
    assert found["logger.raises"] == "PermissionError: *** was refused"
    assert found["logger.dies"] == "its process died while opening"
    assert "pip install 'some-sdk'" in found["logger.needy"]
    assert Path("precious").read_text() == "kept"


def test_an_apps_primary_config_with_its_interpolations():
    Path("conf").mkdir()
    Path("conf/app.yaml").write_text(
        "defaults: [logger: jsonl, _self_]\nout: fine\nlogger: {jsonl: {path: '${out}/a.jsonl'}}\n"
    )
    Path("file").touch()
    found = problems(
        "--config-dir", "conf", "--config-name", "app", "out=file", "hydra.run.dir=${out}/run"
    )
    assert f"{os.path.abspath('file/run')} is not writable" in found["telemetry"]
    assert os.path.abspath("file") in found["logger.jsonl"]


def test_an_app_whose_groups_are_in_the_config_store():
    Path("conf").mkdir()
    Path("conf/config.yaml").write_text("defaults: [optim: adam, logger: memory, _self_]")
    Path("train.py").write_text(
        "import hydra\nfrom hydra.core.config_store import ConfigStore\n"
        "ConfigStore.instance().store('adam', {'lr': 1}, group='optim')\n"
        "hydra.main('conf', 'config', None)(lambda cfg: open('trained', 'w'))()\n"
    )
    words = ("--config-dir", "conf", "--config-name", "config")
    assert "add --import with the module" in check(*words).stderr
    assert problems(*words, "--import", "train.py") == {"telemetry": "", "logger.memory": ""}
    assert not Path("trained").exists()


def test_a_destination_that_hangs_is_ended():
    words = team(slow={"_target_": "mine.Mine", "how": "hangs"})
    for seconds in (1, 4, 16, 64):  # until a loaded machine has given it time to reach `open`
        done = check(*words, "--timeout", str(seconds))
        if Path("pid").exists() and Path("pid").read_text():
            break
    assert done.returncode == 1
    assert f"logger.slow  no answer within {seconds} s" in done.stdout
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_a_config_that_does_not_compose_gets_one_line(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    cli("check", "logger=otle").assert_refused("otle", "otel")
    cli("check", "logger=otel", "logger.otel.timeout=soon").assert_refused("timeout")
    cli("check", "--config-dir", "nowhere").assert_refused("nowhere")
    cli("check", "logger=jsonl,memory").assert_refused("single value")
    assert "No destination is chosen" in cli("check").out
