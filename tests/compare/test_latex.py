"""`--format latex`."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from burn_telemetry._compare.latex import escaped, measurement
from tests.cli.conftest import cli  # noqa: F401
from tests.compare.making import NAN, make_job, open_job

# ruff: noqa: F811


def test_a_table_of_groups_has_the_best_of_each_column_in_bold(cli):
    scores = {"res_net": [(0.30, 0.912), (0.32, 0.934)], "[50%]": [(0.1, 0.80), (0.2, 0.81)]}
    for job, (model, seed) in enumerate((model, seed) for model in scores for seed in (0, 1)):
        with open_job("s", job, {"model": model, "seed": seed}) as run:
            run.define("val_loss", goal="min")
            run.define("acc", goal="max", format=".2%")
            run.log(dict(zip(("val_loss", "acc"), scores[model][seed], strict=True)))
    words = ("--metric", "val_loss", "--metric", "acc", "--format", "latex")
    out = cli("compare", "s", *words, "--over", "seed").out
    assert [line for line in out.splitlines() if not line.startswith("%")] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"model & val\_loss $\downarrow$ & acc $\uparrow$ & $n$ \\",
        r"\midrule",
        r"{[}50\%{]} & \textbf{0.15 $\pm$ 0.07} & 80.5 $\pm$ 0.7\% & 2 \\",
        r"res\_net & 0.310 $\pm$ 0.014 & \textbf{92.3 $\pm$ 1.6\%} & 2 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert r"{[}50\%{]} & 0 & \textbf{0.1} & 80.00\% \\" in cli("compare", "s", *words).out
    assert r"model=res\_net,seed=0 & finished & " in cli("ls", "s", "--format", "latex").out


def test_a_group_shows_the_seeds_that_it_lost_and_a_divergence(cli):
    for lr, (loss, end) in enumerate([(0.5, "finished"), (0.5, "failed"), (NAN, "finished")]):
        make_job("s", 2 * lr, {"lr": lr, "seed": 0}, [1 + lr])
        make_job("s", 2 * lr + 1, {"lr": lr, "seed": 1}, [1, loss], end)
    words = ("compare", "s", "--over", "seed", "--format", "latex")
    *rows, _, note, _ = cli(*words).out.partition("\\midrule\n")[2].splitlines()
    sizes = [row.rpartition(" & ")[2] for row in rows]
    assert sizes == [r"2 \\", r"1 of 2 \\", r"1 of 2$^\dagger$ \\"]
    assert note.startswith(r"\multicolumn{3}{l}{\footnotesize $^\dagger$Ranked lower, as a run div")
    assert "dagger" not in cli(*words, "--top", "2").out


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (12345.6, 432.1, r"12300 $\pm$ 400"),
        (-0.98765, 0.0996, r"$-$0.99 $\pm$ 0.10"),
        (-0.001, 0.5, r"0.0 $\pm$ 0.5"),
        (1.2345e-7, 4e-9, r"(1.23 $\pm$ 0.04)$\times 10^{-7}$"),
        (0.123456, 0.0, "0.1235"),
    ],
)
def test_a_value_is_rounded_to_its_uncertainty(value, spread, text):
    assert measurement(value, spread, None, True) == text


@given(st.text(st.sampled_from("\\{}$&#%_^~<>|[]*`'\"-a \n\x1bé±β中😀")))
def test_no_text_is_left_that_tex_would_obey(text):
    ours = r"\\[#$%&_{}]|\\text[a-z]+\{(\\char34)?\}|\$\\[a-z]+\$|\{[][*]?\}"
    assert re.fullmatch(r"[\w +é-]*", re.sub(ours, "", escaped(text)), re.ASCII)
    assert "_" not in escaped(text).replace(r"\_", "")
