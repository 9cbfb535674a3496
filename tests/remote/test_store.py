from concurrent.futures import ThreadPoolExecutor

import pytest

from burn_telemetry._remote import store as store_module
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.urls import Refused, Unreachable


def test_keys_are_no_globs(any_url):
    store = Store(any_url)
    assert store.list() == {}
    assert store.read("lr=1/f") is None
    store.write("lr=1/f", b"one")
    store.write("lr=[1,2]/f", b"both")
    assert store.read("lr=[1,2]/f", 1, 2) == b"ot"
    assert list(store.list("lr=[1,2]")) == ["lr=[1,2]/f"]
    store.remove("lr=[1,2]/f")
    before = store.list()
    assert list(before) == ["lr=1/f"]
    store.write("lr=1/f", b"two")
    assert store.list() != before


def test_one_of_many_creates_a_key(any_url):
    store = Store(any_url)
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda token: store.create("a/claim", {"token": token}), range(6)))
    assert won.count(True) == 1
    assert store.create("a/claim", {"token": won.index(True)})


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["busy", "cut", "mute"])
def test_an_outage_is_not_absence(s3, fault, monkeypatch):
    store = Store(s3.new_url())
    store.write("a/b", b"1")
    monkeypatch.setattr(store_module, "DEADLINE", 0.3)
    monkeypatch.setattr(store_module, "_SLOWEST", 1e12)
    s3.gate.fault = fault
    for call in (store.list, lambda: store.read("a/b"), lambda: store.create("c", {"token": 1})):
        with pytest.raises(Unreachable):
            call()


@pytest.mark.slow
def test_a_wrong_bucket_or_login_is_refused(s3, monkeypatch):
    with pytest.raises(Refused, match="Check the URL"):
        Store("s3://no-such-bucket/runs").list()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    store = Store(s3.new_url())
    for call in (store.list, lambda: store.read("a"), lambda: store.write("a", b"1")):
        with pytest.raises(Refused, match="refused access"):
            call()


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("bucket/runs", "s3://bucket/runs"),
        ("s3:/bucket", "s3://bucket/runs"),
        ("file://runs", "Write it in full"),
        ("nosuch://bucket", "not known"),
        ("nosuch://me:hunter2@bucket/runs", "holds a password"),
    ],
)
def test_a_wrong_url_is_named(url, words):
    with pytest.raises(Refused, match=words) as raised:
        Store(url)
    assert "hunter2" not in str(raised.value)
