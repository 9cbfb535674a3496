"""Retention, recovery and the cost of a save."""

import errno
import fcntl
import json
import multiprocessing
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._journal.layout import RunFolder
from tests.probes import notices, python
from tests.run.saving import damage, held, on_disk, ranks, save, train

KEEP_ONE, KEEP_TWO = {"keep_artifacts": {"ck/*": 1}}, {"keep_artifacts": {"ck/*": 2}}


@pytest.mark.parametrize("logs", [True, False], ids=["steps", "no steps"])
@pytest.mark.parametrize(
    "names",
    [
        ("ck/{}/model.pt", "ck/{}/optimizer.pt"),
        ("ck/model-{}.pt", "ck/optimizer-{}.pt"),
        ("ck/{}/shard0.pt", "ck/{}/shard1.pt"),
        ("ck/part0/{}.pt", "ck/part1/{}.pt"),
    ],
)
def test_a_checkpoint_of_several_files_goes_whole_and_only_for_a_whole_one(names, logs):
    with bt.Run(dir="run", **KEEP_ONE) as run:
        for step in (100, 200, 300):
            before = on_disk()
            if logs:
                run.log({"loss": 1.0}, step)
            save(run, names[0].format(step))
            assert on_disk() == sorted([*before, names[0].format(step)])
            save(run, names[1].format(step))
            assert on_disk() == [name.format(step) for name in names]
    assert damage() == []


def test_files_of_one_step_are_one_checkpoint_unless_their_names_count_checkpoints():
    with bt.Run(dir="run", keep_artifacts={"nets/*": 1, "ck/*": 1}) as run:
        run.log({"loss": 1.0}, 5)
        for name in ("nets/q1.pt", "nets/q2.pt", "ck/1.pt", "ck/2.pt"):
            save(run, name)
    assert on_disk() == ["ck/2.pt", "nets/q1.pt", "nets/q2.pt"]


def test_a_folder_and_what_is_stored_into_it_stay_or_go_together():
    Path("shards").mkdir()
    Path("shards/model.pt").write_text("weights")
    Path("shards/scores.json").write_text("{}")
    with bt.Run(dir="run", **KEEP_ONE) as run:
        for step in (100, 200):
            run.log({"loss": 1.0}, step)
            run.log_artifact("shards", f"ck/{step}")
            run.log({"score": 1.0}, step + 1)
            save(run, f"ck/{step}/notes.txt")
            save(run, f"ck/{step}/scores.json", "[1]", overwrite=True)
    assert on_disk() == ["ck/200/model.pt", "ck/200/notes.txt", "ck/200/scores.json"]
    assert damage() == []


def test_a_checkpoint_that_the_disk_took_in_part_displaces_no_whole_one(monkeypatch):
    names, copy = ("ck/{}/model.pt", "ck/{}/optimizer.pt"), shutil.copyfile

    def no_room_for_optimizers(source, target):
        if Path(source).read_text() == "large":
            raise OSError(errno.ENOSPC, "No space left on device")
        return copy(source, target)

    monkeypatch.setattr(fcntl, "ioctl", lambda *_: os.close(-1))
    monkeypatch.setattr(shutil, "copyfile", no_room_for_optimizers)
    with bt.Run(dir="run", **KEEP_ONE) as run:
        train(run, 100, names=names)
        for step in (200, 300, 400):
            train(run, step, names=names[:1])
            save(run, names[1].format(step), "large")
    assert on_disk() == ["ck/100/model.pt", "ck/100/optimizer.pt", "ck/400/model.pt"]


@pytest.mark.parametrize("how", ["rewind", "restart", "both", "rewind to its own step"])
def test_abandoned_checkpoints_go_before_the_one_that_training_went_back_to(how):
    run = bt.Run(dir="run", keep_artifacts={"ck/*": 3})
    train(run, 100)
    train(run, 200, 300, text="nan")
    if how in ("restart", "both"):
        run.close("failed")
        run = bt.Run(dir="run", keep_artifacts={"ck/*": 3})
    with run:
        if how != "restart":
            run.rewind(100 if "own" in how else 101)
        train(run, 200, 300, text="again")
    assert held() == {"ck/100.pt": "weights", "ck/200.pt": "again", "ck/300.pt": "again"}


@pytest.mark.parametrize("names", [None, "loss", "no call"])
def test_a_redone_step_is_stored_again_once_and_the_old_files_stay(names):
    with bt.Run(dir="run") as run:
        train(run, 100, 200, 300)
        if names != "no call":
            run.rewind(101, names)
        train(run, 200, text="again")
        with pytest.raises(FileExistsError, match="overwrite=True"):
            save(run, "ck/200.pt")
    assert (held()["ck/200.v1.pt"], held()["ck/200.pt"]) == ("weights", "again")


