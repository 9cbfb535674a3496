"""Logging in over SFTP, and what a failure there reads as."""

import errno
import os
import threading
from pathlib import Path
from urllib.parse import quote

import paramiko
import pytest

import burn_telemetry as bt
from burn_telemetry._cli import watch, watching
from tests.fetch.making import leave_as_killed, numbers, open_run, rich
from tests.fetch.sftp import PASSWORD, new_key


def fail(sftp, wanted_call, ending, code=errno.EIO):
    def before(call, path):
        if call == wanted_call and path.endswith(ending):
            raise OSError(code, "made to fail")

    sftp.before = before


def test_an_unknown_host_gets_no_login(sftp):
    (sftp.home / ".ssh/known_hosts").unlink()
    with pytest.raises(bt.TelemetryError, match=f"not in known_hosts: run `ssh -p {sftp.port} me@"):
        bt.load(sftp.url("run"))
    assert sftp.logins == 0


def test_a_host_with_another_key_gets_no_login(sftp):
    sftp.trust(new_key()[0])
    with pytest.raises(bt.TelemetryError, match="is not the one in known_hosts"):
        bt.load(sftp.url("run"))
    assert sftp.logins == 0


def test_lines_of_known_hosts_that_paramiko_cannot_parse_do_no_harm(sftp):
    numbers("run")
    known, key = sftp.home / ".ssh/known_hosts", new_key()[0]
    authority = f"@cert-authority *.example {key.get_name()} {key.get_base64()}\n"
    known.write_text(authority + "broken ssh-rsa A\n" + known.read_text())
    assert bt.load(sftp.url("run")).status == "finished"


def test_a_revoked_key_is_refused(sftp):
    known = sftp.home / ".ssh/known_hosts"
    known.write_text(f"{known.read_text()}@revoked * ssh-ed25519 {sftp.host_key.get_base64()}\n")
    with pytest.raises(bt.TelemetryError, match="not in known_hosts"):
        bt.load(sftp.url("run"))
    assert sftp.logins == 0


def test_a_refused_login_says_what_has_to_work(sftp):
    (sftp.home / ".ssh/id_ed25519").write_bytes(new_key()[1])
    with pytest.raises(bt.TelemetryError, match=r"refused the login: `ssh .*` has to work without"):
        bt.load(sftp.url("run"))


def test_a_password_in_the_url_is_neither_shown_nor_stored(sftp, cli, cache):
    rich("run")
    (sftp.home / ".ssh/id_ed25519").unlink()
    url = sftp.url("run").replace("me@", f"me:{quote(PASSWORD, safe='')}@")
    with open_run("user") as run:
        run.use_artifact(f"{url}/artifacts/best")
    texts = [cli("show", url), cli("ls", f"{url}/none", code=1), cli("show", "user")]
    files = [path for root in (cache, Path("user")) for path in root.rglob("*") if path.is_file()]
    texts += [f"{path} {path.read_bytes()}" for path in files]
    assert not [text for text in texts if "made-up" in text]


def test_a_name_from_the_ssh_config_with_a_gateway_and_the_home_folder(sftp):
    numbers(sftp.home / "outputs/run")
    (sftp.home / ".ssh/id_ed25519").rename(sftp.home / "key")
    (sftp.home / ".ssh/config").write_text(
        "Host cluster\n ProxyJump gate\n"
        f"Host cluster gate\n HostName 127.0.0.1\n Port {sftp.port}\n"
        " User me\n IdentityFile ~/key\n"
    )
    assert bt.load("sftp://cluster/~/outputs/run").status == "finished"
    assert (sftp.tunnels, sftp.logins) == (1, 2)


def test_a_server_that_allows_one_session(sftp):
    sftp.most_sessions = 1
    for name in "abc":
        numbers(f"runs/{name}")
    assert [run.status for run in bt.load_sweep(sftp.url("runs")).runs] == ["finished"] * 3
    assert sftp.logins == 1


def test_a_dropped_connection_is_made_again(sftp):
    rich("run")
    history = bt.load(sftp.url("run"))
    sftp.drop_connections()
    assert history.artifacts["best"].read_bytes() == Path("weights.pt").read_bytes()


