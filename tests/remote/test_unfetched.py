"""A restart on an empty machine leaves old checkpoints in the bucket until they are asked for."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._remote.place import write_place
from burn_telemetry._remote.restoring import Restoration
from burn_telemetry._remote.store import Store
from tests.readers import mlflow, wandb, wandb_server
from tests.remote.mirrored import as_rank, fetched, files_of, output_of, start, until

NAMES = ["ckpt-0", "ckpt-1", "ckpt-2", "ckpt-3"]


def weights(name):
    return name.encode().ljust(50) * 2000


def save(run, name, content=None):
    Path("new").write_bytes(weights(content or name))
    run.log_artifact("new", name, overwrite=True)


def upload(url, names=NAMES, aliases=()):
    """A preempted run that is in the bucket only, with one step for each name."""
    run = bt.Run(dir="lost", id="spot")
    for step, name in enumerate(names):
        run.log({"loss": 1.0}, step)
        save(run, name)
    for existing, alias in aliases:
        run.alias(existing, alias)
    run.close("preempted")
    assert main(["sync", "lost", f"telemetry.remote={url}"]) == 0
    shutil.rmtree("lost")


def restore(url):
    folder = Path("run").absolute()
    Restoration(Store(url), "spot", folder, int).bring(files_of(url, "spot"))
    write_place(folder, url, "spot", 0)
    return folder


def on_disk(folder):
    root = Path(folder, "artifacts")
    found = (path for path in root.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(root).as_posix() for path in found)


def contents(folder):
    return {name: path.read_bytes() for name, path in bt.load(folder).artifacts.items()}


@pytest.mark.parametrize(
    ("names", "aliases", "expected"),
    [
        (["a-9.pt", "a-10.pt", "b-1.pt", "b-2.pt"], [], ["a-10.pt", "b-2.pt"]),
        (["resnet50-best.pt", "resnet50-last.pt"], [], ["resnet50-best.pt", "resnet50-last.pt"]),
        (["e=1-loss=0.5.ckpt", "e=2-loss=0.25.ckpt"], [], ["e=2-loss=0.25.ckpt"]),
        (["m-3fa9c1.pt", "m-b07e2d.pt"], [], ["m-b07e2d.pt"]),
        (["1/a.pt", "1/b.pt", "2/a.pt", "2/b.pt"], [], ["2/a.pt", "2/b.pt"]),
        (NAMES, [("ckpt-0", "best"), ("ckpt-1", "epoch1")], ["best", "ckpt-0", "ckpt-3"]),
    ],
)
def test_the_latest_of_each_series_is_there_at_the_start(url, names, aliases, expected):
    upload(url, names, aliases)
    assert on_disk(restore(url)) == expected
    history = bt.load("run")
    assert history.problems == []
    assert set(history.artifacts) == {*names, *(alias for _, alias in aliases)}


def test_versions_stay_in_the_bucket_and_unrecorded_files_do_not(url):
    for content in ("old", "new"):
        with bt.Run(dir="lost", id="spot") as run:
            save(run, "last.pt", content)
            (run.dir / "artifacts/own-1.pt").write_bytes(weights("own"))
    assert main(["sync", "lost", f"telemetry.remote={url}"]) == 0
    assert "artifacts/last.v1.pt" in files_of(url, "spot")
    assert on_disk(restore(url)) == ["last.pt", "own-1.pt"]


def test_a_file_whose_name_leaves_no_room_for_a_ticket_is_fetched(url):
    Path("shards").mkdir()
    Path("shards", "x" * 250).write_bytes(weights("x"))
    with bt.Run(dir="lost", id="spot") as run:
        for step in range(2):
            run.log({"loss": 1.0}, step)
            run.log_artifact("shards", f"ckpt-{step}")
    assert main(["sync", "lost", f"telemetry.remote={url}"]) == 0
    assert on_disk(restore(url)) == [f"ckpt-{step}/{'x' * 250}" for step in range(2)]


def test_a_folder_that_is_read_from_afar_says_where_the_rest_is(url):
    upload(url)
    history = bt.load(restore(url).as_uri())
    assert (history.problems, history.artifacts["ckpt-3"].read_bytes()) == ([], weights("ckpt-3"))
    with pytest.raises(bt.TelemetryError, match="read it from the run's URL"):
        history.artifacts["ckpt-0"]


def test_a_job_fetches_what_it_asks_for_and_sends_none_of_it_again(any_url):
    upload(any_url)
    before = files_of(any_url, "spot")
    with bt.Run(dir="run", id="spot", remote=any_url, keep_artifacts={"ckpt-*": 4}) as run:
        artifacts = pickle.loads(pickle.dumps(bt.load(run.dir).artifacts))
        assert (sorted(artifacts), on_disk("run")) == (NAMES, ["ckpt-3"])
        assert run.flush()
        assert artifacts["ckpt-1"].read_bytes() == weights("ckpt-1")
        run.alias("ckpt-2", "best")
        run.log({"loss": 1.0}, 4)
        save(run, "ckpt-4")
        assert on_disk("run") == ["ckpt-1", "ckpt-3", "ckpt-4"]
        assert run.use_artifact("run/artifacts/best").read_bytes() == weights("ckpt-2")
    expected = {f"ckpt-{n}": weights(f"ckpt-{n}") for n in range(1, 5)}
    assert contents(fetched(any_url, "spot")) == expected | {"best": weights("ckpt-2")}
    after = files_of(any_url, "spot")
    assert after["artifacts/ckpt-0"].gone
    assert all(after[f"artifacts/{name}"] == before[f"artifacts/{name}"] for name in NAMES[1:])


@pytest.mark.slow
def test_each_rank_and_child_process_can_ask(url):
    program = """
        import multiprocessing, sys
        import burn_telemetry as bt

        def ask(folder, name):
            assert bt.load(folder).artifacts[name].read_bytes() == name.encode().ljust(50) * 2000
            assert "fsspec" not in sys.modules

        if __name__ == "__main__":
            with bt.Run(dir="run", id="spot", remote=sys.argv[1], close_timeout=200) as run:
                ask(run.dir, "ckpt-0")
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    pool.apply(ask, (run.dir, "ckpt-1"))
    """
    upload(url)
    nodes = ["a", "b", "b"]
    for rank in [start(program, node, url, **as_rank(r, 3)) for r, node in enumerate(nodes)]:
        output_of(rank)
    assert on_disk("a/run") == on_disk("b/run") == ["ckpt-0", "ckpt-1", "ckpt-3"]
    assert contents(fetched(url, "spot")) == {name: weights(name) for name in NAMES}


def test_a_failed_fetch_is_an_error_and_can_be_repeated(url):
    upload(url)
    artifacts = bt.load(restore(url)).artifacts
    os.rename("bucket", "unmounted")
    with pytest.raises(bt.TelemetryError, match=r"cannot fetch .*ckpt-0"):
        artifacts.get("ckpt-0")
    assert (on_disk("run"), bt.load("run").problems) == (["ckpt-3"], [])
    os.rename("unmounted", "bucket")
    assert artifacts["ckpt-0"].read_bytes() == weights("ckpt-0")


@pytest.mark.slow
def test_a_fetch_waits_out_an_outage(s3):
    upload(url := s3.new_url())
    program = f"""
        import burn_telemetry as bt
        print(len(bt.load({str(restore(url))!r}).artifacts["ckpt-0"].read_bytes()))
    """
    s3.gate.fault = "busy"
    reader = start(program, "reader")
    until(lambda: "This job needs an artifact" in reader.stdout.readline())
    s3.gate.fault = None
    assert output_of(reader) == "100000\n"


def test_commands_know_what_is_only_in_the_bucket(url, capsys):
    upload(url)
    restore(url)
    assert main(["sync", "run", f"telemetry.remote={url}"]) == 0
    assert sorted(contents(fetched(url, "spot"))) == NAMES
    capsys.readouterr()
    assert main(["verify", "run"]) == 0
    assert "3 of its artifacts are only in its bucket" in capsys.readouterr().out
    assert main(["show", "run", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)["artifact_facts"]
    assert [facts[name]["missing"] for name in NAMES] == [False] * 4
    assert main(["clean", "run", "--artifacts", "ckpt-[03]", "--yes"]) == 0
    assert on_disk(restore(url)) == ["ckpt-3"], "a restart does not bring back what was cleaned"
    assert main(["sync", "run", f"telemetry.remote={url}"]) == 0
    assert on_disk(fetched(url, "spot")) == NAMES[1:]


@pytest.mark.parametrize("how", ["sync", "restart"])
def test_another_bucket_gets_all_of_it(url, how):
    upload(url)
    restore(url)
    if how == "sync":
        assert main(["sync", "run", f"telemetry.remote={url}2"]) == 0
    else:
        bt.Run(dir="run", id="spot", remote=f"{url}2").close()
    assert contents(fetched(f"{url}2", "spot")) == {name: weights(name) for name in NAMES}


def test_a_restart_without_the_bucket_keeps_a_version_there(url):
    upload(url)
    with bt.Run(dir=restore(url), id="spot") as run:
        save(run, "ckpt-0", "again")
    assert on_disk("run") == ["ckpt-0", "ckpt-3"]
    assert main(["sync", "run", f"telemetry.remote={url}"]) == 0
    stored = contents(fetched(url, "spot"))
    assert (stored["ckpt-0"], stored["ckpt-0.v1"]) == (weights("again"), weights("ckpt-0"))


@pytest.mark.slow
def test_mlflow_gets_the_artifacts_that_it_is_owed(url, tmp_path_factory):
    upload(url, NAMES[:2])
    tracking = mlflow.store(tmp_path_factory)
    with bt.Run([bt.MLflow(tracking_uri=tracking)], restore(url), id="spot", close_timeout=200):
        pass
    stored = mlflow.files(tracking, mlflow.find(tracking, "spot"))
    assert {"artifacts/ckpt-0", "artifacts/ckpt-1"} <= set(stored)


@pytest.mark.slow
def test_wandb_gets_them_too_unless_it_is_offline(url, tmp_path_factory, monkeypatch):
    def files_in(artifacts):
        return sorted(name for artifact in artifacts for name in artifact["files"])

    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    upload(url, NAMES[:2])
    bt.Run([bt.Wandb()], restore(url), id="spot", close_timeout=200).close()
    assert on_disk("run") == files_in(wandb.load(*wandb.logs(Path("run"))).artifacts) == ["ckpt-1"]
    shutil.rmtree("run")
    with wandb_server.serving(monkeypatch) as server:
        bt.Run([bt.Wandb()], restore(url), id="spot", close_timeout=200).close()
        assert set(NAMES[:2]) <= set(files_in(server.runs["spot"].artifacts))
