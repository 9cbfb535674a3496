import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.compare.making import make_job, open_job


def test_labels_are_added_and_travel_with_the_folder(cli):
    folder = make_job("s", 0, {"n": 0}, [0.5], tags=["old", "kept"])
    assert cli("edit", folder, "--tag", "a", "--tag", "b", "--note", "lucky").code == 0
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert cli("edit", folder, "--untag", "old", "--untag", "a", "--name", "best").code == 0
    assert before == {path: path.read_bytes() for path in before}
    shutil.move("s", "moved")
    (row,) = cli("ls", "moved", "--where", "tag=b", "--json").json
    assert (row["name"], row["tags"], row["note"]) == ("best", ["kept", "b"], "lucky")
    assert "lucky" in cli("show", "moved").out
    history = bt.load("moved/0")
    assert (history.name, tuple(history.tags)) == ("best", ("kept", "b"))
    (row,) = cli("edit", "moved", "--name", "", "--note", "", "--json").json
    assert (row["name"], row["note"]) == ("n=0", None)


def test_a_filter_chooses_the_runs_to_exclude(cli, sweep):
    shutil.copytree(sweep, "s")
    assert (
        "Edited 2 runs" in cli("edit", "s", "--where", "lr=0.1", "--exclude", "--note", "leak").out
    )
    out = cli("compare", "s").out
    assert ("Winner: lr=0.01,seed=0" in out, "excluded: leak" in out) == (True, True)
    chosen = bt.load_sweep("s", where="excluded=true")
    chosen.edit(exclude=False, tag="checked")
    assert chosen.summary().tags.tolist() == [["checked"]] * 2
    assert "Winner: lr=0.1,seed=1" in cli("compare", "s").out


def test_many_editors_of_a_live_run_lose_nothing(cli):
    with open_job("s", 0, {"n": 0}) as run, ThreadPoolExecutor(4) as pool:
        run.log({"loss": 1})
        list(pool.map(lambda n: bt.load_sweep("s").edit(tag=f"t{n}"), range(12)))
        run.log({"loss": 2})
    (row,) = cli("ls", "s", "--json").json
    assert (len(row["tags"]), row["steps"], row["status"], row["problems"]) == (
        12,
        2,
        "finished",
        [],
    )


def test_a_runs_folder_means_that_run_alone(cli):
    with bt.Run(dir="r") as run:
        run.child(fold=0).close()
    assert [row["name"] for row in cli("edit", "r", "--name", "cv", "--json").json] == ["cv"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--name", "x"], "one run"),
        (["--tag", " "], "1 to 255"),
        (["--tag", "a", "--untag", "a"], "choose one"),
        (["--tag", "a", "--where", "lr=5"], "no run to edit"),
        (["--completed"], "is failed"),
    ],
)
def test_a_wrong_edit_changes_nothing(cli, sweep, words, why):
    cli("edit", sweep, *words).assert_refused(why)
    assert cli("edit", sweep).code == 2
    assert not list(Path(sweep).rglob("notes"))
