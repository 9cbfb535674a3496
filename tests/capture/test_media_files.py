"""Media that come as files, in the cells of a table, or as W&B's own objects."""

import contextlib
import csv
import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._capture.kinds import preview
from burn_telemetry._cli.main import main
from burn_telemetry._model.media_formats import FORMATS, recognise
from tests.capture import media_files as made
from tests.capture.media_files import PIXELS, TONE


def logged(data, **options):
    with bt.Run(dir="run", **options) as run:
        run.log(data)
    return bt.load("run")


def content(path):
    return Path(path).read_bytes()


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "webp", "bmp", "tiff"])
def test_an_image_file_is_stored_as_it_is(suffix):
    path = made.image(f"a.{suffix}")
    image = logged({"x": bt.Image(Path(path), caption="grey")}).last["x"]
    assert (image.file, image.caption) == ((f".{suffix}", content(path)), "grey")
    assert image.data.shape == (16, 32, 3)
    assert np.allclose(image.data, 120, atol=2)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "webm", "mkv", "avi", "gif"])
def test_a_video_file_is_stored_as_it_is(suffix):
    path = made.video(f"a.{suffix}")
    video = logged({"x": bt.Video(path)}).last["x"]
    assert video.file == video.encoded() == (f".{suffix}", content(path))
    assert (video.data.shape, video.fps) == (PIXELS.shape, 10)
    assert np.allclose(video.data, PIXELS, atol=8)
    assert PIL.Image.open(io.BytesIO(video.encoded(".gif").content)).n_frames == 5
    assert preview(video).keys() - {"caption"} == (
        {"movie"} if suffix in ("mp4", "webm") else {"image", "video"}
    )


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "m4a", "ogg"])
def test_an_audio_file_is_stored_as_it_is(suffix):
    path = made.audio(f"a.{suffix}")
    audio = logged({"x": bt.Audio(path)}).last["x"]
    assert audio.file == (f".{suffix}", content(path))
    assert (audio.sample_rate, audio.data.shape[1], audio.data.dtype) == (48_000, 1, np.float32)
    # The same pitch and loudness, as an encoder may put silence in front.
    heard, given = (abs(np.fft.rfft(x[2000:7000])) for x in (audio.data[:, 0], TONE))
    assert (heard.argmax(), heard.max()) == (given.argmax(), pytest.approx(given.max(), rel=0.1))


def test_the_file_is_taken_during_the_call_whatever_it_is_called():
    original = content(made.video("a.mp4"))
    with bt.Run(dir="run") as run:
        run.log({"path": bt.Video(Path("a.mp4").rename("a.tmp")), "bytes": bt.Video(original)})
        os.remove("a.tmp")
        run.log({"buffer": bt.Video(io.BytesIO(original))})
        run.log({"again": pickle.loads(pickle.dumps(bt.load("run").last["path"]))})
    assert [video.file for video in bt.load("run").last.values()] == [(".mp4", original)] * 4


def test_no_library_is_needed_until_a_file_is_decoded(monkeypatch):
    data = {"i": bt.Image(made.image("a.png"), caption="c"), "v": bt.Video(made.video("a.mkv"))}
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.setitem(sys.modules, "PIL", None)
    last = logged(data).last
    assert "png file of" in repr(last["i"])
    assert main(["export", "run", "--media", "out"]) == 0
    assert "burn-telemetry[video]" in preview(last["v"])["text"]
    with pytest.raises(bt.ConfigError, match=r"pip install 'burn-telemetry\[video\]'"):
        last["v"].data  # noqa: B018


def cut(path):
    Path(path).write_bytes(content(path)[:-20])
    return path


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: bt.Video("gone.mp4"), "'gone.mp4' is missing"),
        (lambda: bt.Image("."), "is no file"),
        (lambda: os.mkfifo("pipe") or bt.Audio("pipe"), "is no file"),
        (lambda: Path("e.wav").touch() or bt.Audio("e.wav"), "is empty"),
        (lambda: bt.Video(__file__), "is no video in any of the formats"),
        (lambda: bt.Video(made.image("a.png")), "is no video"),
        (lambda: bt.Image(made.video("a.mp4")), "is no image"),
        (lambda: bt.Video(made.audio("a.m4a")), "has no video track"),
        (lambda: bt.Video(made.audio("a.ogg")), "is no video"),
        (lambda: bt.Audio(made.video("a.mp4")), "has no audio track"),
        (lambda: bt.Video(cut(made.video("a.mp4"))), "once its writer is closed"),
        (lambda: bt.Image(cut(made.image("a.png"))), "is cut short"),
    ],
)
def test_a_file_that_will_not_do_is_skipped_with_the_cause(make, cause):
    history = logged({"x": make(), "loss": 1.0})
    assert history.last == {"loss": 1.0}
    assert cause in history.problems[0]


@given(st.sampled_from(list(FORMATS)), st.binary(max_size=8), st.binary(max_size=40))
def test_any_bytes_are_a_file_as_they_are_or_are_refused(kind, start, rest):
    for data in (start + rest, start[:4] + b"ftyp" + rest, b"\0\0\0\1moov" + rest):
        with contextlib.suppress(ValueError):
            assert recognise(kind, data).content == data


def test_a_photograph_is_decoded_upright_and_takes_overlays():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    PIL.Image.fromarray(PIXELS[0]).save("a.jpg", exif=exif)
    image = logged({"x": bt.Image("a.jpg", masks={"m": np.ones((32, 16))})}).last["x"]
    assert (image.file.suffix, image.encoded().suffix) == (".jpg", ".png")
    assert image.masks["m"].shape == image.data.shape[:2] == (32, 16)


