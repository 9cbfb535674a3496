"""One run sends each kind of value to every destination, and each one's reader gives it back."""

import contextlib
import io
import logging
import logging.handlers

import numpy as np
import pandas as pd
import pytest

import burn_telemetry as bt
from tests.readers import jsonl, memory, mlflow, otel, rerun, tensorboard, wandb

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kinds")]

STEP = 12
TEXT = "loss < 1 & *falling*\nsecond line, λ"
PIXELS = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
GREY = np.arange(30, dtype=np.uint8).reshape(5, 6, 1)
ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 4
FRAMES = np.stack([np.full((6, 8, 3), shade, np.uint8) for shade in (0, 120, 240)])
SAMPLES = np.linspace(-0.5, 0.5, 160, dtype=np.float32).reshape(80, 2)
LOGGED = {
    "text": TEXT,
    "image": bt.Image(PIXELS.transpose(2, 0, 1)),
    "histogram": bt.Histogram([0.0, 1.0, 1.5, 4.0], bins=4),
    "tensor": ARRAY,
    "table": pd.DataFrame({"label": ["cat", "dog"], "n": [1, 2]}),
    "video": bt.Video(FRAMES, fps=5),
    "audio": bt.Audio(SAMPLES, 8000),
}

# What each kind becomes. "-" is left out with a notice, and "spread" a histogram of the values.
FORMS = """
                text  image  histogram  tensor  table     video  audio
    memory      text  image  histogram  tensor  table     video  audio
    jsonl       text  -      histogram  tensor  table     -      -
    tensorboard text  image  histogram  tensor  markdown  video  audio
    otel        text  -      histogram  -       -         -      -
    rerun       text  image  histogram  tensor  markdown  video  audio
    wandb       text  image  histogram  spread  table     video  audio
    mlflow      text  image  -          -       table     video  audio
"""
_KINDS, *_ROWS = (line.split() for line in FORMS.strip().splitlines())
CELLS = [(key, *cell) for key, *forms in _ROWS for cell in zip(_KINDS, forms, strict=True)]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """Each destination's `Readback`, the console's output, and the notices."""
    folder, uri = tmp_path_factory.mktemp("kinds"), mlflow.store(tmp_path_factory)
    notices, console = logging.handlers.BufferingHandler(1000), io.StringIO()
    with contextlib.ExitStack() as stack:
        logging.getLogger("burn_telemetry").addHandler(notices)
        stack.callback(logging.getLogger("burn_telemetry").removeHandler, notices)
        receiver = stack.enter_context(otel.Receiver(folder / "received"))
        stack.enter_context(contextlib.redirect_stdout(console))
        stack.enter_context(contextlib.redirect_stderr(console))
        destinations = [bt.Console(), bt.Memory(), bt.Jsonl(), bt.TensorBoard(), bt.Rerun()]
        destinations += [
            bt.OTel(endpoint=receiver.http_endpoint),
            bt.Wandb(),
            bt.MLflow(tracking_uri=uri),
        ]
        with bt.Run(destinations, folder / "run", strict=True, close_timeout=120) as run:
            run.log({"sample": LOGGED, "grey": bt.Image(GREY)}, STEP, level="epoch")
            run.log({"again": LOGGED}, STEP + 1, level="epoch")
        return {
            "memory": memory.read(run.destinations["memory"].history),
            "jsonl": jsonl.read(run.dir),
            "tensorboard": tensorboard.read(run.dir),
            "otel": receiver.read(run.id),
            "rerun": rerun.read(run.dir),
            "wandb": wandb.read(run.dir),
            "mlflow": mlflow.read(uri, run.id),
            "console": console.getvalue(),
            "notices": [record.getMessage() for record in notices.buffer],
        }


def check(form, value):
    match form:
        case "text":
            assert value == TEXT
        case "image":
            np.testing.assert_array_equal(value.data, PIXELS, strict=True)
        case "histogram":
            assert (list(value.counts), list(value.edges)) == ([1, 2, 0, 1], [0, 1, 2, 3, 4])
        case "tensor":
            np.testing.assert_array_equal(value.data, ARRAY)
        case "spread":
            assert (sum(value.counts), value.edges[0], value.edges[-1]) == (24, -4, 19)
        case "table":
            assert (value.columns, value.rows) == (("label", "n"), (("cat", 1), ("dog", 2)))
        case "markdown":
            assert value == "| label | n |\n| --- | ---: |\n| cat | 1 |\n| dog | 2 |"
        case "video":
            np.testing.assert_array_equal(value.data, FRAMES, strict=True)
            assert value.fps == pytest.approx(5)
        case "audio":
            np.testing.assert_allclose(value.data, SAMPLES, atol=2**-15)
            assert value.sample_rate == 8000
        case _:
            raise ValueError(form)


@pytest.mark.parametrize(("key", "kind", "form"), CELLS)
def test_a_kind_comes_back_or_is_noted_once(seen, key, kind, form):
    found = seen[key].values.get(f"sample/{kind}", [])
    noted = [notice for notice in seen["notices"] if f"{key} cannot show {kind}" in notice]
    if form == "-":
        assert (found, len(noted)) == ([], 1)
    else:
        ((step, value),) = found
        assert (step, noted) == (STEP, [])
        check(form, value)


@pytest.mark.parametrize("key", [key for key, _, form in CELLS if form == "image"])
def test_a_dark_grey_image_keeps_its_pixels(seen, key):
    ((_, image),) = seen[key].values["grey"]
    np.testing.assert_array_equal(image.data, GREY, strict=True)


def test_tensorboard_also_shows_a_tensor_as_a_histogram(seen):
    ((_, value),) = seen["tensorboard"].values["sample/tensor/histogram"]
    check("spread", value)


@pytest.mark.parametrize(
    "short",
    [
        "loss < 1 & *falling*",
        "<image 6x8x3>",
        "<histogram of 4: 0 to 4",
        "<float32 2x3x4: -4 to 19",
        "<table 2x2: label, n>",
        "<video 3x6x8x3>",
        "<audio 0.01 s>",
    ],
)
def test_the_console_gives_a_short_form(seen, short):
    assert short in seen["console"]


def test_nothing_else_is_said(seen):
    dark, *others = seen["notices"]
    assert "'grey' looks black" in dark
    assert len(others) == sum(form == "-" for *_, form in CELLS)