def test_a_server_that_is_gone_is_an_error_whatever_is_cached(sftp, cli):
    numbers("run")
    cli("ls", sftp.url("run"))
    sftp.stop()
    assert "cannot connect to 127.0.0.1" in cli("ls", sftp.url("run"), code=1)


def test_a_mute_server_is_an_error(sftp, monkeypatch):
    numbers("run")
    # Only for requests: a login that a busy machine holds up would be another error.
    limit = paramiko.Channel.settimeout
    monkeypatch.setattr(paramiko.Channel, "settimeout", lambda self, t: limit(self, t and 1.0))
    released = threading.Event()
    sftp.before = lambda call, path: released.wait()
    try:
        with pytest.raises(bt.TelemetryError, match=r"cannot (reach|connect)"):
            bt.load(sftp.url("run"))
    finally:
        released.set()


@pytest.mark.parametrize(
    ("call", "ending"),
    [
        ("list_folder", "runs"),
        ("list_folder", "/b"),
        ("list_folder", "b/journal"),
        ("open", "b/journal/run.json"),
        ("open", "b/journal/summary.json"),
        ("open", "b/journal/r0-a0.journal"),
    ],
)
def test_a_failure_is_never_an_absent_or_damaged_run(sftp, cli, call, ending):
    numbers("runs/a", lr=0.2)
    numbers("runs/b", lr=0.1)
    command = ("compare", sftp.url("runs"), "--metric", "loss", "--goal", "min")
    fail(sftp, call, ending)
    assert f"{ending}: Failure" in cli(*command, code=1)
    sftp.before = lambda *_: None
    assert [(row["name"], row["problems"]) for row in cli(*command, "--json")] == [
        ("b", []),
        ("a", []),
    ]


def test_a_failure_is_never_a_missing_value_or_a_short_file(sftp):
    rich("run")
    history = bt.load(sftp.url("run"))
    fail(sftp, "open", (".pack", ".pt"))
    for ask in (lambda: history.series("picture"), lambda: history.artifacts["best"]):
        with pytest.raises(bt.TelemetryError, match="Failure"):
            ask()
    sftp.before = lambda *_: None
    assert history.series("picture").value[0] is not None
    assert history.artifacts["best"].stat().st_size == os.path.getsize("weights.pt")


def test_a_closed_folder_is_named_and_the_rest_is_listed(sftp, cli, caplog):
    numbers("runs/a")
    numbers("runs/closed/b")
    fail(sftp, "list_folder", "closed", errno.EACCES)
    assert [row["name"] for row in cli("ls", sftp.url("runs"), "--json")] == ["a"]
    assert f"cannot list {sftp.url('runs/closed')} (permission denied)" in caplog.text
    assert "permission denied" in cli("ls", sftp.url("runs/closed"), code=1)


def test_watching_outlasts_an_outage(sftp, cli, monkeypatch):
    run = open_run("run")
    run.log({"loss": 1.0})
    steps = [lambda: fail(sftp, "list_folder", "run"), run.close]
    steps.append(lambda: setattr(sftp, "before", lambda *_: None))
    clock = type("Clock", (), {"monotonic": lambda: 0, "sleep": lambda _: steps and steps.pop(0)()})
    monkeypatch.setattr(watching, "time", clock)
    shown = cli("ls", sftp.url("run"), "--watch")
    assert shown.index("running") < shown.index("waiting: ") < shown.index("finished")


def test_the_watchdog_judges_nothing_during_an_outage(sftp, cli, monkeypatch, caplog):
    def stop():
        raise KeyboardInterrupt

    def die():
        numbers("runs/killed")
        leave_as_killed("runs/killed")

    numbers("runs/a")
    steps = [lambda: fail(sftp, "list_folder", "runs"), die]
    steps += [lambda: setattr(sftp, "before", lambda *_: None), lambda: None, stop]
    clock = {"strftime": lambda _: "now", "sleep": lambda _: steps.pop(0)()}
    monkeypatch.setattr(watch, "time", type("Clock", (), clock))
    lines = cli("watch", sftp.url("runs"), code=130).splitlines()
    assert [line.partition(":  ")[0][:11] for line in lines if "is killed" in line] == [
        "now  killed"
    ]
    assert caplog.text.count("it will be tried again") == 1
