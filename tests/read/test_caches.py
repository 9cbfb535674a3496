"""Summaries and cached columns spare reading, and never change an answer."""

import json
import os
import shutil
import tempfile
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._read import cache, column_cache
from burn_telemetry._read.journals import ColumnsFollower
from burn_telemetry._read.past import Past
from burn_telemetry._read.summary import Follower, summarize
from tests.probes import wait_for
from tests.read.making import attempt, curve, flip, journal

SAMPLES = 3 * (32 << 10)


def wide(step):
    return {f"m{index}": step / (index + 1) for index in range(100)}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BURN_TELEMETRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "is_at_rest", lambda facts: True)


@pytest.fixture
def bytes_read(monkeypatch):
    """A function that says how much of any journal has been read since it was last asked.

    An open run's own threads read its journal too, at times of their own, and are not counted.
    """
    sizes, read = [], FileSource.read

    def counting(self, offset, size):
        data = read(self, offset, size)
        if not threading.current_thread().name.startswith("bt-"):
            sizes.append(len(data))
        return data

    monkeypatch.setattr(FileSource, "read", counting)
    return lambda: (sum(sizes), sizes.clear())[0]


def summary(path="run"):
    folder = RunFolder(Path(path).absolute())
    return summarize(folder, folder.segments())


def test_a_finished_run_is_summarized_without_its_points_even_as_a_copy(bytes_read):
    attempt("finished", (wide, range(2000)))
    shutil.copytree("run", "copy", copy_function=shutil.copyfile)
    assert summary("copy").metrics["m1"][:3] == (2000, 999.5, 1999)
    assert bytes_read() <= SAMPLES


def test_a_backup_of_hard_links_costs_neither_side_its_summary(bytes_read):
    attempt("finished", (wide, range(2000)))
    shutil.copytree("run", "backup", copy_function=os.link)
    assert summary("backup").metrics == summary("run").metrics
    assert bytes_read() <= 2 * SAMPLES


def test_a_killed_run_is_read_once_and_its_folder_is_left_alone(bytes_read):
    attempt("killed", (wide, range(2000)))
    files = sorted(Path("run").rglob("*"))
    first, _ = summary().metrics, bytes_read()
    assert (summary().metrics, first["m0"].points) == (first, 2000)
    assert bytes_read() <= SAMPLES
    assert bt.load("run").last["m0"] == 1999
    bytes_read()
    assert bt.load("run").series("m1").value.tolist() == [step / 2 for step in range(2000)]
    assert bytes_read() < 200_000
    assert sorted(Path("run").rglob("*")) == files


def test_followers_of_a_live_run_read_only_what_is_new(bytes_read):
    attempt("killed", (wide, range(1000)))
    with bt.Run(dir="run") as run:
        folder = RunFolder(run.dir)
        summaries, columns = Follower(folder), ColumnsFollower(folder)
        for first, last in ((900, 3000), (3000, 3010)):
            for step in range(first, last):
                run.log(wide(step), step)
            bytes_read()
            assert summaries.summary(folder.segments()).metrics["m0"].points == last
            assert len(columns.read(folder.segments())[0].unresolved("m0")) == last
        assert bytes_read() < 4 * SAMPLES


def test_a_restart_reads_only_what_came_after_the_stored_summary(bytes_read):
    def await_summary(run):
        path = Path("run/journal/summary.json")
        wait_for(lambda: path.exists() and json.loads(path.read_text())["marks"]["0"][0] > 1e6)

    attempt("killed", (wide, range(1300)), await_summary, (wide, range(1300, 1310)))
    folder = RunFolder(Path("run").absolute())
    past = Past(folder, folder.segments())
    assert (past.step, past.highest["m5"]) == (1309, 1309)
    assert bytes_read() < journal().stat().st_size / 2


