"""The page gives the answers of the commands."""

from pathlib import Path

import pytest

from burn_telemetry._compare import diff
from burn_telemetry._read.state import read_state
from burn_telemetry._read.sweep_plan import read_plan, write_plan
from tests.cli.conftest import cli  # noqa: F401
from tests.compare.generated import generate
from tests.compare.making import NAN, make_job, open_job, plan
from tests.probes import python

# ruff: noqa: F811
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_ranks_and_means_at_a_budget_are_those_of_compare(report, cli):
    generate("s", 7)
    words = ("s", "--at", "token=700", "--metric", "val/loss", "--metric", "test/acc")
    reader, rows = report(*words), cli("compare", *words, "--json").json
    assert "up to token 700" in reader.text("#heading")
    assert reader.column("run") == [row["name"] for row in rows]
    assert reader.column("#") == [str(row["rank"] or "") for row in rows]
    shown = [float(cell) for cell in reader.column("test/acc at best") if cell]
    scores = [row["metrics"]["test/acc"]["value"] for row in rows]
    assert shown == pytest.approx([score for score in scores if score is not None], rel=1e-4)
    reader.page.select_option("#over", label="seed")
    groups = [row for row in cli("compare", *words, "--over", "seed", "--json").json if "n" in row]
    means = [float(cell.split()[0]) for cell in reader.column("best (mean ± std)", "#groups")]
    assert means == pytest.approx([group["value"] for group in groups], rel=1e-4)


def test_trouble_has_all_that_ls_has_a_cause_for(report, cli):
    plan("s", [{"n": n} for n in range(3)])
    write_plan(Path("s"), read_plan(Path("s"))._replace(command=["python", "train.py", "-m"]))
    make_job("s", 0, {"n": 0}, [0.5])
    make_job("s", 1, {"n": 1}, [0.5, NAN, NAN])
    python("""
        with bt.Run(dir="s/late", name="late") as run:
            run.log({"val/loss": 0.7})
        raise OSError("no room for the model")
    """)
    reader, rows = report("s"), cli("ls", "s", "--json").json
    causes = {row["name"]: row["cause"] for row in rows if row["cause"]}
    told = dict(
        zip(reader.texts("#failures strong"), reader.texts("#failures summary"), strict=True)
    )
    assert set(told) == set(causes) == {"n=1", "n=2", "late"}
    assert all(cause in told[name] for name, cause in causes.items())
    assert reader.text("#unfinished code") == rows[2]["finish_with"]
    color = "chips => chips.map(chip => getComputedStyle(chip).color)"
    healthy, *others = reader.page.eval_on_selector_all("#leaderboard .status", color)
    assert healthy not in others

    reader.tick("n=2", "n=0")
    assert reader.text("#differences") == ""
    assert reader.text("#compared").endswith("without a config: n=2")


def test_differences_are_those_of_diff(report, cli):
    for job, (zero, one) in enumerate([(0, 1), (0.0, "1")]):
        make_job("s", job, {"n": job}, [job], config={"zero": zero, "one": one, "sizes": [zero]})
    reader = report("s")
    assert reader.texts("#differences td") == ["n", "0", "1", "one", "1", "'1'"]
    assert cli("compare", "s", "--diff").out.split()[3:] == reader.texts("#differences td")


def test_equal_logging_has_no_difference(report, cli, monkeypatch):
    def with_choices(path):
        state = read_state(path)
        file = {"name": "logger/team", "digest": "sha256:abc", "commit": path.name * 40}
        state.info.choices = {"logger": "team", "model": f"net{path.name}"}
        state.info.logging = {"files": [file]}
        return state

    monkeypatch.setattr(diff, "read_state", with_choices)
    for job in range(2):
        make_job("s", job, {"n": job}, [job])
    assert report("s").texts("#differences h3 small") == ["2 differences", *["no difference"] * 2]
    first = cli("compare", "s", "--diff", "--json").json[0]
    assert (first["values"], first["logging"]) == ({"model": "net0", "n": 0}, {})


def test_the_mean_over_seeds_is_offered_after_many_other_keys(report):
    for job in range(4):
        make_job("s", job, {**{f"k{n}": job // 2 for n in range(13)}, "seed": job % 2}, [job])
    reader = report("s")
    reader.page.select_option("#over", label="seed")
    assert reader.column("n", "#groups") == ["2", "2"]


def test_filters_and_searches_take_what_the_cells_show(report):
    jobs = [("resnet", 0.001, 0.94351), ("resnet", 0.0015, 0.95549), ("vit", 0.001, 0.9)]
    for job, (model, lr, accuracy) in enumerate(jobs):
        with open_job("s", job, {"optim.lr": lr, "model": model}, name=f"r{job}") as run:
            run.define("acc", goal="max", format=".1%")
            run.log({"acc": accuracy})
    reader = report("s")
    for typed in ("model=resnet lr=0.001", "LR = 1e-3, model=res", "optim.lr=0.001,model=resnet"):
        reader.page.fill("#search", typed)
        assert reader.column("run") == ["r0"], typed
    for typed in ("lr=0.0015,1e-3 model=*net", "model!=vit,mlp", "model=r*t, lr=0.001,0.0015"):
        reader.page.fill("#search", typed)
        assert reader.column("run") == ["r1", "r0"], typed
    reader.page.fill("#search", "")
    assert reader.column("best acc") == ["95.5%", "94.4%", "90.0%"]
    reader.page.select_option("#add-filter", label="best acc")
    for end, bound in (("from", "94.4"), ("to", "95.5%")):
        reader.settled().get_by_label(end, exact=True).fill(bound)
        reader.page.keyboard.press("Enter")
    assert reader.column("run") == ["r1", "r0"]
