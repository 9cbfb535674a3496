"""A setting that a `redact` rule hides tells the starts of a Hydra job apart."""

import pytest

from tests.hydra.test_same_job import start  # noqa: F401


@pytest.mark.parametrize("typed", ["{}", "${{oc.env:PATIENT_ID}}"])
def test_another_hidden_value_is_another_run(app, start, monkeypatch, typed):  # noqa: F811
    runs = []
    for patient in ("P-100234", "P-100234", "P-100235"):
        monkeypatch.setenv("PATIENT_ID", patient)
        words = [f"+patient_id={typed.format(patient)}", "++telemetry.redact=[patient_id]"]
        runs.append(start(*words, "hydra.run.dir=out"))
    assert runs[0].id == runs[1].id != runs[2].id
    assert "differs in patient_id" in app.printed