@pytest.mark.parametrize("lost", [slice(400_000, None), slice(200_000, 300_000)])
@pytest.mark.parametrize("stored_in_run", [False, True])
def test_a_journal_that_is_whole_again_counts_whole(lost, stored_in_run):
    attempt("killed", (wide, range(2000)))
    whole, folder = journal().read_bytes(), RunFolder(Path("run").absolute())
    partial = bytearray(whole)
    partial[lost] = bytes(len(partial[lost]))
    journal().write_bytes(partial)
    folder.summary.unlink(missing_ok=True)
    summaries, columns = Follower(folder), ColumnsFollower(folder)
    assert summaries.summary(folder.segments()).metrics["m0"].points < 2000
    assert columns.read(folder.segments())[1]
    if stored_in_run:
        summaries.store_in_run()
    journal().write_bytes(whole)
    shutil.copytree("run", "copy")
    for found in (summaries.summary(folder.segments()), summary(), summary("copy")):
        assert (found.metrics["m0"].points, found.problems) == (2000, [])
    assert len(columns.read(folder.segments())[0].unresolved("m0")) == 2000
    assert Past(folder, folder.segments()).step == 1999


def test_damage_to_a_journal_shows_in_its_summary_wherever_it_is():
    attempt("finished", (wide, range(2000)))
    assert summary().problems == []
    flip(journal(), 300_000)
    assert (summary().metrics["m0"].points, len(summary().problems)) == (1999, 1)


def test_a_cache_that_goes_after_loading_is_no_loss():
    attempt("finished", (wide, range(400)))
    bt.load("run")
    history = bt.load("run")
    shutil.rmtree("cache")
    assert curve(history, "m0") == [(step, step) for step in range(400)]


def test_the_cache_is_bounded_and_may_be_off_or_unwritable(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 2 << 20)
    attempt("finished", (wide, range(400)))
    for number in range(12):
        bt.load(shutil.copytree("run", f"copy{number}"))
    assert 1 << 20 < sum(path.stat().st_size for path in Path("cache").iterdir()) <= 2 << 20
    for setting in ("off", "run/journal/run.json/below"):
        monkeypatch.setenv("BURN_TELEMETRY_CACHE", setting)
        assert bt.load("run").last["m0"] == 399
    assert not Path("off").exists()


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    random = np.random.default_rng(0)

    def row(step):
        chosen = [name for name in "abcdefgh" if random.random() < 0.5]
        return {"big": 2**63 + step, **{n: max(0, random.normal()) for n in chosen}}

    def more(run):
        run.log({"a": 1.5, "note": "hi"}, 40, counters={"token": 7})
        run.rewind(45, "b")

    folder = tmp_path_factory.mktemp("varied") / "run"
    attempt("killed", (row, range(50)), more, dir=folder)
    attempt("killed", (row, range(30, 60)), dir=folder)
    return folder


def answers(folder):
    history = bt.load(folder)
    series = [history.series(name, all=every) for name in history.names for every in (False, True)]
    return repr([history.problems, [(s.value.dtype, list(s)) for s in series]])


shares = st.floats(0, 1, exclude_max=True)
harms = st.tuples(
    st.sampled_from(["flip", "cut", "remove"]),
    st.sampled_from(["cache", "journal"]),
    shares,
    shares,
)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(harms, max_size=3))
def test_no_state_of_the_cache_changes_an_answer(varied, plan):
    with tempfile.TemporaryDirectory() as root, mock.patch.object(column_cache, "SMALLEST", 0):
        folder, cached = shutil.copytree(varied, Path(root, "run")), Path(root, "cache")
        for harm, target, which, where in [("none", "cache", 0, 0), *plan]:
            files = sorted(cached.glob("*") if target == "cache" else folder.rglob("*.journal"))
            if files and (size := (path := files[int(which * len(files))]).stat().st_size):
                if harm == "flip":
                    flip(path, int(where * size))
                elif harm == "cut" or target == "journal":
                    os.truncate(path, int(where * size))
                else:
                    path.unlink()
            results = []
            for setting in ("off", str(cached), str(cached)):
                with mock.patch.dict(os.environ, BURN_TELEMETRY_CACHE=setting):
                    results.append((answers(folder), repr(summary(folder).metrics)))
            assert results[0] == results[1] == results[2]
            assert any(cached.glob("columns-*"))
