"""`logger=alerts`, through Apprise to a real receiver."""

import math
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._destinations.alerts.services import _without_mentions
from burn_telemetry._model.records import Alert, SweepJob
from tests.probes import notices
from tests.reliability.processes import APP, finish

pytestmark = pytest.mark.slow


def opened(inbox, folder="run", sweep=None, **options):
    """In this process, as the helper would hold it."""
    run = bt.RunInfo(id="id", name="a", dir=Path(folder).absolute(), started=0.0, sweep=sweep)
    destination = bt.Alerts(**{"urls": [inbox.url], **options})
    destination.open(run)
    return destination


def test_alerts_and_a_bad_ending_arrive_as_text(inbox):
    text = "<b>&amp; **bold** :smile: \\n @everyone"
    run = bt.Run([bt.Alerts(urls=[inbox.url])], dir="run", name="a", close_timeout=120)
    run.alert(f"{text}\x1b[2J", level="info")
    run.log({"loss": math.nan}, step=3)
    with pytest.raises(OSError, match="no data"), run:
        raise OSError(f"no data at {inbox.url}")
    assert inbox.titles == ["a: user", "a: non-finite", "a: failed"]
    assert [message["type"] for message in inbox.messages] == ["info", "failure", "failure"]
    user, nan, ending = (message["message"] for message in inbox.messages)
    assert user.startswith(f"{text}\\x1b[2J\n")
    assert "loss is nan at step 3" in nan
    assert f"OSError: no data at ***\nburn-telemetry why {run.dir}" in ending


def test_under_hydra_the_url_is_in_no_file_of_ours(inbox):
    options = ["logger=jsonl+alerts", f"logger.alerts.urls=['{inbox.url}']", "hydra.run.dir=run"]
    finish(APP, *options, "endings=[exception]", code=1)
    assert [title.rpartition(": ")[2] for title in inbox.titles] == ["failed"]
    ours = [
        file for file in Path("run").rglob("*") if file.is_file() and ".hydra" not in file.parts
    ]
    assert len(ours) > 3
    assert [file for file in ours if b"a-secret-path" in file.read_bytes()] == []


@pytest.mark.parametrize("status", ["finished", "pruned", "interrupted", "preempted", "running"])
def test_other_endings_send_nothing(inbox, status):
    opened(inbox).close(status)
    assert inbox.messages == []


def test_a_flood_is_limited_and_crowds_out_no_other_kind(inbox):
    destination = opened(inbox, per_hour=2, min_level="warning")
    flood = [Alert(float(second), "user", "again") for second in range(50)]
    destination.write([Alert(0.0, "user", "hello", "info"), *flood, Alert(60.0, "stall", "stuck")])
    destination.write([Alert(4000.0, "user", "an hour later")])
    assert inbox.titles == ["a: user", "a: user", "a: stall", "a: user"]
    assert "48 more alerts were held back" in inbox.messages[2]["message"]


def test_the_jobs_of_a_sweep_share_a_limit_on_endings(inbox, caplog, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e9)
    for job in range(4):
        opened(inbox, f"sweep/{job}", SweepJob("s", job, {}), per_hour=2).close("failed")
    assert inbox.titles == ["a: failed"] * 2
    assert len(notices(caplog)) == 2


def test_a_failed_message_is_sent_again_and_a_sent_one_is_not(inbox):
    destination = opened(inbox)
    inbox.status = 500
    with pytest.raises(bt.DeliveryError, match=r"did not reach JSON$"):
        destination.write([Alert(0.0, "user", "hello")])
    inbox.status = 200
    destination.write([Alert(0.0, "user", "hello")])
    for _ in range(2):
        destination.close("killed")
    assert inbox.titles == ["a: user", "a: killed"]


def test_wrong_urls_are_named_without_being_shown():
    with pytest.raises(bt.ConfigError, match=r"oc\.env"):
        bt.Alerts()
    wrong = bt.Alerts(urls=["nosuchservice://token123"])
    (problem,) = wrong.diagnose()
    assert "URL 1" in problem
    assert "token123" not in problem + repr(wrong)


def test_chat_services_get_no_mentions():
    quiet = _without_mentions("@everyone <!channel> <@U1> a@b.org")
    assert quiet == "@\u200beveryone <\u200b!channel> <@\u200bU1> a@b.org"
