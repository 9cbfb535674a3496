"""The files behind images, histograms and videos."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import burn_telemetry as bt
from burn_telemetry._journal import media_files
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal(10_000)


def files(folder="run"):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def clip(frames, size):
    """A square that moves over a gradient."""
    video = np.zeros((frames, size, size, 3), np.uint8) + np.arange(size, dtype=np.uint8)[:, None]
    for index, frame in enumerate(video):
        frame[20:40, index % size :][:, :20] = (255, 0, 0)
    return video


def store(name="run", **options):
    folder = RunFolder(Path(name))
    folder.media.parent.mkdir(parents=True, exist_ok=True)
    return MediaStore(folder, **options)


def put(media, value):
    return json.loads(json.dumps(media.put(value)))


def test_many_images_and_histograms_take_few_files():
    with bt.Run(dir="run") as run:
        for step in range(200):
            image = bt.Image(np.full((32, 32, 3), step, np.uint8))
            run.log({"image": image, "weights": bt.Histogram(WEIGHTS + step)})
    history = bt.load("run")
    assert len(files("run/journal/media")) == 3
    assert [image.data[5, 5, 0] for image in history.series("image").value] == list(range(200))
    lowest = [histogram.edges[0] for histogram in history.series("weights").value]
    assert lowest == [WEIGHTS.min() + step for step in range(200)]


@pytest.mark.parametrize("background", [True, False])
def test_videos_and_histograms_shrink_without_loss(background):
    media, video = store(background=background), clip(100, 128)
    described = [put(media, bt.Video(video)), put(media, bt.Histogram(np.tile(WEIGHTS, 100)))]
    for compacted in (not background, True):
        assert (sum(path.stat().st_size for path in files()) < video.nbytes / 100) is compacted
        frames, histogram = map(store().get, described)
        np.testing.assert_array_equal(frames.data, video, strict=True)
        assert sum(histogram.counts) == 1_000_000
        media.compact()


@given(
    arrays.arrays(
        arrays.boolean_dtypes()
        | arrays.integer_dtypes(endianness="=")
        | arrays.floating_dtypes(endianness="="),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=40),
    ),
    arrays.arrays(np.uint8, st.tuples(*[st.integers(1, 20)] * 3, st.sampled_from([1, 3]))),
)
def test_any_array_comes_back(tensor, video):
    media = store()
    described = [put(media, bt.Tensor(tensor.T)), put(media, bt.Video(video))]
    media.compact()
    for found, expected in zip(map(media.get, described), (tensor.T, video), strict=True):
        np.testing.assert_array_equal(found.data, expected, strict=True)


def full_disk(patch, after=0):
    """Writes of media fail, after storing `after` bytes."""
    left = [after]

    def write(descriptor, data):
        if not left[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        size, left[0] = left[0], 0
        return os.write(descriptor, data[:size])

    patch.setattr(media_files, "os", type("os", (), {**vars(os), "write": staticmethod(write)}))


def test_a_full_disk_costs_no_value_that_fits_the_journal_and_leaves_no_half(monkeypatch):
    media, image = store(), RANDOM.integers(0, 256, (64, 64, 3), np.uint8)
    first = put(media, bt.Image(image))
    with monkeypatch.context() as patch:
        full_disk(patch, after=100)
        values = (bt.Image(image), bt.Histogram(np.tile(WEIGHTS, 100)), bt.Video(clip(100, 128)))
        described = [put(media, value) for value in values]
        with pytest.raises(OSError, match="No space"):
            media.put(bt.Tensor(np.ones(1_000_000)))
    assert [path.stat().st_size for path in files()] == [image.nbytes]
    for found in map(media.get, (first, described[0], put(media, bt.Image(image)))):
        np.testing.assert_array_equal(found.data, image)
    assert sum(media.get(described[1]).counts) == 1_000_000
    np.testing.assert_array_equal(media.get(described[2]).data, clip(100, 128))


def test_compacting_is_tried_again_after_a_fault(monkeypatch):
    media = store()
    described = [put(media, bt.Histogram(WEIGHTS[:size])) for size in (5000, 6000)]
    with monkeypatch.context() as patch:
        full_disk(patch, after=10)
        media.compact()
    for suffixes in ([".raw"], [".index", ".shrunk"]):
        assert sorted(path.suffix for path in files()) == suffixes
        assert [sum(media.get(one).counts) for one in described] == [5000, 6000]
        media.compact()


def test_damage_costs_one_value_and_a_failure_to_read_is_no_damage(monkeypatch):
    media = store()
    first, second = (put(media, bt.Tensor(WEIGHTS)) for _ in range(2))
    (pack,) = files()
    with pack.open("r+b") as file:
        file.write(b"bad")
    with pytest.raises(ValueError, match="damaged"):
        media.get(first)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda *_: (_ for _ in ()).throw(OSError(errno.EMFILE, "many")))
        with pytest.raises(OSError, match="many"):
            media.get(second)
    np.testing.assert_array_equal(media.get(second).data, WEIGHTS)
    pack.unlink()
    with pytest.raises(ValueError, match="missing"):
        media.get(second)


@pytest.mark.parametrize("change", [{"in": "../run.json"}, {"size": 10**15}, {"dtype": "O"}])
def test_a_description_that_leads_elsewhere_is_damage(change):
    media = store()
    with pytest.raises(ValueError, match=r"media file|damaged|OBJECT"):
        media.get(put(media, bt.Tensor(WEIGHTS)) | change)
