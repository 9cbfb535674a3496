import collections
import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import burn_telemetry as bt
from tests.capture.capturing import capture_media

pytestmark = pytest.mark.filterwarnings("error")

Row = collections.namedtuple("Row", "n x")
FRAME = pd.DataFrame({"n": [1, 2], "x": [0.5, 1.5]})


def parts(value):
    table = capture_media(value)
    return table.columns, table.rows


@pytest.mark.parametrize(
    "value",
    [
        FRAME,
        [{"n": 1, "x": 0.5}, {"x": 1.5, "n": 2}],
        bt.Table(FRAME.assign(other=0), columns=["n", "x"]),
        bt.Table({"n": np.array([1, 2]), "x": torch.tensor([0.5, 1.5], requires_grad=True)}),
        bt.Table([[1, 0.5], (np.int8(2), torch.tensor(1.5))], ["n", "x"]),
        bt.Table(zip([1, 2], [0.5, 1.5], strict=True), FRAME.columns),
        bt.Table([Row(1, 0.5), Row(2, 1.5)]),
    ],
)
def test_every_form_of_one_table_gives_the_same_cells(value):
    assert repr(parts(value)) == "(('n', 'x'), ((1, 0.5), (2, 1.5)))"


@pytest.mark.parametrize(
    ("value", "columns", "rows"),
    [
        (FRAME.set_index("n"), ("n", "x"), ((1, 0.5), (2, 1.5))),
        (FRAME[["x"]].iloc[1:], ("index", "x"), ((1, 1.5),)),
        (pd.Series({"cat": 0.5}), ("index", "value"), (("cat", 0.5),)),
        (
            pd.crosstab(pd.Series([0, 1], name="true"), [0, 1]),
            ("true", "0", "1"),
            ((0, 1, 0), (1, 0, 1)),
        ),
        (
            FRAME.assign(k="a").groupby(["k", "n"]).agg(["min"]),
            ("k", "n", "x/min"),
            (("a", 1, 0.5), ("a", 2, 1.5)),
        ),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ("a", "a"), ((1, 2),)),
        (pd.DataFrame(), (), ()),
        (bt.Table([], ["a"]), ("a",), ()),
        (bt.Table(np.eye(2, dtype=int)), ("0", "1"), ((1, 0), (0, 1))),
        (bt.Table({"a": 1, "b": "x"}), ("a", "b"), ((1, "x"),)),
        ([{"a": 1}, {"b": 2}], ("a", "b"), ((1, None), (None, 2))),
        (["one", "two"], ("value",), (("one",), ("two",))),
        (np.array(["one"]), ("value",), (("one",),)),
    ],
)
def test_indexes_and_odd_shapes(value, columns, rows):
    assert parts(value) == (columns, rows)


def test_cells_become_plain():
    loop = []
    loop += [loop] * 2
    cells = [
        *((pd.NA, None), (pd.NaT, None), (np.True_, True), (2**70, 2.0**70), (np.str_("a"), "a")),
        *((datetime.date(2020, 1, 2), "2020-01-02"), (np.arange(3), "[0, 1, 2]"), (1j, "1j")),
        (np.zeros((99, 99)), "<array of shape (99, 99)>"),
        ("\udc80", "\\udc80"),
    ]
    row = parts(bt.Table([[*(given for given, _ in cells), loop]]))[1][0]
    assert [(type(cell), cell) for cell in row[:-1]] == [(type(c), c) for _, c in cells]
    assert row[-1].startswith("[[[[...]")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (bt.Table([[1, 2], [3]]), "row 1 has 1 cells, but there are 2 columns"),
        (bt.Table({"a": [1], "b": [1, 2]}), "'a' has 1 cells and 'b' has 2"),
        (bt.Table(FRAME, ["y"]), "no column 'y'"),
        (bt.Table([[1]], "abc"), "a list of names"),
        (bt.Table([{"a": 1}, [1]]), "some of its rows are mappings"),
        (bt.Table("a,b"), "not str"),
        (bt.Table(itertools.count()), "limit"),
        (bt.Table([[0] * 10**4] * 10**4), "100,000,000 cells; the limit is 1,000,000"),
        (pd.DataFrame(np.zeros((1001, 1000))), "the limit is 1,000,000"),
    ],
)
def test_refusals_say_why(value, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        capture_media(value)
