"""Importing the folders that the real W&B writes offline."""

import json
import shutil
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.importing.conftest import points
from tests.programs import python

pytestmark = pytest.mark.slow

SECRET = "s3cr3t-value-0042"
PROGRAM = f"""
import numpy as np, PIL.Image, wandb

def start(id, **more):
    return wandb.init(mode="offline", dir="old", project="p", id=id, name=id, **more)

run = start("rich", tags=["t"], notes="why", config={{"lr": 0.1, "api_key": "{SECRET}"}})
run.define_metric("acc", summary="max", step_metric="seen")
pixels = np.full((4, 4, 3), 200, np.uint8)
PIL.Image.fromarray(pixels).save("a.gif")
box = {{"position": {{"minX": 0, "maxX": 0.5, "minY": 0, "maxY": 1}}, "class_id": 1}}
run.log({{"loss": 1.5, "val": {{"loss": float("inf")}}, "said": "with {SECRET}"}})
run.log({{
    "acc": 0.5, "seen": 64, "loss": 0.5, "clip": wandb.Video("a.gif"),
    "image": wandb.Image(
        pixels, caption="c", boxes={{"b": {{"box_data": [box], "class_labels": {{1: "cat"}}}}}},
        masks={{"m": {{"mask_data": np.zeros((4, 4), int), "class_labels": {{0: "sky"}}}}}},
    ),
    "images": [wandb.Image(pixels)] * 2, "h": wandb.Histogram([1, 2, 3]),
    "table": wandb.Table(["a", "b"], [[1, "x"]]), "page": wandb.Html("<b>x</b>"),
}}, step=7)
run.config.update({{"model": {{"depth": 2}}}})
run.summary.update({{"best": 3, "loss": 0.25}})
run.summary["best"] = 4
run.finish()

for steps, code in ((range(300), 255), (range(250, 400), 1)):
    run = start("resumed", resume="allow")
    for step in steps:
        run.log({{"loss": code, "text": "x" * 40_000 if step == 9 else None}}, step=step)
    run.finish(code)
    import time; time.sleep(1)  # a folder's name has only the second of its start
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wandb")
    (folder / "old").mkdir()
    homes = {f"WANDB_{kind}_DIR": str(folder / kind) for kind in ("DATA", "CACHE", "CONFIG")}
    python("-c", PROGRAM, cwd=folder, env={"WANDB_ERROR_REPORTING": "false", **homes})
    return folder / "old"


@pytest.fixture(autouse=True)
def _old(written, _own_folder):
    shutil.copytree(written, "old", symlinks=True)


def records_of(run):
    return sorted(Path("old/wandb").glob(f"offline-*/run-{run}.wandb"))


def test_a_run_has_its_values_config_summary_and_labels(imported, cli):
    run = imported()["rich"]
    history = bt.load("new/rich")
    assert (run["problems"], run["status"]) == ([], "unknown")  # exit code 0 proves nothing
    assert points(history, "loss") == [(0, 1.5), (7, 0.5)]
    assert points(history, "val/loss") == [(0, float("inf"))]
    assert (points(history, "best"), points(history, "summary/loss")) == ([(7, 4)], [(7, 0.25)])
    assert history.series("acc").counters["seen"].tolist() == [64]
    assert history.config == {"lr": 0.1, "api_key": "***", "model": {"depth": 2}}
    values = {
        name: points(history, name)[0][1]
        for name in ("image", "images", "clip", "table", "h", "said", "page")
    }
    image = values["image"]
    assert (image.caption, image.classes) == ("c", {0: "sky", 1: "cat"})
    assert (list(image.boxes[0]["xyxy"]), list(image.masks)) == ([0, 0, 2, 4], ["m"])
    assert values["images"].data.size >= 2 * image.data.size
    assert values["clip"].file.content == next(Path("old").rglob("*.gif")).read_bytes()
    assert (values["table"].rows, sum(values["h"].counts)) == (((1, "x"),), 3)
    assert values["said"] == "with ***"
    assert "<b>x</b>" in values["page"]
    listed = json.dumps(cli("ls", "new/rich", "--json").json)
    assert '"tags": ["t"], "note": "why"' in listed
    assert cli("compare", "new/rich", "--metric", "acc").code == 0  # it has a goal


@pytest.mark.parametrize("at_once", [True, False])
def test_the_folders_of_a_resumed_run_are_its_attempts(imported, at_once):
    if not at_once:
        second = records_of("resumed")[1].parent
        second.rename("aside")
        assert imported()["resumed"]["status"] == "interrupted"
        Path("aside").rename(second)
    assert imported()["resumed"]["status"] == "failed"
    history = bt.load("new/resumed")
    assert [attempt.status for attempt in history.attempts] == ["interrupted", "failed"]
    assert points(history, "loss") == [(step, 255 if step < 250 else 1) for step in range(400)]
    assert points(history, "text") == [(9, "x" * 40_000)]


def test_damaged_and_empty_files_give_what_is_intact(imported):
    path = records_of("resumed")[1]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data[:-3])
    whole = records_of("rich")[0].read_bytes()
    records_of("rich")[0].write_bytes(whole[:7])
    resumed, empty = sorted(imported().values(), key=lambda run: -run["points"])
    assert len(bt.load(resumed["dir"]).series("loss").step) >= 399
    assert ["damaged" in resumed["problems"][0], "middle" in resumed["problems"][1]] == [True] * 2
    assert (resumed["status"], empty["status"]) == ("unknown", "unknown")
    assert "holds no record" in empty["problems"][0]


def test_no_file_outside_the_source_is_read(imported):
    Path("private.txt").write_text("private")
    (page := next(Path("old").rglob("*.html"))).unlink()
    page.symlink_to(Path("private.txt").resolve())
    next(Path("old").rglob("*.gif")).unlink()
    clip, link = sorted(imported()["rich"]["problems"])
    assert "is missing" in clip
    assert "link that leaves" in link
    assert "page" not in bt.load("new/rich").names
