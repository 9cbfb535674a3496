import errno
import json
import os
import shutil
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.programs import python
from tests.run.saving import damage, held, on_disk, ranks, save, train
from tests.run.test_checkpoint_model import in_a_process


def trained(folder="run", status="finished", **options):
    run = bt.Run([bt.Jsonl(), bt.TensorBoard()], folder, close_timeout=120, **options)
    train(run, 1, 2, 3, text="w" * 1000)
    run.alias("ck/1.pt", "best")
    (run.dir / "notes.txt").write_text("the app's")
    run.close(status)
    return run


def files(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_it_says_what_takes_the_room_and_deletes_nothing_without_yes(cli):
    trained()
    before = files("run")
    (report,) = cli("clean", "run", "--json").json
    size = sum(len(data) for name, data in before.items() if not os.path.islink(name))
    assert (
        report["size"] == cli("ls", "run", "--columns", "size", "--json").json[0]["columns"]["size"]
    )
    assert (report["size"], report["sizes"]["artifacts"]) == (size, 3000)
    assert report["sizes"]["outputs"] > len(before["run/metrics.jsonl"])
    assert "artifacts" in cli("clean", "run").out
    out = cli("clean", "run", "--artifacts", "ck").out
    assert ("artifact ck/2.pt" in out, "ck/1.pt" in out, "add --yes" in out) == (True, False, True)
    cli("clean", "run", "--runs", "--outputs")
    assert files("run") == before


def test_removed_artifacts_are_no_damage_and_what_an_alias_names_stays(cli):
    trained("all/a", config={"lr": 1})
    trained("all/b", config={"lr": 2})
    (report,) = cli(
        "clean", "all", "--where", "lr=1", "--artifacts", "*.pt", "--yes", "--json"
    ).json
    assert sum(removal["size"] for removal in report["removals"]) == 2000
    assert (on_disk("all/a"), len(on_disk("all/b"))) == (["ck/1.pt"], 3)
    assert (sorted(held("all/a")), damage("all/a")) == (["best", "ck/1.pt"], [])
    assert bt.load("all/a").problems == []


def test_the_artifacts_of_every_rank_go(cli):
    with ranks(2) as runs:
        for run in runs:
            save(run, "last.pt", str(run))
    cli("clean", "run", "--artifacts", "last.pt", "--yes")
    assert (on_disk(), damage(), held(rank=1)) == ([], [], {})


def test_a_run_of_an_earlier_format_is_cleaned_too(cli):
    trained()
    shutil.rmtree("run/journal/artifacts")
    cli("clean", "run", "--artifacts", "*", "--yes")
    assert (on_disk(), damage()) == (["ck/1.pt"], [])


def test_a_preempted_run_keeps_the_checkpoint_that_it_will_go_on_from(cli):
    trained(status="preempted")
    assert "preempted, so" in cli("clean", "run", "--artifacts", "*", "--yes").out
    assert on_disk() == ["ck/1.pt", "ck/3.pt"]


def test_removed_outputs_are_no_damage_and_sync_writes_them_again(cli):
    trained()
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    cli("clean", "run", "--outputs", "--yes")
    assert not [*Path("run").rglob("*tfevents*"), *Path("run").glob("*.jsonl")]
    assert (damage(), "sync writes them again" in cli("show", "run").out) == ([], True)
    cli("sync", "run")
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == len(lines)
    assert (bool(list(Path("run").rglob("*tfevents*"))), damage()) == (True, [])


def test_outputs_stay_if_the_journal_cannot_bring_them_back(cli):
    trained()
    os.truncate("run/journal/r0-a0.journal", os.path.getsize("run/journal/r0-a0.journal") - 500)
    assert "may hold more" in cli("clean", "run", "--outputs", "--yes").out
    assert Path("run/metrics.jsonl").exists()


def test_a_whole_run_goes_but_for_what_the_app_wrote(cli):
    trained("all/a")
    with bt.Run(dir="all/b") as run:
        (run.dir / "artifacts").mkdir()
        (run.dir / "artifacts/own.pt").write_text("saved in place")
        run.log_artifact(run.dir / "artifacts/own.pt")
    with bt.Run(dir="all/c") as run, run.child(fold=0) as child:
        train(child, 1)
    cli("clean", "all", "--runs", "--yes")
    left = sorted(str(path) for path in Path("all").rglob("*"))
    assert left == [
        "all/a",
        "all/a/notes.txt",
        "all/b",
        "all/b/artifacts",
        "all/b/artifacts/own.pt",
    ]


@pytest.mark.parametrize("attached", [False, True])
def test_a_live_run_is_never_touched(cli, attached):
    if attached:
        trained()
    with bt.attach("run") if attached else bt.Run(dir="run") as run:
        save(run, "plot.png")
        before = on_disk()
        assert "still running" in cli("clean", "run", "--runs", "--artifacts", "*", "--yes").out
    assert (on_disk(), bt.load("run").status) == (before, "finished")


@pytest.mark.parametrize("place", ["artifacts", "artifacts/ck", "artifacts/ck/2.pt", "events"])
def test_no_link_is_followed_out_of_the_run(cli, place):
    trained()
    Path("outside").mkdir()
    os.rename(f"run/{place}", "outside/moved")
    os.symlink(Path("outside/moved").absolute(), f"run/{place}")
    before = files("outside")
    cli("clean", "run", "--runs", "--artifacts", "*", "--outputs", "--yes")
    assert (files("outside"), Path("run/journal").exists()) == (before, False)


@pytest.mark.slow
def test_it_can_be_killed_at_any_point_and_run_again():
    trained("whole")
    Path("armed").touch()
    command = ["clean", "run", "--runs", "--yes"]
    for kill_at in range(0, 200, 3):
        shutil.copytree("whole", "run", symlinks=True)
        if not in_a_process(lambda: main(command), kill_at):
            break
        assert not Path("run/journal").exists() or damage() == []
        main(command)
        assert set(files("run")) - {"run/.removed-run/run.json"} == {"run/notes.txt"}
        shutil.rmtree("run")
    assert 20 < kill_at < 195


def test_it_frees_a_disk_that_is_too_full_for_its_own_record(cli, monkeypatch):
    def opening(path, mode="r", *args, **options):
        if mode != "rb" and "journal" in path.parts and Path("run/artifacts/ck/2.pt").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, mode, *args, **options)

    trained()
    real = Path.open
    monkeypatch.setattr(Path, "open", opening)
    cli("clean", "run", "--artifacts", "*", "--yes")
    assert (on_disk(), damage()) == (["ck/1.pt"], [])


