import html
import io
import re
import wave

import markdown
import numpy as np
import PIL.Image
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._destinations.encoding import (
    markdown_block,
    markdown_table,
    markdown_yaml,
)
from burn_telemetry._model.media_formats import gif, png, wav
from tests.readers.tensorboard import document


def render(text):
    """As TensorBoard does, but without its sanitiser."""
    return markdown.markdown(text, extensions=["tables", "fenced_code"])


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 1, 3), (2, 7, 4)])
def test_png_is_lossless(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(np.atleast_3d(PIL.Image.open(io.BytesIO(png(pixels)))), pixels)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("fps", "milliseconds"), [(4, 250), (1000, 20), (1e-9, 218450)])
def test_gif_keeps_frames_and_a_playable_speed(channels, fps, milliseconds):
    frames = np.stack([np.full((3, 2, channels), shade, np.uint8) for shade in (0, 99, 255)])
    image = PIL.Image.open(io.BytesIO(gif(frames, fps)))
    assert (image.n_frames, image.info["duration"]) == (3, milliseconds)
    image.seek(1)
    assert image.convert("L").getpixel((0, 0)) == 99


def test_gif_keeps_few_colours_exactly_and_many_closely():
    y, x = np.mgrid[:64, :64]
    many = np.stack([x * 4, y * 4, x + y], -1).astype(np.uint8)
    few = many // 64 + 100
    image = PIL.Image.open(io.BytesIO(gif(np.stack([few, many]), 4)))
    assert np.array_equal(image.convert("RGB"), few)
    image.seek(1)
    assert np.abs(np.asarray(image.convert("RGB"), int) - many).mean() < 6


def test_wav_clips_and_silences_what_is_not_a_sample():
    samples = np.array([[0.5, -2], [np.nan, np.inf]], np.float32)
    with wave.open(io.BytesIO(wav(samples, 8000))) as file:
        assert (file.getnchannels(), file.getframerate()) == (2, 8000)
        assert np.frombuffer(file.readframes(2), "<i2").tolist() == [16384, -32767, 0, 32767]


def test_a_table_is_readable_as_it_is():
    table = bt.Table([("cat", 1, None), ("a\nb", 0.5, True)], ("val_name", "n", "ok"))
    assert markdown_table(table).splitlines() == [
        "| val_name | n | ok |",
        "| --- | ---: | --- |",
        "| cat | 1 |  |",
        "| a<br>b | 0.5 | True |",
    ]


@given(st.text("a1 _*`|\\[]()<>&#!~-:;", max_size=12))
@example("![x](picture.png)")
@example("<b>bold</b> &amp; __x__")
def test_a_cell_stays_text(cell):
    page = render(markdown_table(bt.Table([(cell, "end")], ("a", "b"))))
    shown, last = re.findall("<td>(.*)</td>", page)
    assert "<" not in shown
    assert (html.unescape(shown), last) == (cell.strip(), "end")


@given(st.text("a`\n<#", min_size=1, max_size=12).filter(lambda text: text == text.strip()))
def test_a_block_stays_text(text):
    shown = re.fullmatch("<pre><code>([^<]*)\n</code></pre>", render(markdown_block(text)))
    assert html.unescape(shown[1]) == text


def test_yaml_takes_any_config():
    config = {"a": {"b": (1, None)}, "file": "\udcff", "inf": float("inf"), "code": "```\nλ"}
    assert document(markdown_yaml(config)) == config | {"a": {"b": [1, None]}, "file": "?"}
