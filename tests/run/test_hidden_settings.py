"""Settings that a `redact` rule hides still tell runs apart, and are stored nowhere."""

import errno
import json
import os
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._run.hidden_settings import digests
from tests.run.test_same_run import start

RULES = ["patient_id", "api_key", "db", "ckpt_path"]


def started(config, **options):
    return start(config, redact=RULES, **options)


@pytest.mark.parametrize(
    ("one", "other"),
    [("P-100234", "P-100235"), ("MRN1002340000", "MRN1002340001"), (7, 8), (None, 8)],
)
def test_another_hidden_value_is_another_run(one, other, caplog):
    first, second, again = (started({"patient_id": each}) for each in (one, other, one))
    assert first.id == again.id != second.id
    assert "differs in patient_id" in caplog.text
    assert not any(b"P-1002" in p.read_bytes() for p in Path("out").rglob("*") if p.is_file())


@pytest.mark.parametrize(
    ("key", "one", "other"),
    [
        ("api_key", "a1b2c3d4e5f6", "f6e5d4c3b2a1"),
        ("db", "pg://u:first-secret@h/d", "pg://u:other-secret@h/d"),
        ("ckpt_path", None, "last.ckpt"),
        ("db", "s3cr3t-Zq81xv", "9f8e7d6c5b4a3210"),
    ],
)
def test_a_credential_or_checkpoint_under_a_rule_splits_nothing(key, one, other):
    assert started({key: one, "patient_id": 7}).id == started({key: other, "patient_id": 7}).id


def test_without_the_users_key_a_digest_tells_nothing_and_a_restart_says_so(monkeypatch, caplog):
    first = started({"patient_id": 7})
    monkeypatch.setenv("BURN_TELEMETRY_CACHE", str(Path("other").absolute()))
    assert started({"patient_id": 7}).id == first.id
    assert "patient_id could not be compared" in caplog.text
    setups = [json.loads(path.read_text()) for path in Path("out").rglob("*.setup")]
    assert len({each["hidden"]["patient_id"].partition(":")[2] for each in setups}) == 2


@pytest.mark.parametrize("links", [True, False])
def test_the_users_key_is_kept_and_only_they_can_read_it(links, monkeypatch):
    def no_link(*paths):
        raise OSError(errno.EPERM, "no links here")

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setenv("BURN_TELEMETRY_CACHE", str(Path("cache").absolute()))
    umask = os.umask(0)
    try:
        first, again = (digests({"patient_id": 7}, RULES) for _ in range(2))
    finally:
        os.umask(umask)
    assert first["patient_id"] == again["patient_id"]
    assert [path.stat().st_mode & 0o777 for path in Path("cache").iterdir()] == [0o600]


def test_lone_runs_with_other_hidden_values_are_no_repeats(capsys):
    for number, (patient, seed) in enumerate([(7, 0), (7, 1), (8, 0), (8, 1)]):
        config = {"patient_id": patient, "seed": seed}
        started(config, status="finished", loss=patient + seed / 100, dir=f"runs/{number}")
    for _ in range(2):  # the second comes from the index
        main(["compare", "runs", "--over", "seed", "--metric", "loss"])
        shown = "".join(capsys.readouterr())
        assert "left out" not in shown
        assert "The lead of 1 over patient_id=*** #2 is larger than the noise" in shown
        assert "#1 #1" not in shown
    assert bt.load("runs/0").config["patient_id"] == "***"
