"""Reading the runs that `telemetry.remote` has put in a bucket."""

import json
import random
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._health import black_box
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._remote import heads
from burn_telemetry._remote.store import Store
from tests.fetch.making import PICTURE, numbers, open_run, rich
from tests.remote.mirrored import until

pytestmark = pytest.mark.slow


def without_places(answer):
    """A run's folder is named after the run, and its key after its id."""
    if isinstance(answer, dict):
        places = ("dir", "path", "artifacts", "destinations")
        return {k: without_places(v) for k, v in answer.items() if k not in places}
    return list(map(without_places, answer)) if isinstance(answer, list) else answer


def test_the_same_answers_as_from_the_folders(s3, cli):
    url = s3.new_url()
    made = {
        "a": rich("runs/a", 0.1, remote=url, destinations=[bt.Jsonl()]),
        "failed": rich("runs/failed", 0.2, fail=True, remote=url),
        "long": numbers("runs/long", 20_000, 0.3, remote=url),
    }
    ranked = ["--metric", "loss", "--goal", "min"]
    for command, *flags in (["ls"], ["verify"], ["compare", *ranked, "--at", "step=40"]):
        local, remote = (
            sorted(without_places(cli(command, root, *flags, "--json")), key=lambda row: row["id"])
            for root in ("runs", url)
        )
        assert remote == local
    for name, run in made.items():
        places = (f"runs/{name}", f"{url}/{run.id}")
        for command in ("show", "why"):
            local, remote = (without_places(cli(command, place, "--json")) for place in places)
            assert json.dumps(remote) == json.dumps(local)
        local, remote = map(bt.load, places)
        assert remote.to_frame().equals(local.to_frame())
    shutil.rmtree("runs")
    history = bt.load(f"{url}/{made['a'].id}")
    assert np.array_equal(history.series("picture").value[0].data, PICTURE)
    assert history.artifacts["best"].read_bytes() == b"weights at 0.1" * 1000
    assert (history.artifacts["shards"] / "deep/b").read_text() == "second"


def test_a_live_run_is_read_across_the_joining_of_its_pieces(url):
    with open_run("run", remote=url) as run:
        for step in range(3):
            run.log({"loss": 1.0, "picture": bt.Image(PICTURE + step)}, step=step)
            assert run.flush()
            history = bt.load(f"{url}/{run.id}")
            assert (history.status, len(history.series("loss"))) == ("running", step + 1)
    pictures = history.series("picture").value
    assert [picture.data[0, 0, 0] for picture in pictures] == [
        PICTURE[0, 0, 0] + n for n in range(3)
    ]
    assert bt.load(f"{url}/{run.id}").status == "finished"


def test_the_wait_for_the_next_upload_is_no_stall(url, cli, monkeypatch):
    with open_run("run", remote=url, remote_interval=60) as run:
        for step in range(3):
            run.log({"loss": 1.0}, step=step)
        (segment,) = RunFolder(run.dir).segments()
        until(lambda: (reading := black_box.read(segment)) and reading.step == 2)
        assert run.flush()
        now, watcher = time.time, threading.current_thread()
        with monkeypatch.context() as patch:
            # Not for the run's own threads, which would show that it is well at that later time.
            patch.setattr(
                time, "time", lambda: now() + 45 * (threading.current_thread() is watcher)
            )
            command = ("telemetry.stall_after=40", "--once", "--json")
            assert cli("watch", url, *command) == []
            assert cli("watch", "run", *command, code=1)[0]["trouble"] == "stalled"


@pytest.mark.parametrize("was_uploaded", [False, True], ids=["no cursor", "an early cursor"])
def test_a_destination_that_writes_files_does_not_read_as_behind(url, cli, was_uploaded):
    address = f"{url}/{numbers('run', destinations=[bt.Jsonl()]).id}"
    if was_uploaded:  # as it was before the destination's first file
        (cursor,) = Path("run/journal/cursors").glob("*.json")
        whole = cursor.read_text()
        cursor.write_text(json.dumps(json.loads(whole) | {"progress": {}}))
        cli("sync", "run", f"telemetry.remote={url}")
        assert cli("show", address, "--json")["destinations"][0]["state"] == "behind"
        cursor.write_text(whole)
    cli("sync", "run", f"telemetry.remote={url}")
    (facts,) = cli("show", address, "--json")["destinations"]
    said = [facts[key] for key in ("state", "complete", "backlog_bytes")]
    assert said == ["not in the bucket", None, None]
    (row,) = [line for line in cli("show", address).splitlines() if "not in the bucket" in line]
    assert row.split()[1:] == ["not", "in", "the", "bucket"]
    assert cli("show", "run", "--json")["destinations"][0]["state"] == "complete"


