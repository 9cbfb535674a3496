import math

from burn_telemetry._compare import progress
from burn_telemetry._model.formatting import clock, number
from tests.probes import wait_for


def test_long_work_shows_progress_on_stderr(capsys, monkeypatch):
    monkeypatch.setattr("burn_telemetry._model.progress._SILENCE", 0.01)
    monkeypatch.setattr("burn_telemetry._model.progress._LOG_INTERVAL", 0.01)
    for item in progress.track("abc", "reading"):
        if item == "b":
            wait_for(lambda: "reading: 1 of 3" in capsys.readouterr().err)
    assert capsys.readouterr().out == ""


def test_numbers_and_times():
    specs = (".1%", "d", ".999999999f", "{0.__class__}", None)
    assert [number(0.123456, spec) for spec in specs] == ["12.3%", *["0.12346"] * 4]
    assert number(math.nan, ".1%") == "nan"
    assert [clock(s) for s in (0.04, 59.99, 754, 90061)] == ["0.0s", "1m00s", "12m34s", "25h01m"]
