import enum
import warnings

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import scipy.sparse
import torch

import burn_telemetry as bt
from tests.capture.capturing import capture_media
from tests.probes import notices, python

pytestmark = pytest.mark.filterwarnings("error")

EYE = np.eye(2, dtype=np.float32)


def _quietly(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make()


def _loop():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    "value",
    [
        *(EYE, EYE.astype(">f4"), EYE.astype(np.longdouble), EYE.astype(object), EYE.astype(bool)),
        *([[1, 0], [0, 1]], ((1.0, 0), (False, np.int8(1))), bt.Tensor(EYE)),
        list(torch.eye(2, requires_grad=True).bfloat16()),
        torch.nn.Parameter(torch.eye(2)),
        torch.eye(2).to_sparse(),
        torch.eye(2).to(torch.float8_e4m3fn),
        (-1j * torch.eye(2)).conj().imag,
        scipy.sparse.csr_matrix(EYE),
    ],
)
def test_arrays_of_any_make_become_plain_arrays(value):
    data = capture_media(value).data
    assert (type(data), data.dtype.isnative, data.dtype.kind in "bif") == (np.ndarray, True, True)
    assert data.itemsize <= 8
    np.testing.assert_array_equal(data, EYE)


def test_bfloat16_and_float8_keep_their_range():
    wide = torch.tensor([1e30, 1e-30], dtype=torch.bfloat16)
    assert capture_media(wide).data.tolist() == wide.tolist()
    assert capture_media(bt.Histogram(wide)).values.tolist() == wide.tolist()
    small = torch.tensor([57344.0, 2.0**-16]).to(torch.float8_e5m2)
    assert capture_media(small).data.tolist() == [57344.0, 2.0**-16]


def test_masked_values_become_nan():
    masked = np.ma.masked_array([1, 2], [False, True])
    np.testing.assert_array_equal(capture_media(masked).data, [1, np.nan])


def test_text_is_plain_and_can_be_encoded():
    class Stage(str, enum.Enum):
        FIT = "fit"

    assert [capture_media(x) for x in (Stage.FIT, "é\udc80")] == ["fit", "é\\udc80"]


def test_a_histogram_keeps_its_raw_values_for_another_thread_to_bin():
    parts = [torch.ones(2, 2, requires_grad=True), np.zeros(1)]
    histogram = capture_media(bt.Histogram(parts, bins=8))
    assert (histogram.values.tolist(), histogram.bins, histogram.counts) == ([1, 1, 1, 1, 0], 8, ())


