import numpy as np
import pytest
import torch

import burn_telemetry as bt
from burn_telemetry._model.overlays import colour
from tests.probes import notices

BLACK = np.zeros((64, 80, 3), np.uint8)
IDS = np.zeros((64, 80), np.int64)
IDS[32:], IDS[60:] = 300, -100


def stored(image):
    with bt.Run(dir="run") as run:
        run.log({"image": image})
    return bt.load("run").last["image"]


def test_boxes_masks_and_classes_come_back_exact():
    boxes = [{"xyxy": [4, 4, 20, 30], "label": "cat", "score": 0.9}, {"xyxy": [0.5, 1, 2, 3.25]}]
    ids = IDS.copy()
    with bt.Run(dir="run", config={"api_key": "hunter2-hunter2"}) as run:
        masks = {"truth": ids, "guess": torch.tensor(ids > 0)[None]}
        run.log({"a": bt.Image(BLACK, boxes=boxes, masks=masks, classes={0: "road", 300: "cat"})})
        ids += 1
        rows = [torch.tensor([1, 2, 3, 4]), {"xyxy": (0, 0, 1, 1), "label": torch.tensor(1)}]
        run.log({"b": bt.Image(BLACK, boxes=rows, classes=["road", "hunter2-hunter2"])})
    a, b = (bt.load("run").last[name] for name in "ab")
    assert (a.boxes, a.classes) == (boxes, {0: "road", 300: "cat"})
    np.testing.assert_array_equal(a.data, BLACK)
    np.testing.assert_array_equal(a.masks["truth"], IDS)
    np.testing.assert_array_equal(a.masks["guess"], IDS > 0)
    assert b.boxes == [{"xyxy": [1, 2, 3, 4]}, {"xyxy": [0, 0, 1, 1], "label": 1}]
    assert (b.classes, b.masks) == ({0: "road", 1: "***"}, {})


def test_boxes_are_drawn_in_their_classes_colour_with_a_label():
    box = {"xyxy": [60, 50, 10, 20], "label": "cat", "score": 0.9}
    far = {"xyxy": [-1e30, 1e30, -1e20, 1e20]}
    drawn = stored(bt.Image(BLACK, boxes=[box, far], classes={7: "cat"})).drawn()
    assert drawn.shape == BLACK.shape
    assert [tuple(drawn[at]) for at in ((50, 30), (30, 60), (30, 30))] == [
        *[colour(7)] * 2,
        (0,) * 3,
    ]
    assert len(np.unique(drawn[10:19, 11:40].reshape(-1, 3), axis=0)) > 2


def test_each_mask_is_a_panel_and_ignored_pixels_stay():
    masks = {"truth": IDS, "guess": IDS * 0}
    drawn = stored(bt.Image(BLACK[..., 0], masks=masks)).drawn()
    assert drawn.shape == (64, 162, 3)
    tints = [tuple(channel // 2 for channel in colour(n)) for n in (0, 300, 0)]
    assert [tuple(drawn[at]) for at in ((0, 79), (40, 79), (40, 161))] == tints
    assert tuple(drawn[63, 79]) == (0, 0, 0)


def test_an_image_without_overlays_is_its_pixels():
    image = stored(bt.Image(BLACK))
    assert image.drawn() is image.data


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": {"xyxy": [0, 0, 1, 1]}}, "list of mappings"),
        ({"boxes": [{"xywh": [0, 0, 1, 1]}]}, "has the keys ['xywh']"),
        ({"boxes": [[0, 0, 1]]}, "four numbers"),
        ({"boxes": [[0, 0, 1, np.nan]]}, "finite"),
        ({"boxes": np.zeros((10_001, 4))}, "the limit is 10,000"),
        ({"masks": IDS}, "masks={'truth'"),
        ({"masks": {"m": IDS.T}}, "(80, 64), but the image is (64, 80)"),
        ({"masks": {"m": IDS + 0.5}}, "argmax"),
        ({"masks": {"m": IDS + 70_000}}, "beyond 65,535"),
        ({"classes": {"cat": 1}}, "a class id must be a whole number"),
    ],
)
def test_a_wrong_overlay_is_named_and_the_image_kept(options, message, caplog):
    with bt.Run(dir="run") as run:
        run.log({"image": bt.Image(BLACK, **options)})
    assert [message in notice for notice in notices(caplog)] == [True]
    np.testing.assert_array_equal(bt.load("run").last["image"].data, BLACK)


def test_a_faint_image_is_made_visible_and_class_ids_get_a_notice(caplog):
    ramp = np.arange(4).reshape(2, 2)
    with bt.Run(dir="run") as run:
        for _ in range(2):
            run.log({"faint": bt.Image(ramp * 1e-8), "ids": bt.Image(ramp), "no": bt.Image(BLACK)})
    last = bt.load("run").last
    assert last["faint"].data.ravel().tolist() == [0, 85, 170, 255]
    assert last["ids"].data.ravel().tolist() == [0, 1, 2, 3]
    assert ["'ids'" in notice and "masks=" in notice for notice in notices(caplog)] == [True]