@pytest.mark.parametrize("glob", ["*", "last.pt"])
def test_the_versions_that_restarts_leave_of_names_and_aliases_are_bounded(glob):
    for attempt in range(5):
        run = bt.Run(dir="run", keep_artifacts={glob: 1})
        save(run, "last.pt", f"good {attempt}", overwrite=True)
        run.alias("last.pt", "best", overwrite=True)
        save(run, "last.pt", f"worse {attempt}", overwrite=True)
        run.close("preempted")
    assert (held(), damage()) == ({"best": "good 4", "last.pt": "worse 4"}, [])
    assert on_disk() == ["best", "last.pt"]


def test_an_alias_of_an_attached_job_keeps_a_checkpoint_until_it_moves():
    with bt.Run(dir="run", **KEEP_ONE) as run, bt.attach("run") as judge:
        train(run, 100)
        judge.alias("ck/100.pt", "best")
        train(run, 200, 300)
        assert on_disk() == ["ck/100.pt", "ck/300.pt"]
        judge.alias("ck/300.pt", "best", overwrite=True)
        train(run, 400)
    assert (on_disk(), damage()) == (["ck/300.pt", "ck/400.pt"], [])


def test_no_file_of_the_users_is_deleted(caplog):
    Path("shards").mkdir()
    Path("shards/model.pt").write_text("weights")
    with bt.Run(dir="run", **KEEP_ONE) as run:
        (run.log_artifact("shards", "ck/1") / "mine.txt").write_text("mine")
        run.log_artifact("shards", "ck/2")
        (run.log_artifact("shards", "last") / "mine.txt").write_text("mine")
        run.log_artifact("shards", "last", overwrite=True)
        Path("run/artifacts/mine.txt").write_text("mine")
        save(run, "mine.txt", overwrite=True)
    mine = [name for name in on_disk() if Path("run/artifacts", name).read_text() == "mine"]
    assert mine == ["ck/1/mine.txt", "last.v1/mine.txt", "mine.v1.txt"]
    assert "ck/1/model.pt" not in on_disk()
    assert "'mine.v1.txt'" in notices(caplog)[-1]


@pytest.mark.parametrize("name", ["ck/1.pt", "input"])
@pytest.mark.parametrize("stored", [True, False])
def test_a_reference_never_costs_the_file_that_it_names(name, stored):
    with bt.Run(dir="run", **KEEP_ONE) as run:
        model = run.dir / "artifacts/ck/1.pt"
        model.parent.mkdir(parents=True)
        model.write_text("only copy")
        if stored:
            run.log_artifact(model)
        run.log_artifact(model, name, reference=True, overwrite=True)
        train(run, 100, 200)
    assert model.read_text() == held()[name] == "only copy"


