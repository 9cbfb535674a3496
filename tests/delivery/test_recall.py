"""`sync` sends a run where its job was sending it, whatever the shell says."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._cli.main import main
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._delivery.sync.from_recipes import Untrusted, recall_for_chosen
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry.records import Scalars
from tests.destinations.otel.runs import CURVE, assert_complete, start, stored_bytes, whole_run
from tests.destinations.otel.servers import HttpServer, Reply
from tests.probes import notices

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@dataclass(kw_only=True)
class Shelf(bt.Destination):
    """Appends steps to a file, which `SHELF` names unless the option or the project does."""

    name: str | None = None
    address_options = ("name",)
    project_options = ("name",)

    def ambient_options(self, environ):
        return {} if self.name else {"name": environ.get("SHELF", "default")}

    def open(self, run):
        if "DOWN" in os.environ:
            raise bt.DeliveryError("down", retry_after=math.inf)
        self.file = Path(f"{self.name or run.project or os.environ.get('SHELF', 'default')}.shelf")

    def write(self, records):
        with self.file.open("a") as file:
            file.writelines(f"{r.step}\n" for r in records if isinstance(r, Scalars))


def shelves():
    return {path.stem: path.read_text().split() for path in Path().glob("*.shelf")}


def undelivered(monkeypatch, **options):
    with monkeypatch.context() as job:
        job.setenv("SHELF", "jobs")
        job.setenv("DOWN", "1")
        with bt.Run([Shelf()], "run", **options) as run:
            run.log({"loss": 1.0}, 3)


def sync(*words):
    return main(["sync", "run", "--timeout=120", *words])


@pytest.mark.parametrize("shell", [None, "jobs", "other"])
def test_the_jobs_variable_wins_over_the_shells(shell, monkeypatch):
    undelivered(monkeypatch)
    if shell:
        monkeypatch.setenv("SHELF", shell)
    for _ in range(2):
        assert sync("--trust") == 0
    assert shelves() == {"jobs": ["3"]}
    cursor = json.loads(Path("run/journal/cursors/shelf.r0.json").read_text())
    assert (cursor["options"]["name"], cursor["ambient"]) == (None, {"name": "jobs"})


def test_an_override_and_the_runs_project_win_over_the_jobs_variable(monkeypatch):
    undelivered(monkeypatch, project="vision")
    assert sync("--trust") == 0
    assert sync("--trust", "logger.shelf.name=typed") == 0
    assert shelves() == {"vision": ["3"], "typed": ["3"]}


@pytest.mark.parametrize(("shell", "reached"), [(None, "jobs"), ("other", "other")])
def test_a_destination_named_again_follows_the_shell_if_that_speaks(shell, reached, monkeypatch):
    undelivered(monkeypatch)
    if shell:
        monkeypatch.setenv("SHELF", shell)
    Sync(chosen={"shelf": Shelf()}).catch_up(Path("run"))
    assert shelves() == {reached: ["3"]}


@pytest.fixture
def servers():
    with HttpServer() as jobs, HttpServer() as other:
        jobs.answer = lambda request: Reply(401)
        yield jobs, other


def test_otel_remembers_an_address_for_each_signal_and_the_service(servers, monkeypatch):
    jobs, other = servers
    with monkeypatch.context() as job:
        job.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{jobs.endpoint}/in/metrics")
        job.setenv(ENDPOINT, jobs.endpoint)
        job.setenv("OTEL_SERVICE_NAME", "trainer")
        job.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=vision")
        run = whole_run(bt.OTel())
    jobs.answer = lambda request: None
    monkeypatch.setenv(ENDPOINT, other.endpoint)
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=ops")
    assert sync() == 0

    assert_complete(jobs, run)
    assert {request.path for request in jobs.accepted} == {"/in/metrics", "/v1/logs"}
    resource = jobs.received(run).resource
    assert (resource["service.name"], resource["team"], other.seen) == ("trainer", "vision", [])


def test_this_shells_credentials_go_to_the_jobs_address_only_with_trust(
    servers, monkeypatch, capsys
):
    jobs, other = servers
    monkeypatch.setenv(ENDPOINT, jobs.endpoint.replace("//", "//me:jobs-password@"))
    run = whole_run(bt.OTel())
    assert b"jobs-password" not in stored_bytes("run")
    jobs.answer = lambda request: None
    monkeypatch.setenv(ENDPOINT, other.endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-token=for-the-other")
    assert sync() == 1
    assert "add --trust" in capsys.readouterr().err
    assert (jobs.accepted, other.seen) == ([], [])
    assert sync("--trust") == 0
    assert_complete(jobs, run)


def test_an_address_with_a_token_is_asked_for_again(servers, monkeypatch, capsys):
    jobs, other = servers
    monkeypatch.setenv(ENDPOINT, f"{jobs.endpoint}?k=jobs-own-token")
    run = whole_run(bt.OTel())
    assert b"jobs-own-token" not in stored_bytes("run")
    monkeypatch.setenv(ENDPOINT, other.endpoint)
    assert sync("--trust") == 1
    assert "held a secret" in capsys.readouterr().err
    assert sync(f"logger.otel.endpoint={other.endpoint}") == 0
    assert other.received(run).readback().points == {"loss": CURVE}


def test_the_advice_has_trust_if_another_shell_would_need_it(servers, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers[0].endpoint)
    start(bt.MLflow(), close_timeout=0).close()
    assert notices(caplog)[-1].endswith("--trust")


def test_wandb_reads_its_settings_as_the_sdk_does(monkeypatch):
    monkeypatch.setenv("NETRC", "none")
    for folder, text in (("home", "entity = mine\nproject = old"), ("wandb", "project = here")):
        Path(folder).mkdir()
        Path(folder, "settings").write_text(f"[default]\n{text}\nmode = dryrun\n")
    shell = {"WANDB_CONFIG_DIR": "home", "WANDB_TAGS": "a, b"}
    found = {"entity": "mine", "project": "here", "mode": "offline", "tags": ["b", "a"]}
    assert bt.Wandb(tags=["b"]).ambient_options(shell) == found

    shell |= {"WANDB_ENTITY": "team", "WANDB_MODE": "online"}
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    found = {"entity": "team", "base_url": "https://api.wandb.ai", "tags": ["a", "b"]}
    assert bt.Wandb(project="typed").ambient_options(shell) == found


def test_a_wandb_key_alone_neither_redirects_a_run_nor_goes_to_the_jobs_server(
    servers, monkeypatch
):
    folder = RunFolder(Path("run"))
    monkeypatch.setenv("WANDB_BASE_URL", servers[0].endpoint)
    cursor = Cursor.of(folder, 0, "wandb", bt.Wandb(), Redactor())
    monkeypatch.delenv("WANDB_BASE_URL")
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    with pytest.raises(Untrusted, match="would send your W&B key"):
        recall_for_chosen(bt.Wandb(), cursor.recipe, folder.path, trust=False)
    trusted = recall_for_chosen(bt.Wandb(), cursor.recipe, folder.path, trust=True)
    assert trusted.base_url == servers[0].endpoint
