import csv
import io
import math
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._cli.export import csv_cell
from tests.compare.making import NAN, make_job, open_job

READERS = {
    "x.csv": lambda path: pd.read_csv(path, converters={"value": float}, dtype={"run_id": str}),
    "x.parquet": pd.read_parquet,
}


@pytest.mark.parametrize("path", READERS)
def test_every_point_comes_back_with_its_run(cli, sweep, path, monkeypatch):
    monkeypatch.setattr("burn_telemetry._cli.export._PIECE_ROWS", 2)
    monkeypatch.setattr("burn_telemetry._cli.export._ROW_GROUP", 5)
    assert cli("export", sweep, "-o", path, "--json").json["points"] == 32
    frame = READERS[path](path)
    assert " ".join(frame) == "run run_id status lr seed name step epoch time value"
    assert frame.query("lr == 0.1 and seed == 1 and name == 'val/loss'").value.tolist() == [
        0.9,
        0.1,
        0.4,
    ]
    pd.testing.assert_frame_equal(frame, bt.load_sweep(sweep).to_frame(), check_dtype=False)
    cli("export", sweep, "-o", path, "--metric", "val/*")
    assert set(READERS[path](path).name) == {"val/loss"}


@pytest.mark.parametrize("path", READERS)
def test_odd_keys_values_and_counters(cli, path):
    with open_job("s", 0, {"epoch": 3, "mixed": "adam"}) as run:
        run.log({"step": NAN, "note": "text", "name\udcff": 1})
        run.log({"step": -math.inf})
    with open_job("s", 1, {"epoch": 4, "mixed": [1, 2]}) as run:
        run.log({"step": 1e-300}, counters={"token": 4096})
    assert cli("export", "s", "-o", path, "--metric", "step").code == 0
    frame = READERS[path](path)
    assert frame["config/epoch"].tolist() == [3, 3, 4]
    assert frame["mixed"].tolist() == ["adam", "adam", "[1,2]"]
    assert list(map(repr, frame.value.tolist())) == ["nan", "-inf", "1e-300"]
    assert frame["counters/token"].fillna(0).tolist() == [0, 0, 4096]
    assert cli("export", "s", "-o", path, "--json").json["points"] == 4


@pytest.mark.parametrize("path", READERS)
def test_runs_without_numbers_give_an_empty_table(cli, path):
    bt.Run(dir="r").close()
    assert cli("export", "r", "-o", path).code == 0
    assert READERS[path](path).shape == (0, 8)


def test_no_cell_or_title_is_a_formula_and_numbers_stay_numbers(cli):
    with open_job("s", 0, {"@key": "=1+1", "shift": -0.5}, name="+SUM(A1)") as run:
        run.log({"-cmd|' /C calc'!A0": -(2**63)}, counters={"=c": 1})
    titles, row = csv.reader(io.StringIO(cli("export", "s", "-o", "-").out))
    cells = dict(zip(titles, row, strict=True))
    assert [cells[title] for title in ("run", "'@key", "shift", "name", "value")] == [
        "'+SUM(A1)",
        "'=1+1",
        "-0.5",
        "'-cmd|' /C calc'!A0",
        str(-(2**63)),
    ]


@given(st.text("=+-@\t\r\n \"',;a1\uff1d"))
@example(" =1")
def test_any_text_is_one_harmless_cell(text):
    ((cell, after),) = csv.reader(io.StringIO(f"{csv_cell(text)},1", newline=""))
    assert (cell in (text, f"'{text}"), after) == (True, "1")
    assert not cell.lstrip(" ").startswith(tuple("=+-@\uff1d"))
    assert not cell.startswith(tuple("\t\r\n"))


def test_an_interrupted_export_leaves_the_earlier_file(cli, monkeypatch):
    make_job("s", 0, {"n": 0}, [0.5])
    Path("x.csv").write_text("earlier")

    def interrupt(entry):
        raise KeyboardInterrupt

    monkeypatch.setattr("burn_telemetry._cli.export.columns_of", interrupt)
    assert cli("export", "s", "-o", "x.csv").code == 130
    assert sorted(path.name for path in Path().iterdir()) == ["s", "x.csv"]
    assert Path("x.csv").read_text() == "earlier"
