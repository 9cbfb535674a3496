import csv
import io
import json
import math
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._model.csv_text import csv_cell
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

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("burn_telemetry._compare.frames.columns_of", interrupt)
    assert cli("export", "s", "-o", "x.csv").code == 130
    assert sorted(path.name for path in Path().iterdir()) == ["s", "x.csv"]
    assert Path("x.csv").read_text() == "earlier"


@pytest.mark.parametrize("path", READERS)
def test_all_has_the_points_that_left_the_curves(cli, path):
    with bt.Run(dir="r") as run:
        run.log({"loss": 1.0}, 0)
        run.log({"loss": 9.0, "gone": 3.0}, 1, counters={"tokens": 5})
        run.rewind(1)
        run.log({"loss": 2.0}, 1)
    cli("export", "r", "-o", path)
    assert READERS[path](path).value.tolist() == [1, 2]
    cli("export", "r", "-o", path, "--all")
    frame = READERS[path](path)
    assert (frame.value.tolist(), set(frame.attempt)) == ([1, 9, 2, 3], {0})
    pd.testing.assert_frame_equal(frame, bt.load_sweep("r").to_frame(all=True), check_dtype=False)


def test_it_takes_ranks(cli):
    for rank in range(2):
        with bt.Run(dir=f"r{rank}") as run:
            run.log({"loss": rank, f"only{rank}": 5})
    Path("r1/journal/r0-a0.journal").rename("r0/journal/r1-a0.journal")
    for rank, rows in (("1", [[1, 1], [1, 5]]), ("all", [[0, 0], [0, 5], [1, 1], [1, 5]])):
        cli("export", "r0", "-o", "x.csv", "--rank", rank)
        assert pd.read_csv("x.csv")[["rank", "value"]].to_numpy().tolist() == rows
    cli("export", "r0", "-o", "-", "--rank", 2).assert_refused("rank 2")


def test_standard_output_cannot_steer_a_terminal_and_a_file_is_exact(cli):
    make_job("s", 0, {"k\x1b[2J": "v\x9b\r"}, [0.5], name="a\x1b]0;title\x07")
    out = cli("export", "s", "-o", "-").out
    assert (out.replace("\n", "").isprintable(), "a\\x1b]0;title" in out) == (True, True)
    cli("export", "s", "-o", "x.csv")
    assert "a\x1b]0;title\x07" in Path("x.csv").read_text()


def test_media_become_ordinary_files(cli):
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    boxed = bt.Image(
        pixels, boxes=[{"xyxy": [0, 0, 2, 2], "label": "cat"}], masks={"m": pixels[..., 0]}
    )
    with bt.Run(dir="r", name="../r") as run:
        run.log({"a/b": bt.Image(pixels, caption="c"), "a_b": "one", "loss": 1, "seen": boxed}, 3)
        run.log({"a_b": "two", "clip": bt.Video([pixels, 255 - pixels])}, 3)
        run.log({"sound": bt.Audio(np.zeros(80), 8000), "rows": bt.Table([{"x": "=1"}])}, 4)
        run.log({"spread": bt.Histogram([1, 2]), "weights": np.eye(2)}, 4)
    cli("export", "r", "-o", "-", "--metric", "clip").assert_refused(
        "'clip' is no number", "--media"
    )
    assert cli("export", "r", "--media", "out", "--json").json["files"] == 12
    files = {}
    for row in pd.read_csv("out/index.csv").itertuples():
        files.setdefault(row.name, []).append(Path("out", row.file))
    assert set(Path().rglob("0000*")) == {path for paths in files.values() for path in paths}
    assert np.array_equal(PIL.Image.open(files["a/b"][0]), pixels)
    assert [path.read_text() for path in files["a_b"]] == ["one", "two"]
    assert PIL.Image.open(files["clip"][0]).n_frames == 2
    with wave.open(str(files["sound"][0])) as sound:
        assert (sound.getnframes(), sound.getframerate()) == (80, 8000)
    assert files["rows"][0].read_text() == '"x"\n"\'=1"\n'
    assert sum(json.loads(files["spread"][0].read_text())["counts"]) == 2
    assert np.array_equal(np.load(files["weights"][0]), np.eye(2))
    assert np.array_equal(np.load(files["seen"][-1]), pixels[..., 0])
    assert len(bt.load_sweep("r").export_media("few", "a_*")) == 2
    cli("export", "r", "--media", "r").assert_refused("holds other files")