def test_wrong_use_is_named(cli, caplog):
    trained()
    with pytest.raises(SystemExit):
        main(["clean", "run", "--yes"])
    cli("clean", "run", "--artifacts", "artifacts/ck/*", "--yes")
    assert "no artifact matches 'artifacts/ck/*'; the names are: best, ck/1.pt" in caplog.text
    assert len(on_disk()) == 3


APP = """
import hydra
import burn_telemetry as bt

@hydra.main(version_base="1.3")
def main(cfg):
    with open("started", "a") as file:
        file.write(str(cfg.lr))
    with bt.start(cfg) as run:
        run.log({"loss": 1 / (cfg.lr - 2)})

main()
"""


@pytest.mark.slow
def test_a_job_that_was_removed_is_neither_missing_nor_run_again(cli):
    Path("app.py").write_text(APP)
    sweep = ("app.py", "-m", "+lr=1,2", "logger=memory", "hydra.sweep.dir=sweep")
    python(*sweep, code=1)
    assert "To run the 1 job left" in cli("ls", "sweep").out
    cli("clean", "sweep", "--where", "status=failed", "--runs", "--yes")
    assert [row["status"] for row in json.loads(cli("ls", "sweep", "--json").out)] == ["finished"]
    assert "To run" not in cli("ls", "sweep").out
    python(*sweep, "telemetry.skip_finished=true")
    assert Path("started").read_text() == "12"


def test_the_last_whole_checkpoint_stays_if_an_alias_names_a_damaged_one(cli):
    with bt.Run(dir="run") as run:
        train(run, 1, 2, 3, text="w" * 1000)
        run.alias("ck/3.pt", "latest")
        run.close("failed")
    os.truncate("run/artifacts/ck/3.pt", 5)
    assert "is damaged" in cli("clean", "run", "--artifacts", "ck", "--yes").out
    assert on_disk() == ["ck/2.pt", "ck/3.pt"]


def test_a_finished_fold_stays_while_its_job_runs(cli):
    with bt.Run(dir="run") as run:
        with run.child(fold=0) as fold:
            fold.log({"loss": 1.0})
        for folder in (run.dir, fold.dir):
            assert "job is still running" in cli("clean", folder, "--runs", "--yes").out
        assert bt.load(fold.dir).last == {"loss": 1.0}
    cli("clean", "run", "--runs", "--yes")
    assert not fold.dir.exists()
