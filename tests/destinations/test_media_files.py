"""Media files, and media in a table's cells, as each backend's own reader finds them."""

import io
import json
from pathlib import Path

import PIL.Image
import pytest

import burn_telemetry as bt
from tests.capture import media_files as made
from tests.probes import notices
from tests.readers import rerun, tensorboard, wandb

pytestmark = pytest.mark.slow


@pytest.fixture
def deliver(caplog):
    """Logs one of each to a destination, and gives the bytes of the files by suffix."""

    def deliver(destination):
        paths = [made.image("a.jpg"), made.video("a.mp4"), made.audio("a.wav"), made.audio("a.mp3")]
        image, video, sound, song = paths
        data = {"i": bt.Image(image), "v": bt.Video(video), "a": bt.Audio(sound)}
        data["t"] = bt.Table(
            [[bt.Image(made.PIXELS[1]), data["v"], "cat"]], ["in", "clip", "guess"]
        )
        with bt.Run([destination], dir="run", close_timeout=120) as run:
            run.log({**data, "song": bt.Audio(song), "webm": bt.Video(made.video("a.webm"))})
        assert [text for text in notices(caplog) if "cannot show '" in text] == []
        return {path[2:]: Path(path).read_bytes() for path in (*paths, "a.webm")}

    return deliver


def test_tensorboard(deliver):
    files = deliver(bt.TensorBoard())
    events = tensorboard.accumulate(next(Path("run").rglob("*tfevents*")).parent)
    images = {tag: events.Images(tag)[0] for tag in events.Tags()["images"]}
    assert (images["i"].encoded_image_string, images["i"].width) == (files["jpg"], 32)
    for tag in ("v", "webm", "t/clip/0"):
        assert PIL.Image.open(io.BytesIO(images[tag].encoded_image_string)).n_frames == 5
    assert PIL.Image.open(io.BytesIO(images["t/in/0"].encoded_image_string)).size == (32, 16)
    assert events.Audio("a")[0].encoded_audio_string == files["wav"]
    assert events.Audio("song")[0].encoded_audio_string.startswith(b"RIFF")


def test_rerun(deliver):
    files = deliver(bt.Rerun())
    rows = rerun.rows("run/rerun.rrd")

    def blob(name, archetype):
        return bytes(rows[name][0][f"{archetype}:blob"][0])

    assert blob("i", "EncodedImage") == files["jpg"]
    assert blob("v", "AssetVideo") == blob("t/clip/0", "AssetVideo") == files["mp4"]
    assert (blob("a", "AssetAudio"), blob("song", "AssetAudio")) == (files["wav"], files["mp3"])
    times = [n * 10**8 for n in range(5)]
    assert [row["video_time"] for row in rows["v"][1:]] == times
    assert [row["video_time"] for row in rows["webm"]] == times
    assert "Image:buffer" in rows["t/in/0"][0]


def test_wandb(deliver):
    files = deliver(bt.Wandb())
    run = wandb.load(*wandb.logs("run"))
    shown = {name: value for row in run.rows for name, value in row.items()}
    for name, suffix in {"i": "jpg", "v": "mp4", "a": "wav", "song": "mp3", "webm": "webm"}.items():
        assert run.files[shown[name]["path"]] == files[suffix]
    (held,) = [artifact["files"] for artifact in run.artifacts]
    image, clip, guess = json.loads(held["t.table.json"])["data"][0]
    assert (held[clip["path"]], guess) == (files["mp4"], "cat")
    assert PIL.Image.open(io.BytesIO(held[image["path"]])).size == (32, 16)


def test_jsonl_and_the_console(deliver, capsys):
    deliver(bt.Jsonl())
    (output,) = Path("run").glob("*.jsonl")
    assert '[["<image>","<video>","cat"]]' in output.read_text()
    with bt.Run([bt.Console()], dir="shown") as run:
        run.log({"v": bt.Video("a.mp4")}, level="fit")
    assert "<mp4 file of " in "".join(capsys.readouterr())
