"""`sweep.curves`, `sweep.plot`, `burn-telemetry plot`, and what a notebook shows."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import burn_telemetry as bt
from tests.cli.conftest import cli  # noqa: F401
from tests.compare.making import NAN, fast_forward, make_job, open_job

# ruff: noqa: F811


@pytest.mark.parametrize("clock", ["step", "token", "epoch"])
def test_bands_agree_with_pandas_and_scipy(generated, clock):
    root, points = generated
    curves = bt.load_sweep(root).curves("val/loss", x=clock, over="seed")
    assert list(curves) == ["lr", "batch", clock, "value", "std", "n", "ci_low", "ci_high"]
    groups = points[points.status == "finished"].groupby(["lr", "batch"])
    assert curves.groupby(["lr", "batch"]).ngroups == groups.ngroups
    for (lr, batch), own in groups:
        seeds = own.pivot_table("loss", clock, "seed").interpolate("index", limit_area="inside")
        mean, n = seeds.mean(axis=1), seeds.count(axis=1)
        interval = stats.t.interval(0.95, n - 1, mean, seeds.sem(axis=1))
        found = curves[(curves.lr == lr) & (curves.batch == batch)].iloc[:, 2:]
        expected = np.column_stack([seeds.index, mean, seeds.std(axis=1), n, *interval])
        np.testing.assert_allclose(found.to_numpy(float), expected, rtol=1e-7)


def test_a_band_against_time_is_the_mean_at_that_time(monkeypatch):
    wait = fast_forward(monkeypatch)
    for seed, pace in enumerate([1000, 3000]):
        with open_job("s", seed, {"seed": seed}) as run:
            for step in range(1, 5):
                wait(pace)
                run.log({"score": float(step)}, step)
    curves = bt.load_sweep("s").curves("score", x="elapsed", over="seed")
    at = [np.interp(seconds, curves.elapsed, curves.value) for seconds in (2000, 3500, 9000)]
    assert at == pytest.approx([2, (3.5 + 7 / 6) / 2, 3], abs=0.05)
    assert (curves.n.iloc[0], curves.n.max(), curves.n.iloc[-1]) == (1, 2, 1)


def test_a_broken_seed_is_in_no_mean_and_a_stopped_group_is_drawn(caplog):
    outcomes = [([2, 1], "finished"), ([0, NAN], "finished"), ([5], "pruned"), ([7], "killed")]
    for job, (losses, end) in enumerate(outcomes):
        make_job("ab"[job // 2], job, {"lr": job // 2, "seed": job % 2}, losses, end)
    curves = bt.load_sweep("a", "b").curves("val/loss", over="seed")
    rows = curves[["lr", "step", "value", "n"]].to_numpy().tolist()
    assert rows == [[0, 0, 2, 1], [0, 1, 1, 1], [1, 0, 6, 2]]
    assert "in no mean: 1 run (lr=0,seed=1)" in caplog.text
    assert bt.load_sweep("a", "b").curves("val/loss").groupby(["lr", "seed"]).ngroups == 4


def test_over_seeds_a_job_with_children_is_one_curve():
    for seed, losses in enumerate([[1.0, 3.0], [5.0, 7.0]]):
        with open_job("s", seed, {"seed": seed}) as run:
            for fold, loss in enumerate(losses):
                with run.child(fold=fold) as child:
                    child.log({"loss": loss})
    (row,) = bt.load_sweep("s").curves("loss", over="seed").itertuples()
    assert (row.value, row.n, row.std) == (4, 2, pytest.approx(np.std([2, 6], ddof=1)))


def test_a_plot_keeps_spikes_and_names_only_what_differs():
    for job, (name, seed) in enumerate([("_a", 0), ("_a", 1), (r"$\b$", 0), (r"$\b$", 1)]):
        values = {"model.name": name, "model.depth": job // 2, "lr": 0.1, "seed": seed}
        with open_job("s", job, values) as run:
            run.define("loss", unit="nats")
            for step in range(6000):
                run.log({"loss": 41.0 if (job, step) == (0, 4321) else 1.0}, step)
    given = Figure().subplots()
    ax = bt.load_sweep("s").plot("loss", over="seed", ax=given)
    assert (ax, ax.get_xlabel(), ax.get_ylabel()) == (given, "step", "loss (nats)")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\b$", "_a"]
    assert ax.get_legend().get_title().get_text() == "mean ± std over seed (n = 2)"
    spiky = ax.lines[1].get_xydata().tolist()
    assert ([4321, 21] in spiky, len(spiky) < 6000, len(ax.collections)) == (True, True, 2)
    assert len({line.get_color() for line in ax.lines}) == 2
    ax.figure.savefig(io.BytesIO())  # it would raise if the dollar signs were read as TeX


def test_a_legend_says_which_line_has_fewer_seeds():
    jobs = [(0, 0, 1), (0, 1, 2), (1, 0, 1), (1, 1, NAN), (2, 0, 1)]
    for job, (lr, seed, loss) in enumerate(jobs):
        make_job("s", job, {"lr": lr, "seed": seed}, [3, loss])
    ax = bt.load_sweep("s").plot("val/loss", over="seed", ax=Figure().subplots())
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["lr=0", "lr=1 (n = 1 of 2)", "lr=2 (n = 1)"]


@pytest.mark.parametrize("log", [False, True])
def test_a_log_scale_leaves_out_the_half_of_a_band_that_reaches_zero_and_says_so(log):
    for seed, losses in enumerate([[1, 4], [9, 4]]):
        make_job("s", seed, {"seed": seed}, losses)
    ax = bt.load_sweep("s").plot("val/loss", over="seed", log=log, ax=Figure().subplots())
    edges = {y for x, y in ax.collections[0].get_paths()[0].vertices if x == 0}
    assert sorted(edges) == pytest.approx([5 if log else 5 - 32**0.5, 5 + 32**0.5])
    assert any("only its upper half" in text.get_text() for text in ax.texts) == log


def test_a_legend_hides_no_curve():
    for job in range(6):
        make_job("s", job, {"level": job}, [job, job])
    ax = bt.load_sweep("s").plot("val/loss")
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.y1 <= box.y0 < box.y1 <= ax.figure.bbox.y1


def test_the_command_writes_each_format(cli, generated):
    words = ("plot", generated[0], "--x", "tokens", "--over", "seed", "--json", "-o")
    assert [cli(*words, name).json["lines"] for name in ("a.pdf", "a.SVG", "a.png")] == [6] * 3
    pdf = Path("a.pdf").read_bytes()
    assert (pdf[:4], b"/Type3" in pdf) == (b"%PDF", False)
    assert ElementTree.parse("a.SVG").getroot().tag.endswith("svg")
    colors = PIL.Image.open("a.png").convert("RGB").getcolors(1 << 20)
    assert {(0, 114, 178), (213, 94, 0), (0, 158, 115)} <= {color for _, color in colors}


def test_the_command_counts_a_line_once_however_many_panels_show_it(cli):
    for job in range(3):
        make_job("s", job, {"n": job}, [job])
    out = cli("plot", "s", "--metric", "val/loss", "--metric", "speed", "-o", "a.svg").out
    assert out.startswith("Wrote a.svg: 2 panels, 3 lines, ")


def test_a_wrong_plot_names_the_fix(cli):
    make_job("s", 0, {"n": 0}, [0.5])
    assert cli("plot", "s", "-o", "a.gif").code == 2
    cli("plot", "s", "--metric", "val/los", "-o", "a.pdf").assert_refused("did you mean 'val/loss'")
    cli("plot", "s", "--x", "token", "-o", "a.pdf").assert_refused("step, epoch, elapsed")
    assert not list(Path().glob("*a.pdf*"))


def test_a_notebook_shows_tables_in_which_text_stays_text():
    make_job("s", 0, {"n": "<b>&"}, [0.5, 0.25])
    sweep = bt.load_sweep("s")
    for shown, cells in ((sweep, {"<b>&", "0.25"}), (sweep.runs[0], {"val/loss", "2", "0.25"})):
        page = ElementTree.fromstring(shown._repr_html_())
        assert cells <= {cell.text for cell in page.iter("td")}
