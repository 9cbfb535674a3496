"""Heads, rounds and starts, in this process."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._remote import heads, meeting, service
from burn_telemetry._remote.assembling import Assembler
from burn_telemetry._remote.heads import Entry, Head, Piece, Version
from burn_telemetry._remote.place import Place, write_place
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.uploading import Share, Upload
from tests.remote.mirrored import fetched, runs_in

FIRST = Version(0, 0, 0)
small = st.integers(0, 3)
versions = st.builds(Version, small, small, small)
pieces = st.lists(st.builds(Piece, st.sampled_from("ab"), small, small, small), max_size=4)
entries = st.one_of(
    st.builds(lambda v, p: Entry(v, tuple(p)), versions, pieces),
    st.builds(lambda v, b: Entry(v, text=b.decode("latin-1")), versions, st.binary(max_size=5)),
    versions.map(lambda v: Entry(v, link="x")),
    versions.map(lambda v: Entry(v, gone=True)),
)
listings = st.dictionaries(st.sampled_from(["journal/a", "artifacts/é", "artifacts/b/c"]), entries)


class Objects(dict):
    url = "memory://"
    read = dict.get


@given(listings, listings)
def test_a_head_reads_back_whatever_its_index_has(files, indexed):
    head = Head(2, 1, {"pid": 5}, "failed", files, "index", "node")
    objects = {"head": heads.head_bytes(head, indexed)}
    objects["mirror/data/index"] = heads.index_bytes(indexed)
    assert heads.read_head(Objects(objects), "", "head") == head


@pytest.mark.parametrize("name", ["../x", "/x", "journal/../x", "x/y", "journal/remote/place.json"])
def test_a_head_names_only_files_of_the_run(name):
    stored = Objects(head=heads.head_bytes(Head(0, 0, files={name: Entry(FIRST, text="")}), {}))
    with pytest.raises(bt.TelemetryError, match="damaged"):
        heads.read_head(stored, "", "head")


def test_a_link_stays_within_the_artifacts(url):
    with pytest.raises(bt.TelemetryError, match="leaves the run's folder"):
        Assembler(Store(url), "", Path("run")).fetch("artifacts/a", Entry(FIRST, link="../.."))


def upload_of(run, url):
    place = Place(url, "run", 0)
    write_place(run.dir, *place)
    return Upload(Store(url), Share(place, run.dir, 0, 0, ""))


@pytest.mark.parametrize("black_box", [300, 30_000], ids=["within the head", "in an object"])
def test_small_pieces_are_joined_and_their_objects_deleted(url, black_box):
    with bt.Run(dir="run") as run:
        for _ in range(70):
            run.log({"loss": 1.0})
    (run.dir / "journal/r0-a0.blackbox").write_text("{}".ljust(black_box))
    # The journal grows again in a closed run: an open one's threads add objects as time passes.
    journal, upload = run.dir / "journal/r0-a0.journal", upload_of(run, url)
    whole = journal.read_bytes()
    for left in reversed(range(71)):
        with journal.open("wb" if left == 70 else "ab") as file:
            file.write(whole[file.tell() : len(whole) - 30 * left])
        if left:
            upload.round()
    upload.round("finished", last=True, join=True)
    store = Store(url)
    (key,) = store.list("run/mirror/heads")
    head = heads.read_head(store, "run", key)
    assert len(head.files["journal/r0-a0.journal"].pieces) <= 3
    stored = {key.rpartition("/")[2] for key in store.list("run/mirror/data")}
    assert stored == heads.objects_of(head.files) | {head.index} - {None}
    journals = [folder / "journal/r0-a0.journal" for folder in (run.dir, fetched(url, "run"))]
    assert journals[0].read_bytes() == journals[1].read_bytes()


def test_an_artifact_counts_only_once_all_of_it_is_there(url):
    with bt.Run(dir="run") as run:
        upload = upload_of(run, url)
        upload.round()
        for name in ("one", "two"):
            Path("new").write_text(name)
            run.log_artifact("new", name)
            run.alias(name, "best", overwrite=True)
            while name == "one" and not upload.upload_artifacts(settled=False):
                pass  # its digest was being recorded
            upload.round()
        history = bt.load(fetched(url, "run"))
        assert (sorted(history.artifacts), history.problems) == (["best", "one"], [])
        assert history.artifacts["best"].read_text() == "one"


def test_a_checkpoint_that_is_being_saved_in_place_is_not_sent(url):
    with bt.Run(dir="run") as run:
        upload, path = upload_of(run, url), run.dir / "artifacts/last"
        upload.round()
        path.parent.mkdir()
        path.write_text("whole")
        run.log_artifact(path)
    assert upload.upload_artifacts(settled=False)
    (records,) = run.dir.glob("journal/artifacts/*.jsonl")
    os.utime(records, (1, 1))
    path.write_text("ha")
    assert upload.upload_artifacts(settled=False)
    upload.round()
    assert (fetched(url, "run") / "artifacts/last").read_text() == "whole"


def test_a_writer_on_another_machine_is_waited_for(url, monkeypatch):
    store, notices = Store(url), []
    monkeypatch.setattr("burn_telemetry._process.heartbeat.HEARTBEAT_TIMEOUT", 100.0)

    def beat(age):
        process = {"machine": "another", "pid": 1, "pulse": time.time() - age}
        store.write("run/mirror/heads/0r0.1", heads.head_bytes(Head(0, 0, process), {}))

    for next_age, is_live in ((0, True), (200, False)):
        beat(10)
        # Not `time.sleep` itself, which the threads of earlier tests call too.
        clock = SimpleNamespace(monotonic=lambda: 0.0, sleep=lambda _, age=next_age: beat(age))
        monkeypatch.setattr(service, "time", clock)
        found = service.Service(url, notices.append).look("run", {"job": None, "restart": "0"})
        assert found.is_live == is_live
        assert "another machine" in notices.pop()


def test_a_rank_ignores_the_answer_to_an_earlier_launch(url, monkeypatch):
    store = Store(url)
    stale = {"tokens": ["1.earlier"], "decision": {"attempt": 0}, "left": time.time()}
    store.write_json("key/answer.json", stale)
    monkeypatch.setattr(meeting, "PATIENCE", 0.3)
    monkeypatch.setattr(meeting, "_GRACE", 0.0)
    assert meeting.join(store, "key", 1, lambda call: call()) is None
    assert meeting.join(store, "key", 2, lambda call: call()) == {"attempt": 0}


def test_a_rank_that_gave_up_waiting_is_joined_by_rank_zero(url, monkeypatch):
    from burn_telemetry._run.remote_start import RemoteStart

    call = RemoteStart._call
    monkeypatch.setattr(
        RemoteStart,
        "_call",
        lambda self, name, *a: None if name == "join" else call(self, name, *a),
    )
    monkeypatch.setenv("WORLD_SIZE", "2")
    runs = []
    for rank in (1, 0):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
        os.mkdir(f"node{rank}")
        os.chdir(f"node{rank}")
        runs.append(bt.Run(dir="run", id="late", remote=url))
        os.chdir("..")
        runs[-1].log({f"loss{rank}": 1.0})
        assert runs[-1].flush()
    for run in runs:
        run.close()
    history = bt.load(fetched(url, *runs_in(url)))
    assert (history.status, sorted(history.names)) == ("finished", ["loss0", "loss1"])