def test_a_mirror_that_is_named_as_a_folder(url, cli, caplog):
    run = numbers("run", remote=url)
    assert bt.load(f"bucket/{run.id}").to_frame().equals(bt.load("run").to_frame())
    assert f"read {url}" in cli("ls", "bucket", code=1)
    assert [row["dir"] for row in cli("ls", ".", "--json")] == [str(run.dir)]
    assert "to have them too" in caplog.text
    with pytest.raises(SystemExit):
        cli("clean", f"bucket/{run.id}", "--runs", "--yes")


def test_a_damaged_checkpoint_is_not_handed_out(url, cli):
    run = rich("run", remote=url)
    piece = heads.merged(heads.read_heads(Store(url), run.id).values())[
        "artifacts/ckpt/model.pt"
    ].pieces[0]
    with Path(url.removeprefix("file://"), run.id, heads.DATA, piece.object).open("r+b") as file:
        file.seek(piece.at)
        file.write(b"?")
    with pytest.raises(bt.TelemetryError, match="is damaged"):
        bt.load(f"{url}/{run.id}").artifacts["best"]
    assert "has changed since it was stored" in cli("verify", url, code=1)


def test_a_head_that_names_a_file_outside_its_run_is_refused(url, cache):
    run, name = numbers("run", remote=url), "artifacts/../../outside"
    head = heads.Head(heads.GUEST, 0, files={name: heads.Entry(heads.Version(9, 0, 0), text="x")})
    Store(url).write(f"{run.id}/{heads.HEADS}/g.0", heads.head_bytes(head, {}))
    with pytest.raises(bt.TelemetryError, match="is damaged"):
        bt.load(f"{url}/{run.id}")
    assert not [*cache.rglob("outside"), *Path().rglob("outside"), *cache.parent.glob("outside")]


def test_a_ranking_fetches_little_and_then_only_lists(s3, cli):
    url = s3.new_url()
    numbers("run", 100_000, remote=url)
    command = ("compare", url, "--metric", "loss", "--goal", "min", "--json")
    s3.gate.reset()
    first = cli(*command)
    assert s3.gate.downloaded < 0.02 * Path("run/journal/r0-a0.journal").stat().st_size
    s3.gate.reset()
    assert cli(*command) == first
    assert set(s3.gate.requests) == {"LIST"}


def test_an_outage_or_a_wrong_login_is_never_absence(s3, cli, monkeypatch):
    monkeypatch.setattr("burn_telemetry._remote.fetch.bucket._PAUSES", (0.0,))
    url = s3.new_url()
    history = bt.load(f"{url}/{rich('run', remote=url).id}")
    state, s3.gate.fault = random.getstate(), "cut"
    assert "cannot be reached" in cli("ls", url, code=1)
    s3.gate.fault = "busy"
    with pytest.raises(bt.TelemetryError, match="cannot be reached"):
        history.artifacts["best"]
    assert random.getstate() == state
    s3.gate.fault = None
    assert history.artifacts["best"].read_bytes() == Path("weights.pt").read_bytes()
    assert f"there are no runs in {url}/none" in cli("ls", f"{url}/none", code=1)
    assert "cannot be read" in cli("ls", "s3://no-such-bucket/runs", code=1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-made-up-secret")
    assert "refused access" in cli("ls", url, code=1)


def test_a_folder_that_was_copied_to_a_bucket_and_a_lone_file(s3, cli):
    rich("run")
    store = Store(url := s3.new_url())
    for path in Path("run").rglob("*"):
        if path.is_file() and not path.is_symlink():
            store.write(path.as_posix(), path.read_bytes())
    store.write("data.tar", b"samples")
    cli("edit", url, "--tag", "copied")
    history = bt.load(f"{url}/run")
    assert history.to_frame().equals(bt.load("run").to_frame())
    assert (history.tags, history.problems) == (("copied",), [])
    with open_run("user") as run:
        assert run.use_artifact(f"{url}/data.tar").read_bytes() == b"samples"
        assert run.use_artifact(f"{url}/run/artifacts/best").name == "model.pt"
