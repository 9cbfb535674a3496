"""The index of many runs never changes an answer."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._compare import discovery
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.ranking import rank
from burn_telemetry._read.cache import is_at_rest
from tests.compare.making import journal_of, make_job, open_job, plan
from tests.probes import wait_for


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BURN_TELEMETRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("burn_telemetry._compare.index.FEWEST_RUNS", 1)
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    plan(root, [{"n": n} for n in range(4)])
    for n, end in enumerate(["finished", "preempted", "killed"]):
        make_job(root, n, {"n": n}, [1.0, 1 / (n + 2)], end)
    return root


def answer(root, where=(), **options):
    # The index relies only on files whose next change would get another time.
    wait_for(lambda: all(is_at_rest(path.lstat()) for path in (root, *root.rglob("*"))))
    return rank(Finder(root, where=where, **options).read(), guess=True).facts()


def resume(root):
    with bt.Run(dir=root / "1", resume="always") as run:
        run.log({"val/loss": 0.01}, 5)


def attach(root):
    with bt.attach(root / "0") as run:
        run.log({"val/loss": 0.02}, 9)


def damage_the_index(root):
    for path in Path("cache").rglob("index-*"):
        data = path.read_bytes()
        path.write_bytes(data.replace(b"finished", b"finishes").replace(b"0.5", b"0.1"))


CHANGES = [
    resume,
    attach,
    damage_the_index,
    lambda root: make_job(root, 3, {"n": 3}, [0.05]),
    lambda root: make_job(root / "0/a", 7, {"n": 7}, [0.07]),
    lambda root: bt.load_sweep(root, where="n=0").edit(tag="t", exclude=True),
    lambda root: bt.load_sweep(root).edit(untag="t", exclude=False),
    lambda root: shutil.rmtree(root / "2"),
    lambda root: shutil.copytree(root / "0", root / "copy"),
    lambda root: (root / "1").rename(root / "moved"),
    lambda root: journal_of(root / "0").write_bytes(journal_of(root / "0").read_bytes()[:-90]),
    lambda root: (root / "0/journal/run.json").write_text(""),
    lambda root: plan(root, [{"n": n} for n in range(6)]),
]


@pytest.mark.slow
@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(CHANGES), min_size=3, max_size=5))
def test_any_changes_leave_it_equal_to_a_fresh_read(stored, changes):
    root = Path(shutil.copytree(stored, Path(tempfile.mkdtemp(dir="."), "s")))
    answer(root)
    for change in changes:
        with contextlib.suppress(OSError, bt.TelemetryError):  # an earlier change took its run
            change(root)
        for where in (["status=finished", "tag!=t"], []):
            assert answer(root, where) == answer(root, where, indexed=False)


def test_only_runs_that_changed_or_go_on_are_opened(stored, monkeypatch):
    root, opened, read_state = Path(shutil.copytree(stored, "s")), [], discovery.read_state
    answer(root)
    monkeypatch.setattr(discovery, "read_state", lambda p: opened.append(p.name) or read_state(p))
    assert [entry.name for entry in Finder(root, where=["val/loss<0.4"]).read()] == ["n=1", "n=2"]
    assert opened == []
    with open_job(root, 3, {"n": 3}) as run:
        run.log({"val/loss": 0.1})
        assert len(Finder(root, where=["val/loss<0.4"]).read()) == 3
    assert opened == ["3"]


def test_a_cache_that_cannot_be_written_does_no_harm(stored, cache):
    cache.touch()
    assert len(Finder(stored).read()) == 4