def test_the_newer_checkpoint_and_its_record_are_on_the_disk_before_the_older_goes(monkeypatch):
    synced, at_removal, fsync, unlink = {}, [], os.fsync, os.unlink

    def noting(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    def checking(path, **options):
        if Path(path).name == "100.pt":
            for file in (Path("run/artifacts/ck/200.pt"), *Path("run/journal").rglob("r0-a0.j*l")):
                at_removal.append(file.read_bytes()[: synced.get(file.stat().st_ino, 0)])
            (records,) = Path("run/journal/artifacts").glob("*.jsonl")
            at_removal.append(records.read_bytes()[: synced.get(records.stat().st_ino, 0)])
            at_removal.append(Path("run/artifacts/ck").stat().st_ino in synced)
        unlink(path, **options)

    with bt.Run(dir="run", **KEEP_ONE) as run:
        train(run, 100)
        monkeypatch.setattr(os, "fsync", noting)
        monkeypatch.setattr(os, "unlink", checking)
        train(run, 200)
    weights, journal, records, folder = at_removal
    assert (weights, folder) == (b"weights", True)
    assert b"ck/200.pt" in journal
    assert b"ck/200.pt" in records


def test_nothing_is_removed_while_the_disk_cannot_promise_to_keep_the_newer(monkeypatch):
    def failing_for_folders(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(errno.EIO, "Input/output error")

    with bt.Run(dir="run", **KEEP_ONE) as run:
        train(run, 100)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing_for_folders)
            train(run, 200)
        assert on_disk() == ["ck/100.pt", "ck/200.pt"]
        train(run, 300)
    assert on_disk() == ["ck/300.pt"]


def test_a_checkpoint_whose_records_a_lost_node_took_is_stored_again():
    run = bt.Run(dir="run")
    train(run, 99, names=())
    journal = Path("run/journal/r0-a0.journal")
    before = journal.read_bytes()
    train(run, 100)
    run.close("preempted")
    journal.write_bytes(before)
    shutil.rmtree("run/journal/artifacts")
    with bt.Run(dir="run") as run:
        train(run, 100, text="again")
    assert (bt.load("run").status, held()) == ("finished", {"ck/100.pt": "again"})
    assert on_disk() == ["ck/100.pt", "ck/100.v1.pt"]


def test_an_emptied_checkpoint_is_reported_gets_no_digest_and_does_not_count(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("burn_telemetry._run.digests.Digester.submit", lambda *_: None)
        run = bt.Run(dir="run", **KEEP_TWO)
        train(run, 100, 200)
        run.close("preempted")
    os.truncate("run/artifacts/ck/200.pt", 0)
    bt.Run(dir="run", **KEEP_TWO).close("preempted")
    cut = "the artifact 'ck/200.pt' is cut short: it has 0 of 7 bytes"
    assert cut in notices(caplog)[0]
    assert damage() == bt.load("run").problems == [cut]
    items = bt.load("run")._columns.facts.ledger(RunFolder(Path("run"))).items
    assert [bool(item.digest) for item in items.values()] == [True, False]
    with bt.Run(dir="run", **KEEP_TWO) as run:
        train(run, 300)
    assert (on_disk(), damage()) == (["ck/100.pt", "ck/300.pt"], [])


@pytest.mark.parametrize("logs", [True, False], ids=["all log", "only rank 0 logs"])
def test_the_shards_of_several_ranks_go_when_the_last_rank_has_stored_its_next(logs):
    with ranks(3, **KEEP_ONE) as runs:
        for step in (1, 2, 3):
            for rank in (2, 0, 1):
                assert step == 1 or {f"ck/{step - 1}/rank{r}.pt" for r in range(3)} <= {*on_disk()}
                if logs or not rank:
                    runs[rank].log({"loss": 1.0}, step)
                save(runs[rank], f"ck/{step}/rank{rank}.pt")
            assert on_disk() == [f"ck/{step}/rank{rank}.pt" for rank in range(3)]
    assert (sorted(held()), damage()) == (on_disk(), [])


def test_the_shards_of_ranks_that_no_longer_take_part_go_too():
    for launch, (count, step) in enumerate([(3, 100), (2, 200)]):
        with ranks(count, "preempted", launch=launch, **KEEP_ONE) as runs:
            for rank, run in enumerate(runs):
                train(run, step, names=[f"ck/{{}}/rank{rank}.pt"])
    assert on_disk() == ["ck/200/rank0.pt", "ck/200/rank1.pt"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("overwrite", [False, True])
def test_ranks_that_store_one_name_each_keep_their_own(order, overwrite):
    with ranks(2) as runs:
        for epoch in range(1 + overwrite):
            for rank in order:
                save(runs[rank], "last.pt", f"rank {rank}, {epoch}", overwrite=overwrite)
                runs[rank].alias("last.pt", "best", overwrite=overwrite)
    for rank in order:
        assert held(rank=rank)["last.pt"] == held(rank=rank)["best"] == f"rank {rank}, {epoch}"
    assert Path("run/artifacts/last.pt").read_text() == f"rank 0, {epoch}"
    assert (on_disk(), damage()) == (["last.pt", "last.rank1.pt"], [])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_equal_files_of_several_ranks_take_the_room_once(order):
    with ranks(2) as runs:
        for rank in order:
            save(runs[rank], "last.pt")
        Path("shared.pt").write_text("weights")
        for rank in order:
            assert runs[rank].log_artifact("shared.pt", move=True).read_text() == "weights"
    assert Path("run/artifacts/last.pt").samefile("run/artifacts/last.rank1.pt")


def _one_rank(rank, barrier):
    os.environ.update(RANK=str(rank), WORLD_SIZE="3", MASTER_PORT="1000")
    with bt.Run(dir="run", name="job", **KEEP_TWO) as run:
        for step in range(1, 9):
            run.log({"loss": 1.0}, step)
            barrier.wait(120)
            save(run, f"ck/{step}.pt", f"rank {rank}, {step}")
            run.alias(f"ck/{step}.pt", "latest", overwrite=True)
        barrier.wait(120)


@pytest.mark.slow
def test_real_ranks_that_race_for_one_name_lose_nothing():
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(3)
    workers = [context.Process(target=_one_rank, args=(rank, barrier)) for rank in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert ([worker.exitcode for worker in workers], damage()) == ([0] * 3, [])
    for rank in range(3):
        own = held(rank=rank)
        assert [own[name] for name in ("ck/7.pt", "ck/8.pt", "latest")] == [
            f"rank {rank}, {step}" for step in (7, 8, 8)
        ]
    assert len(on_disk()) == 6


@pytest.mark.parametrize("inside", ["", "a/0.bin"], ids=["file", "folder"])
@pytest.mark.parametrize("same_disk", [True, False])
def test_a_move_takes_the_original_and_copies_only_across_file_systems(
    inside, same_disk, monkeypatch
):
    def across(source, target):
        if Path(source).name == "saved":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    file, replace = Path("saved", inside), os.replace
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("weights")
    inode = file.stat().st_ino
    if not same_disk:
        monkeypatch.setattr(os, "replace", across)
    with bt.Run(dir="run") as run:
        stored = run.log_artifact("saved", "ck/1", move=True) / inside
    assert (stored.read_text(), stored.stat().st_ino == inode) == ("weights", same_disk)
    assert (Path("saved").exists(), damage()) == (False, [])


def test_a_move_that_is_refused_leaves_the_original():
    with bt.Run(dir="run") as run:
        stored = save(run, "model.pt")
        Path("new.pt").write_text("new")
        with pytest.raises(FileExistsError):
            run.log_artifact("new.pt", "model.pt", move=True)
        with pytest.raises(ValueError, match="either move or reference"):
            run.log_artifact("new.pt", move=True, reference=True)
        with pytest.raises(ValueError, match="belongs to the run already"):
            run.log_artifact(stored, "other.pt", move=True)
    assert (Path("new.pt").read_text(), held()) == ("new", {"model.pt": "weights"})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked for clones")
def test_a_file_is_cloned_where_the_file_system_can(monkeypatch):
    def cloning(target, request, source):
        assert request == 0x40049409  # FICLONE in linux/fs.h
        target.write(os.read(source, 100))

    monkeypatch.setattr(fcntl, "ioctl", cloning)
    monkeypatch.delattr(shutil, "copyfile")
    with bt.Run(dir="run") as run:
        assert save(run, "model.pt").read_text() == "weights"


def test_what_is_saved_straight_into_the_run_is_taken_as_it_is():
    with bt.Run(dir="run", **KEEP_ONE) as run:
        (folder := run.dir / "artifacts/ck").mkdir(parents=True)
        for step in (1, 2):
            (file := folder / f"{step}.pt").write_text(f"step {step}")
            inode = file.stat().st_ino
            assert run.log_artifact(file).stat().st_ino == inode
            run.alias(f"ck/{step}.pt", "latest", overwrite=True)
    assert (on_disk(), held()["latest"], damage()) == (["ck/2.pt"], "step 2", [])


def test_an_alias_outlives_the_apps_saving_over_its_file():
    with bt.Run(dir="run") as run:
        (run.dir / "artifacts").mkdir()
        for epoch in ("good", "worse"):
            (run.dir / "artifacts/last.pt").write_text(epoch)
            run.log_artifact(run.dir / "artifacts/last.pt")
            if epoch == "good":
                run.alias("last.pt", "best")
    assert (held(), damage()) == ({"last.pt": "worse", "best": "good"}, [])


def test_a_save_makes_no_more_calls_for_there_being_more_checkpoints_and_aliases():
    def calls_of_a_save(number):
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            train(run, number)
            run.alias(f"ck/{number}.pt", f"milestone-{number}")
        finally:
            sys.setprofile(None)
        return len(calls)

    with bt.Run(dir="run", **KEEP_TWO) as run:
        counts = [calls_of_a_save(number) for number in range(1, 61)]
    assert min(counts[-5:]) <= 1.05 * min(counts[5:10])


def test_show_gives_each_checkpoint_the_scores_of_its_own_weights(capsys):
    with bt.Run(dir="run") as run:
        for step, score in [(100, 0.5), (200, 9.0), (None, None), (200, 0.25)]:
            if step is None:
                run.rewind(101)
                continue
            run.log({"val/loss": score}, step)
            save(run, f"ck/{step}.pt")
        run.alias("ck/200.pt", "best")
    with bt.attach("run") as judge:
        judge.log({"test/acc": 0.75}, 200)
    main(["show", "run", "--json"])
    facts = json.loads(capsys.readouterr().out)["artifact_facts"]
    assert {name: (f["step"], f["scores"], f["abandoned"]) for name, f in facts.items()} == {
        "ck/100.pt": (100, {"val/loss": 0.5}, False),
        "ck/200.v1.pt": (200, {"val/loss": 9.0}, True),
        "ck/200.pt": (200, {"val/loss": 0.25, "test/acc": 0.75}, False),
        "best": (200, {"val/loss": 0.25, "test/acc": 0.75}, False),
    }
    main(["show", "run"])
    assert "step 200 (rewound)  val/loss=9" in capsys.readouterr().out


def test_a_copy_without_links_still_has_its_aliases():
    run = bt.Run(dir="original", **KEEP_ONE)
    train(run, 100, text="good")
    run.alias("ck/100.pt", "best")
    run.close("preempted")
    shutil.copytree("original", "run", ignore=shutil.ignore_patterns("best"))
    assert (held()["best"], damage()) == ("good", [])
    with bt.Run(dir="tuned") as tuned:
        assert tuned.use_artifact("run/artifacts/best").read_text() == "good"
    with bt.Run(dir="run", **KEEP_ONE) as run:
        train(run, 200, 300)
    assert Path("run/artifacts/best").read_text() == "good"


@pytest.mark.parametrize("left_out", ["artifacts", "*.pt"])
def test_runs_that_are_copied_without_their_checkpoints_rank_without_doubt(left_out):
    for lr in (1, 2):
        with bt.Run(dir=f"cluster/{lr}", config={"lr": lr}) as run:
            train(run, 1)
    shutil.copytree("cluster", "laptop", ignore=shutil.ignore_patterns(left_out))
    assert not any(bt.load_sweep("laptop").summary("loss")["flags"])
    assert damage("laptop/1") == ["the artifact 'ck/1.pt' is missing"]
    assert bool(bt.load("laptop/1").problems) == (left_out == "*.pt")


@pytest.mark.slow
def test_a_name_with_an_accent_works_in_a_locale_that_cannot_spell_it():
    Path("modèle.pt").write_text("weights")
    code = """
        assert sys.getfilesystemencoding() == "ascii"
        with bt.Run(dir="run") as run:
            run.log_artifact(os.fsdecode(b"mod\\xc3\\xa8le.pt"))
            run.log_artifact(os.fsdecode(b"mod\\xc3\\xa8le.pt"), "\\xe9t\\xe9/1.pt")
            run.alias("\\xe9t\\xe9/1.pt", "pr\\xe9f\\xe9r\\xe9")
        assert [path.read_text() for path in bt.load("run").artifacts.values()] == ["weights"] * 3
    """
    plain = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = python(code, env=os.environ | plain)
    assert done.returncode == 0, done.stderr
    assert (list(held()), damage()) == (["modèle.pt", "été/1.pt", "préféré"], [])


@pytest.mark.parametrize("glob", ["ck", "ck/"])
def test_a_folder_in_place_of_a_glob_keeps_everything_and_says_so(glob, caplog):
    with bt.Run(dir="run", keep_artifacts={glob: 1}) as run:
        for step in (1, 2):
            save(run, f"ck/{step}.pt")
    (notice,) = notices(caplog)
    assert (on_disk(), notice.endswith("Write 'ck/*'.")) == (["ck/1.pt", "ck/2.pt"], True)


@pytest.mark.parametrize(("step", "stale"), [(21, False), (20, False), (11, True)])
def test_a_rewind_points_out_an_alias_that_it_leaves_behind(step, stale, caplog):
    with bt.Run(dir="run") as run:
        for saved_at, alias in ((10, "best"), (20, "latest")):
            run.log({"loss": 1.0}, saved_at)
            Path("model.pt").write_text("weights")
            run.log_artifact("model.pt", f"{saved_at}.pt")
            run.alias(f"{saved_at}.pt", alias)
        run.rewind(step)
    assert ("taken back: 'latest' (step 20). Move it" in caplog.text) == stale
    caplog.clear()
    with bt.Run(dir="run", resume="always") as run:
        run.rewind(21 if stale else step)  # having loaded `latest`
    assert ("taken back: 'latest' (step 20). Move it" in caplog.text) == stale


def test_an_alias_on_a_failing_disk_is_a_problem_and_no_wrong_use(monkeypatch):
    def failing(real, path, *args, **options):
        if str(path).endswith("last.pt"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path, *args, **options)

    with bt.Run(dir="run") as run:
        save(run, "last.pt", "weights")
        with monkeypatch.context() as patch:
            for name in ("stat", "lstat"):
                patch.setattr(os, name, partial(failing, getattr(os, name)))
            run.alias("last.pt", "best")
    assert any("'best' was not stored" in problem for problem in bt.load("run").problems)