@pytest.mark.parametrize(
    "value",
    [
        bt.Histogram(counts=[1, 3], edges=[0, 2, 4]),
        bt.Histogram(np.histogram([0, 3, 3, 4], 2)),
        bt.Histogram(torch.histogram(torch.tensor([0.0, 3, 3, 4]), 2)),
    ],
)
def test_ready_made_bins(value):
    got = capture_media(value)
    assert repr((got.values, got.counts, got.edges)) == "(None, (1, 3), (0.0, 2.0, 4.0))"
    assert (got.sum, got.sum_squares) == (10, 28)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ([0.5, -1, np.nan, np.inf], [[0.5], [-1], [0], [1]]),
        ([0.5, -2.0, np.nan], [[0.25], [-1], [0]]),
        (np.array([16384, -8192], np.float32), [[0.5], [-0.25]]),
        ([10_000.5, -20_001.0], [[0.5], [-1]]),
        ([2.0**30, -(2.0**31)], [[0.5], [-1]]),
        (np.array([16384, -32768], np.int16), [[0.5], [-1]]),
        ([16384, -32768], [[0.5], [-1]]),
        (np.array([192, 0], np.uint8), [[0.5], [-1]]),
        (torch.tensor([[[0, 0.5, 1], [1, 0.5, 0]]]), [[0, 1], [0.5, 0.5], [1, 0]]),
        (np.array([[0, 1], [0.5, 0.5], [1, 0]]), [[0, 1], [0.5, 0.5], [1, 0]]),
    ],
)
def test_audio(data, expected):
    audio = capture_media(bt.Audio(data, 16e3))
    assert (audio.data.tolist(), audio.data.dtype) == (expected, np.float32)
    assert repr(audio.sample_rate) == "16000"


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (object(), "log a number, string, array"),
        (b"bytes", "log a number, string, array"),
        (1j, "complex"),
        (np.array([1j, 2]), "complex"),
        ([1j, 2], "complex"),
        (torch.tensor([1j, 2]), "complex"),
        (np.array([None, 1]), "not NoneType"),
        ([1, "a"], "not str"),
        (np.array(["2020", "2021"], "M8[Y]"), "datetime64"),
        ([[1, 2], [3]], "differ in shape"),
        ([1, _loop()], "differ in shape"),
        ([np.zeros(2), np.zeros(3)], "differ in shape"),
        (_quietly(lambda: torch.nested.nested_tensor([[1.0], [1.0, 2.0]])), "nested tensor"),
        (_loop(), "contains itself"),
        (bt.Histogram(_loop()), "contains itself"),
        (bt.Image(_loop()), "contains itself"),
        ([[0] * 10**5] * 10**5, "10,000,000,000 items in lists; the limit is 10,000,000"),
        (torch.zeros(1).expand(10**6, 10**6), "the limit is 1,000,000,000"),
        (scipy.sparse.coo_matrix((10**6, 10**6)), "the limit is 1,000,000,000"),
        ("x" * 4_000_001, "the limit is 4,000,000"),
        (bt.Histogram(torch.nn.Linear(1, 1).parameters()), r"pass list\(\.\.\.\)"),
        (bt.Histogram([1], bins=0), "bins must be from 1"),
        (bt.Histogram([1], bins=[0, 1]), "bins must be a whole number"),
        (bt.Histogram([1], counts=[1], edges=[0, 1]), "either values"),
        (bt.Histogram(counts=[1], edges=[0]), "one longer"),
        (bt.Histogram(counts=[1], edges=[1, 0]), "rising order"),
        (bt.Histogram(counts=[0.5], edges=[0, 1]), "whole numbers"),
        (bt.Audio([]), "no samples"),
        (bt.Audio(np.zeros((2, 2, 9))), "up to 64 channels"),
        (bt.Audio([0.0], 0), "sample_rate"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refusals_say_why(value, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        capture_media(value)


@pytest.mark.parametrize("side", [4, 100], ids=["inline", "in a file"])
def test_later_changes_never_reach_the_log(side):
    weights = torch.ones(side, side, requires_grad=True)
    array, picture = np.ones((side, side), np.uint8), PIL.Image.new("L", (side, side), 1)
    frame, rows = pd.DataFrame({"a": [1]}), [[1]]
    with bt.Run(dir="run", strict=True) as run:
        values = {"tensor": weights, "image": bt.Image(array), "video": bt.Video(array[None])}
        values |= {"picture": picture, "audio": bt.Audio(weights[0]), "list": rows}
        run.log(values | {"bins": bt.Histogram(weights), "frame": frame, "rows": bt.Table(rows)})
        weights.data.zero_()
        array[:] = frame.loc[0, "a"] = rows[0][0] = 0
        picture.paste(0, (0, 0, side, side))
    last = bt.load("run").last
    assert all((last[name].data == 1).all() for name in values)
    assert (last["bins"].counts, last["bins"].edges) == ((side * side,), (1, 1))
    assert last["frame"].rows == last["rows"].rows == ((1,),)


def test_histograms_with_nothing_finite_are_stored():
    with bt.Run(dir="run", strict=True) as run:
        run.log({"empty": bt.Histogram([]), "nan": bt.Histogram(torch.full((999,), torch.nan))})
    last = bt.load("run").last
    assert [(h.counts, h.non_finite) for h in (last["empty"], last["nan"])] == [((), 0), ((), 999)]


def test_a_bad_value_is_skipped_with_one_warning_and_the_rest_is_kept(caplog):
    with bt.Run(dir="run") as run:
        for _ in range(3):
            run.log({"loss": 1.0, "bad": bt.Image(np.zeros(5)), "note": "kept"})
    (notice,) = notices(caplog)
    assert "'bad' (Image)" in notice
    assert "not of shape (5,)" in notice
    assert sorted(bt.load("run").names) == ["loss", "note"]


def test_no_library_is_imported_that_the_program_did_not_import():
    done = python(
        """
        with bt.Run([bt.Console(), bt.Jsonl()], dir="run", strict=True) as run:
            rows = [[0, 1], [1, 0]]
            run.log({"a": rows, "b": bt.Image(rows), "c": bt.Table(rows), "d": bt.Histogram(rows)})
            run.log({"e": bt.Video([rows]), "f": bt.Audio(rows), "g": "text"})
        print(sorted({"torch", "pandas", "PIL", "matplotlib", "scipy", "rich"} & set(sys.modules)))
        """
    )
    assert done.stdout.splitlines()[-1] == "[]", done.stderr
