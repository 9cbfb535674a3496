from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._read.sweep_plan import read_plan

pytestmark = pytest.mark.slow

WARNING = "looks like a secret"


def holders(secret, folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes() or secret in str(path)]


@pytest.mark.parametrize("secret", ["hunter2-hunter2", "x9Z!"])
def test_a_secret_variable_under_an_innocent_key_is_in_no_file(app, monkeypatch, secret):
    monkeypatch.setenv("DB_PASSWORD", secret)
    monkeypatch.setenv("DATA_ROOT", "/data/digits")
    printed = app.run(
        "+login=${oc.env:DB_PASSWORD}",
        "+line=['-p ${oc.env:DB_PASSWORD,none}']",
        "+data=${oc.env:DATA_ROOT}",
        "logger=jsonl",
        "hydra.run.dir=out",
    )
    stored = bt.load("out").config
    assert (stored["login"], stored["line"], stored["data"]) == ("***", ["-p ***"], "/data/digits")
    assert app.configs[0].login == secret
    assert not holders(secret)
    assert WARNING not in printed


def test_redact_names_more_variables(app, monkeypatch):
    monkeypatch.setenv("LAB_PIN", "73914682")
    app.run(
        "+pin=${oc.env:LAB_PIN}", "+copy=${pin}", "telemetry.redact=[LAB_*]", "hydra.run.dir=out"
    )
    assert bt.load("out").config["copy"] == "***"
    assert not holders("73914682")


def test_a_swept_secret_is_only_in_hydras_own_files(app):
    swept = ["+db.password=first-s3cret,other-s3cret", "seed=0,1"]
    printed = app.run("-m", *swept, "hydra.sweep.dir=out", "hydra.sweep.subdir=${run_name:}")
    assert app.names == ["seed=0", "seed=1", "seed=0@2", "seed=1@3"]
    assert read_plan(Path("out")).jobs[0].values == {"db.password": "***", "seed": 0}
    assert {path.suffix for path in holders("s3cret")} == {".yaml"}
    assert printed.count(WARNING) == 1
    assert "'++db.password=${oc.env:PASSWORD}'" in printed


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("+api_key=abc123xyz", "'++api_key=${oc.env:API_KEY}'"),
        ("+db={user: a, password: abc123xyz}", "'++db.password=${oc.env:PASSWORD}'"),
        ("+url='https://me:abc123xyz@host.invalid/${seed}'", "'++url=${oc.env:URL}'"),
        ("+hydra.job.env_set.HF_TOKEN=abc123xyz", "Export HF_TOKEN"),
        ("+api_key=${oc.env:HOME}", None),
        ("+url='https://me:${oc.env:HOME}@host.invalid'", None),
        ("+api_key=null", None),
        ("+max_tokens=128", None),
        ("+auth=open", None),
    ],
)
def test_an_override_that_looks_like_a_secret_gets_one_warning(app, override, advice):
    app.write("auth/open", "kind: open")
    printed = app.run(override, task=app.configs.append)
    assert printed.count(WARNING) == bool(advice)
    assert advice is None or advice in printed
    assert "abc123xyz" not in printed


@pytest.mark.parametrize("value", ["+api_key=abc123xyz", "+login=${oc.env:DB_PASSWORD}"])
def test_a_template_cannot_put_a_secret_in_a_name(app, monkeypatch, value):
    monkeypatch.setenv("DB_PASSWORD", "abc")
    key = value[1:].partition("=")[0]
    assert "holds a secret" in app.run(value, f"telemetry.name_template='{{{key}}}'", code=1)


def test_a_secret_of_the_config_is_hidden_under_an_innocent_override(app):
    app.write("config", "defaults: [_self_, logger: memory]\nseed: 0\ndb: {password: s3cret-word}")
    app.run("-m", "seed=0,1", "+note=s3cret-word", "hydra.sweep.dir=out")
    assert {path.suffix for path in holders("s3cret-word")} == {".yaml"}