def test_lists_of_files():
    image, clip = made.image("a.png"), bt.Video(made.video("a.mp4"))
    data = {"grid": [bt.Image(image)] * 2, "paths": bt.Image([image] * 2), "clips": [clip] * 2}
    last = logged({**data, "frames": bt.Video([image] * 3), "one": [bt.Audio(TONE)]}).last
    assert last["grid"].data.shape == last["paths"].data.shape == (16, 66, 3)
    assert last["clips/0"].file == last["clips/1"].file == (".mp4", content("a.mp4"))
    assert (last["frames"].data.shape, len(last["one"].data)) == ((3, 16, 32, 3), 8000)


def predictions():
    noise = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    rows = [
        [bt.Image(noise, caption="hunter2-secret"), bt.Video(made.video("a.mp4")), "cat"],
        [PIL.Image.fromarray(PIXELS[1]), bt.Audio(TONE, 8000), "dog"],
    ]
    return noise, bt.Table(rows, ["input", "clip", "guess"])


def test_a_table_keeps_the_media_in_its_cells(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "hunter2-secret")
    noise, table = predictions()
    history = logged({"t": table})
    (image, video, guess), (picture, audio, _) = history.last["t"].rows
    assert (image.data.tolist(), image.caption, guess) == (noise.tolist(), "***", "cat")
    assert (video.file.content, picture.data.tolist()) == (content("a.mp4"), PIXELS[1].tolist())
    assert (audio.data[:, 0].tolist(), history.problems) == (TONE.tolist(), [])
    next(Path("run/journal/media").glob("*.pack")).unlink()
    assert "is missing" in bt.load("run").problems[0]


def test_a_bad_cell_is_left_empty():
    history = logged({"t": [{"input": bt.Image("gone.png"), "guess": "cat"}]})
    assert history.last["t"].rows == ((None, "cat"),)
    assert "a cell in the column input of t" in history.problems[0]


def test_export_writes_files_as_they_are_and_a_tables_media_beside_it():
    logged({"t": predictions()[1], "v": bt.Video("a.mp4")})
    assert main(["export", "run", "--media", "out"]) == 0
    (video,), (table,) = (list(Path("out").glob(f"*/{files}")) for files in ("v/*", "t/*.csv"))
    _, first, _ = csv.reader(table.read_text().splitlines())
    assert (video.name, video.read_bytes()) == ("00000000.mp4", content("a.mp4"))
    assert content(table.with_name(first[1])) == content("a.mp4")
    assert PIL.Image.open(table.with_name(first[0])).size == (40, 40)


def test_wandbs_own_objects():
    import wandb

    boxes = [
        {"position": {"minX": 0.25, "maxX": 0.5, "minY": 0.0, "maxY": 0.5}, "class_id": 1},
        {
            "position": {"middle": [8, 8], "width": 4, "height": 2},
            "domain": "pixel",
            "class_id": 1,
            "box_caption": "tom",
            "scores": {"p": 0.5},
        },
    ]
    ids = np.full((16, 32), 200)
    picture = wandb.Image(PIL.Image.fromarray(PIXELS[2]), caption="grey")
    table = wandb.Table(["x", "y", "input"], [[1, 2.0, picture]])
    long_page = f"<html><head></head>{'<p>words</p>' * 1000}</html>"
    history = logged(
        {
            "image": wandb.Image(
                PIL.Image.fromarray(PIXELS[2]),
                boxes={"found": {"box_data": boxes, "class_labels": {1: "cat"}}},
                masks={"truth": {"mask_data": ids, "class_labels": {200: "road"}}},
            ),
            "images": [picture, picture],
            "videos": [wandb.Video(made.video("a.mp4"))] * 2,
            "audio": wandb.Audio(made.audio("a.wav")),
            "histogram": wandb.Histogram([1, 2, 2, 3], num_bins=2),
            "table": table,
            "chart": wandb.plot.line(table, "x", "y"),
            "drawn": wandb.visualize("preset", table),
            "page": wandb.Html("<b>hello</b>"),
            "pages": wandb.Table(["page"], [[wandb.Html(long_page)]]),
            "cloud": wandb.Object3D(np.zeros((2, 3))),
        }
    )
    last, image = history.last, history.last["image"]
    assert image.boxes == [
        {"xyxy": [8, 0, 16, 8], "label": 1},
        {"xyxy": [6, 7, 10, 9], "label": "tom", "score": 0.5},
    ]
    assert (image.masks["truth"].tolist(), image.classes) == (ids.tolist(), {1: "cat", 200: "road"})
    assert (last["images"].data.shape, last["images"].caption) == ((16, 66, 3), "grey, grey")
    assert last["videos/1"].file.content == content("a.mp4")
    assert last["audio"].file.content == content("a.wav")
    assert (last["histogram"].counts, last["histogram"].edges) == ((1, 3), (1, 2, 3))
    assert last["table"].rows[0][2].data.tolist() == PIXELS[2].tolist()
    assert last["chart"].rows[0][:2] == last["drawn"].rows[0][:2] == (1, 2.0)
    assert (last["page"], last["pages"].rows[0][0]) == ("<b>hello</b>", long_page)
    assert ["'cloud'" in text and "log_artifact" in text for text in history.problems] == [True]
