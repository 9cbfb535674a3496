import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from matplotlib import rc_context
from matplotlib.figure import Figure

import burn_telemetry as bt
from tests.capture.capturing import capture_media

pytestmark = pytest.mark.filterwarnings("error")

RGB = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
CHW = RGB.transpose(2, 0, 1)


def pixels(data, **options):
    return capture_media(bt.Image(data, **options)).data


@pytest.mark.parametrize(
    "data",
    [
        *(RGB, CHW, RGB[None], CHW[None], RGB / 255, RGB.astype(np.int64), RGB.tolist(), [CHW]),
        torch.tensor(CHW / 255, requires_grad=True),
        torch.tensor(RGB),
        PIL.Image.fromarray(RGB),
    ],
)
def test_every_form_of_one_image_gives_the_same_pixels(data):
    np.testing.assert_array_equal(pixels(data), RGB, strict=True)


def test_an_ambiguous_shape_follows_the_library_unless_a_layout_is_given():
    cube = RGB[:3, :3]
    np.testing.assert_array_equal(pixels(cube), cube)
    np.testing.assert_array_equal(pixels(torch.tensor(cube)), cube.transpose(1, 2, 0))
    np.testing.assert_array_equal(pixels(torch.tensor(cube), layout="hwc"), cube)
    np.testing.assert_array_equal(pixels(RGB, layout="WHC"), RGB.transpose(1, 0, 2))
    assert pixels(np.zeros((4, 8, 8))).shape == (8, 8, 4)
    assert pixels(np.zeros((4, 8, 8)), layout="NHW").shape == (18, 18, 1)
    assert pixels(list(np.zeros((4, 8, 8)))).shape == (18, 18, 1)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([False, True], [0, 255]),
        ([0.0, 0.2], [0, 51]),
        ([0, 16], [0, 16]),
        ([0.0, 4.0, 16.0], [0, 64, 255]),
        ([-1.0, 0.0, 1.0], [0, 128, 255]),
        (np.array([0, 13107, 65535], np.uint16), [0, 51, 255]),
        ([np.nan, np.inf, -np.inf, 0.2], [0, 255, 0, 51]),
        ([np.nan], [0]),
        ([-1.7e308, 0, 1.7e308], [0, 128, 255]),
        ([-3.0, -3.0], [0, 0]),
    ],
)
def test_brightness(row, expected):
    assert pixels(np.array([row]))[0, :, 0].tolist() == expected


def test_a_batch_is_tiled_row_by_row():
    grid = pixels(np.arange(1, 6, dtype=np.uint8)[:, None, None, None] * np.ones((1, 6, 6), "u1"))
    assert grid.shape == (14, 22, 1)
    assert grid[::8, ::8, 0].tolist() == [[1, 2, 3], [4, 5, 128]]
    assert (grid[6:8] == 128).all()


def test_a_list_of_unlike_images_needs_no_wrapper():
    gray = bt.Image(np.full((2, 2), 9, np.uint8), caption="gray")
    image = capture_media([gray, bt.Image(RGB, caption="rgb"), PIL.Image.new("RGBA", (1, 1))])
    assert (image.data.shape, image.caption) == ((14, 18, 4), "gray, rgb")
    assert image.data[0, 0].tolist() == [9, 9, 9, 255]
    np.testing.assert_array_equal(image.data[:6, 10:, :3], RGB)


def test_a_list_may_mix_arrays_and_pictures():
    assert pixels([RGB, PIL.Image.fromarray(RGB), RGB[:2]]).shape == (14, 18, 3)


@pytest.mark.parametrize("mode", PIL.Image.MODES)
def test_pil_images_in_any_mode(mode):
    data = capture_media(PIL.Image.new(mode, (5, 2))).data
    assert (data.shape[:2], data.dtype) == ((2, 5), np.uint8)
    assert data.shape[2] == 4 if mode in ("LA", "La", "PA", "RGBA", "RGBa") else data.shape[2] < 4


def test_a_palette_gives_its_colours_and_transparency():
    image = PIL.Image.new("P", (2, 1))
    image.putpalette([10, 20, 30, 40, 50, 60])
    image.putpixel((1, 0), 1)
    assert pixels(image).tolist() == [[[10, 20, 30], [40, 50, 60]]]
    image.info["transparency"] = 0
    assert pixels(image)[0, :, 3].tolist() == [0, 255]


def test_a_figure_is_drawn_and_left_as_it_was():
    figure = Figure(figsize=(2, 1), dpi=50, facecolor="red")
    axes, canvas = figure.subplots(), figure.canvas
    with rc_context({"savefig.bbox": "tight", "savefig.dpi": 300}):
        data = capture_media(figure).data
    assert (data.shape, data[0, 0].tolist()) == ((50, 100, 3), [255, 0, 0])
    assert figure.canvas is canvas
    np.testing.assert_array_equal(capture_media(axes).data, data)


@pytest.mark.parametrize(
    "frames",
    [
        np.stack([RGB, RGB + 1]),
        torch.tensor(np.stack([CHW, CHW + 1]) / 255),
        np.stack([CHW, CHW + 1])[None],
        [RGB, RGB + 1],
        [PIL.Image.fromarray(RGB), PIL.Image.fromarray(RGB + 1)],
    ],
)
def test_every_form_of_one_video_gives_the_same_frames(frames):
    video = capture_media(bt.Video(frames, fps=np.int64(10)))
    np.testing.assert_array_equal(video.data, np.stack([RGB, RGB + 1]), strict=True)
    assert repr(video.fps) == "10.0"


def test_gray_videos_and_batches_of_videos():
    assert capture_media(bt.Video(np.zeros((3, 6, 8)))).data.shape == (3, 6, 8, 1)
    assert capture_media(bt.Video(np.zeros((2, 5, 3, 6, 8)))).data.shape == (5, 6, 18, 3)
    assert capture_media(bt.Video(np.zeros((3, 5, 6, 8)), layout="CTHW")).data.shape == (5, 6, 8, 3)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (bt.Image(np.zeros(5)), r"HW, HWC or CHW, or a batch, not of shape \(5,\)"),
        (bt.Image(np.zeros((8, 8, 2))), "1, 3 or 4 channels"),
        (bt.Image(np.zeros((2, 5, 8, 8))), "1, 3 or 4 channels"),
        (bt.Image(np.zeros((5, 8, 8)), layout="CHW"), "it has 5 channels"),
        (bt.Image(np.zeros((0, 8))), "no pixels"),
        (bt.Image(RGB, layout="HW"), "does not fit an image"),
        (bt.Image(RGB, layout="XYZ"), "is not made of H, W"),
        (bt.Image("cat.png"), "is missing"),
        (bt.Image(None), "not NoneType"),
        (bt.Image(np.broadcast_to(np.uint8(0), (20_000, 10_000))), "the limit is 100,000,000"),
        (bt.Video(np.zeros((6, 8))), "THW, THWC or TCHW"),
        (bt.Video(PIL.Image.new("L", (2, 2))), "a list of images"),
        (bt.Video(np.zeros((3, 6, 8)), fps=0), "fps must be"),
    ],
)
def test_refusals_say_why(value, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        capture_media(value)


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes(),
        st.tuples(st.just(1), st.integers(1, 6)),
    )
)
def test_larger_values_are_never_darker(row):
    with np.errstate(all="raise"):
        shades = pixels(row)[0, :, 0]
    known = row[0] == row[0]
    by_value = shades[known][np.argsort(row[0][known])].tolist()
    assert by_value == sorted(by_value)
