"""Every query of the dashboard, the alert rules and the manual, against a real VictoriaMetrics."""

import json
import math
import re
import shutil
import subprocess
import time
from unittest import mock

import pytest
import requests
import yaml

import burn_telemetry as bt
from burn_telemetry._model.records import Alert, Level, Plan, Scalars, SpanTotals
from tests.destinations.files import free_port, is_listening, running
from tests.probes import ROOT, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dashboards")]

DASHBOARD = json.loads((ROOT / "dashboards/grafana.json").read_text())
RULES = ROOT / "dashboards/alerts.yaml"
NOW = time.time() // 60 * 60 - 60
#: By name: the minutes ago at which it last stepped and was last alive, and how it ended.
JOBS = {
    "healthy": (0, 0, None),
    "evaluating": (10, 0, None),
    "hung": (45, 0, None),
    "dead": (10, 10, None),
    "diverged": (0, 0, None),
    "failed": (20, 20, "failed"),
    "done": (40, 40, "finished"),
}


def send(url, name, last_step, last_alive, status):
    """An hour of a job's life, with a step each 30 seconds."""
    facts = {"environment": {"user": "ada", "job_id": "7"}, "host": "node1"}
    run = bt.RunInfo(id=f"id-{name}", name=name, dir=ROOT, started=NOW - 3600, **facts)
    destination = bt.OTel(endpoint=f"{url}/opentelemetry", logs=False, heartbeat=1e-9)
    destination.open(run)
    destination.write([Plan(run.started, 200, None)])
    for step in range(120 - 2 * last_alive):
        at = run.started + 30 * (step + 1)
        lost = name == "diverged" and step >= 100
        values = {"system/cpu": 50.0}, {"train/loss": math.nan if lost else 1 / (step + 1)}
        values[1].update({"val/accuracy": 0.5, "train_loss": -1, "train.loss": -2})
        rows = [Scalars(step, 0, at, Level.BATCH, {}, tuple(v), tuple(v.values())) for v in values]
        rows.append(SpanTotals(at, step, 30.0, {"data": [1, 6.0]}))
        rows += [Alert(at, "non_finite", "NaN")] if lost and step == 100 else []
        destination.write(rows if step < 120 - 2 * last_step else rows[:1])
        with mock.patch("time.time", return_value=at):
            destination.after_interval()
    run.ended = at
    destination.close(status or "running")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    program = shutil.which("victoria-metrics")
    usage = program and subprocess.run([program, "-help"], capture_output=True, text=True)
    if not usage or "opentelemetry" not in usage.stdout + usage.stderr:
        pytest.skip("needs a VictoriaMetrics that takes OTLP; .ci/run installs one")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = [f"-httpListenAddr=127.0.0.1:{port}", "-opentelemetry.usePrometheusNaming"]
    options += [f"-storageDataPath={tmp_path_factory.mktemp('store')}", "-loggerLevel=ERROR"]
    with running(program, *options), requests.Session() as session:
        session.trust_env = False

        def get(path, **parameters):
            answer = session.get(f"{url}/{path}", params={"nocache": 1, **parameters}, timeout=60)
            assert answer.ok, answer.text
            return answer.json()["data"] if answer.content else None

        def is_stored():
            get("internal/force_flush")
            return query(get, 'last_over_time(run_status{status="finished"}[1d])')

        wait_for(lambda: is_listening(port))
        for name, job in JOBS.items():
            send(url, name, *job)
        wait_for(is_stored)
        yield get


def query(store, text, at=NOW + 1):
    return store("api/v1/query", query=text, time=at)["result"]


def by(label, results):
    return {each["metric"][label]: float(each["value"][1]) for each in results}


def test_each_rule_fires_for_its_own_trouble_alone(store):
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    firing = {}
    for rule in group["rules"]:
        minutes = range(int(rule.get("for", "0m")[:-1]) + 1)
        results = [query(store, rule["expr"], NOW + 1 - 60 * ago) for ago in minutes]
        firing[rule["alert"]] = set.intersection(*(set(by("run_name", r)) for r in results))
        labels = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        assert set(labels) <= results[0][0]["metric"].keys()
    assert firing == {
        "RunDied": {"dead"},
        "RunStalled": {"hung"},
        "RunNonFinite": {"diverged"},
        "RunFailed": {"failed"},
    }
    subprocess.run(["vmalert", "-dryRun", f"-rule={RULES}"], check=True, capture_output=True)


def test_each_panel_shows_what_happened(store):
    given = {"$run": ".*", "$metric": "train_loss", "$__range": "6h", "$__interval": "1m"}
    found = {}
    for panel in DASHBOARD["panels"]:
        (target,) = panel["targets"]
        text = re.sub(r"\$\w+", lambda variable: given[variable[0]], target["expr"])
        found[panel["title"]] = query(store, text)
    statuses, progress, jobs, metric, pace, phases, non_finite, alerts = found.values()
    assert by("status", statuses) == {"running": 5, "failed": 1, "finished": 1}
    assert by("run_name", progress).items() >= {"healthy": 0.6, "done": 0.2}.items()
    ages = {"healthy": 1, "evaluating": 1, "hung": 1, "dead": 601, "diverged": 1}
    assert by("run_name", jobs) == pytest.approx(ages, abs=0.1)
    assert jobs[0]["metric"].items() >= {"user_name": "ada", "job_id": "7"}.items()
    assert by("run_name", metric)["healthy"] == pytest.approx(1 / 120)
    assert by("run_name", pace)["healthy"] == pytest.approx(1 / 30, rel=0.01)
    assert by("phase", phases) == pytest.approx({"data": 0.2})
    assert by("name", non_finite) == {"train/loss": 100}
    assert by("kind", alerts) == {"non_finite": 1}


def test_the_variables_offer_the_runs_and_their_metrics(store):
    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = store("api/v1/series", **{"match[]": series, "start": NOW - 7200, "end": NOW + 1})
        offered[variable["name"]] = {each[label] for each in found}
    assert offered["run"] == set(JOBS)
    # The three spellings of the loss are three series.
    assert len(offered["metric"] - {"system_cpu", "val_accuracy"}) == 3


def test_the_queries_of_the_manual(store):
    table = (ROOT / "docs/otel.md").read_text().partition("| to see |")[2].partition("\n\n")[0]
    texts = re.findall(r"\| `(.*)` \|", table)
    assert len(texts) >= 4
    assert all(query(store, text.replace("lr=0.1,seed=0", "healthy")) for text in texts)
