"""Rerun's own types, and boxes and masks on images."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import rerun as rr

import burn_telemetry as bt
from tests.destinations.files import start, sync
from tests.probes import ROOT, notices, wait_for
from tests.readers.otel import Receiver
from tests.readers.rerun import layout, read, reader, rows

CORNERS = np.eye(3, dtype=np.float32)
ARCHETYPES = {
    "world/points": rr.Points3D(CORNERS, colors=[255, 0, 0], radii=0.5, labels=["a", "b", "c"]),
    "world/boxes": rr.Boxes3D(sizes=CORNERS + 1),
    "world/lines": rr.LineStrips3D([CORNERS, CORNERS[:2]]),
    "world/mesh": rr.Mesh3D(vertex_positions=CORNERS, triangle_indices=[[0, 1, 2]]),
    "world/robot": rr.Transform3D(translation=[1, 2, 3]),
    "world/robot/camera": rr.Pinhole(focal_length=3, width=4, height=3),
    "world/robot/camera/depth": rr.DepthImage(CORNERS, meter=1),
    "world/robot/camera/classes": rr.SegmentationImage(CORNERS.astype(np.uint8)),
    "plan/path": rr.LineStrips2D([CORNERS[:, :2]]),
    "loose": rr.Arrows3D(vectors=CORNERS),
}


def components(row):
    return {name: cell for name, cell in row.items() if ":" in name}


def test_each_archetype_is_stored_as_rerun_itself_stores_it(caplog):
    legend = rr.AnnotationContext([(1, "cat", (255, 0, 0))])
    with start(bt.Rerun()) as run:
        run.log({"world": legend}, static=True)
        run.log(ARCHETYPES, 7, epoch=1, counters={"token": 9})
    with rr.RecordingStream("direct") as stream:
        stream.save("direct.rrd")
        for name, archetype in {**ARCHETYPES, "world": legend}.items():
            stream.log(name, archetype)
    ours, direct = rows("run/rerun.rrd"), rows("direct.rrd")
    for name in ARCHETYPES:
        [row] = ours[name]
        assert components(row) == components(direct[name][0]) != {}
        assert (row["step"], row["epoch"], row["token"]) == (7, 1, 9)
    assert components(ours["world"][0]) == components(direct["world"][0])
    static = {chunk.entity_path for chunk in reader("run/rerun.rrd").stream() if chunk.is_static}
    assert ("/world" in static, notices(caplog)) == (True, [])

    views, _ = layout("run/rerun.rrd")
    assert {"/world/points", "/world/mesh", "/world/robot/camera/**"} <= set(views["world"])
    assert "/world/robot/camera/classes" in views["world/robot/camera/depth"]
    assert (views["plan/path"], views["3D"]) == (["/plan/path"], ["/loose"])


def test_a_rewind_takes_geometry_back_and_leaves_what_is_static():
    with start(bt.Rerun()) as run:
        for step in range(3):
            run.log({"points": rr.Points3D(CORNERS * step)}, step)
        run.log({"floor": rr.Boxes3D(sizes=[1, 1, 0])}, static=True)
        run.alert("going back")
        run.flush()
        run.rewind(1)
    entities = rows("run/rerun.rrd")
    assert [row["step"] for row in entities["points"]] == [0]
    assert len(entities["floor"]) == len(entities["_run/alerts"]) == 1


def test_boxes_and_masks_are_overlays_and_leave_with_their_image():
    pixels, mask = np.zeros((2, 3, 3), np.uint8), np.array([[0, 1, 300], [-1, 1, 0]])
    boxes = [{"xyxy": [0, 0, 2, 1], "label": 1, "score": 0.9}]
    image = bt.Image(pixels, boxes=boxes, masks={"truth": mask}, classes={0: "road", 1: "cat"})
    with start(bt.Rerun()) as run:
        run.log({"seen": image}, 0)
        run.log({"seen": bt.Image(pixels)}, 1)
    entities = rows("run/rerun.rrd")
    assert [image.data.tolist() for _, image in read("run").values["seen"]] == [pixels.tolist()] * 2
    box, cleared = entities["seen/boxes"]
    assert (box["Boxes2D:centers"], box["Boxes2D:half_sizes"]) == ([[1, 0.5]], [[1, 0.5]])
    assert box["Boxes2D:labels"] == ["cat 0.90"]
    ids, gone = entities["seen/masks/truth"]
    assert np.frombuffer(bytes(ids["SegmentationImage:buffer"][0]), "<u2").tolist() == [
        *(0, 1, 300, 65535, 1, 0)
    ]
    legend = entities["seen"][0]["AnnotationContext:context"][0]
    names = {each["class_id"]: each["class_description"]["info"]["label"] for each in legend}
    assert names.items() >= {0: "road", 1: "cat", 300: "300"}.items()
    assert [(row["step"], "Clear:is_recursive" in row) for row in (cleared, gone)] == [
        (1, True)
    ] * 2
    assert layout("run/rerun.rrd")[0]["seen"] == ["/seen", "/seen/boxes", "/seen/masks/**"]


@pytest.mark.slow
def test_the_scene_example_survives_a_kill(tmp_path):
    def steps():
        history = bt.load("run") if os.path.exists("run/rerun.rrd") else None
        return history.series("val/distance").step.tolist() if history and history.names[3:] else []

    with Receiver(tmp_path / "received") as receiver:
        words = ["logger=otel+rerun", f"logger.otel.endpoint={receiver.http_endpoint}"]
        words += ["hydra.run.dir=run", "steps=1000000", "draw_every=200"]
        job = subprocess.Popen([sys.executable, ROOT / "examples/scene/train.py", *words])
        try:
            wait_for(
                lambda: job.poll() is not None or (len(steps()) >= 2 and bt.load("run").spans())
            )
        finally:
            job.kill()
        assert job.wait() == -signal.SIGKILL
        assert sync("run") == 0
        history = bt.load("run")
        received = receiver.received(history.id)
    entities = rows("run/rerun.rrd")
    drawn = history.series("scene/fitted").step.tolist()
    assert [row["step"] for row in entities["scene/fitted"]] == drawn
    assert [row["step"] for row in entities["detections/boxes"]][:2] == [0, 200]
    cloud = np.array(entities["scene/cloud"][0]["Points3D:positions"])
    fitted = np.array(entities["scene/fitted"][1]["Points3D:positions"])
    distance = np.linalg.norm(fitted - cloud, axis=1).mean()
    assert distance == pytest.approx(history.series("val/distance").value[1], rel=1e-4)
    assert {span.name for span in received.spans} >= {"data", "forward", "backward"}
    assert (read("run").status, received.statuses()[-1]) == ("killed", "killed")
