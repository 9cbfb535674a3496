import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._compare.where import Condition
from burn_telemetry._model.naming import sweep_name
from tests.compare.making import make_job

CONFIGS = {
    "a": {"lr": 1e-3, "model": "vit", "clip": None, "amp": True, "sizes": [1, 2], "steps": 7},
    "b": {"lr": 0.01, "model": "resnet", "clip": 1, "amp": False, "sizes": [2], "version": "1.10"},
    "c": {"lr": 1e-4, "model": "a,b", "clip": 0.5, "opt": {"decay": 0.1}},
}


CONFIGS["a"] |= {"n": 1_000_000, "size": "350M"}
CONFIGS["b"] |= {"n": 2500, "size": "7B"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        for seed, (name, config) in enumerate(CONFIGS.items()):
            git = {"commit": f"{seed}e12345".ljust(40, "f"), "dirty": False}
            patch.setattr("burn_telemetry._process.provenance.git_state", lambda _, git=git: git)
            run = bt.Run(dir=root / name, name=name, config=config, tags=["baseline", "7"][:seed])
            run.log_params({"seed": seed})
            for loss in (seed / 10, 1 - seed / 10):
                run.log({"val/loss": loss})
            run.close("failed" if name == "c" else "finished")
    return root


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        (["lr>=1e-3"], "ab"),
        ([" lr < 0.001 "], "c"),
        (["lr=0.0010"], "a"),
        (["lr=interval(1e-4,1e-3)"], "ac"),
        (["model=vit,resnet"], "ab"),
        (["model!=vit"], "bc"),
        (["model='a,b'"], "c"),
        (["model=res*"], "b"),
        (["clip=null"], "a"),
        (["clip>0"], "bc"),
        (["clip=None"], "a"),
        (["amp=True"], "a"),
        (["amp=1"], "a"),
        (["amp=yes"], "a"),
        (["amp=Off"], "b"),
        (["model!=ViT"], "bc"),
        (["Model=RES*"], "b"),
        (["model='ViT'"], ""),
        (["model=vit,resnet,seed=1"], "b"),
        (["model=vit,resnet seed=1"], "b"),
        (["lr >= 1e-3 and seed = 0"], "a"),
        (["lr>1e-4;lr<0.01"], "a"),
        (["sizes=[1,2] && seed=0"], "a"),
        (["model='a,b',seed=2"], "c"),
        (["n=1M"], "a"),
        (["n>=2.5k"], "ab"),
        (["size>1B"], "b"),
        (["size=7b"], "b"),
        (["seed=002"], "c"),
        (["val/loss=90%"], "b"),
        (["val/loss<85%"], "c"),
        (["status=Failed"], "c"),
        (["duration<10h"], "abc"),
        (["duration>1h30m"], ""),
        (["started>2001/2/3"], "abc"),
        (["date>=2001-1-1 9:00", "date>=yesterday"], "abc"),
        (["date<20010203"], ""),
        (["sizes=[1, 2]"], "a"),
        (["version=1.10"], "b"),
        (["opt.decay=0.1"], "c"),
        (["opt.decay!=0.1"], "ab"),
        (["seed=range(0,3,2)"], "ac"),
        (["val/loss<0.95"], "bc"),
        (["min(val/loss)<0.15"], "ab"),
        (["status=failed"], "c"),
        (["status!=failed,killed", "lr<0.01"], "a"),
        (["tag=baseline"], "bc"),
        (["tag=7"], "c"),
        (["tag!=baseline"], "a"),
        (["commit=1e12345"], "b"),
        (["date>=2001-02-03T04:05", "date<2999"], "abc"),
        (["date<2001-02"], ""),
        (["steps=7"], "a"),
        (["run.steps=2"], "abc"),
        (["name=a,c"], "ac"),
    ],
)
def test_a_filter_picks_the_same_runs_everywhere(cli, runs, filters, names):
    flags = [word for each in filters for word in ("--where", each)]
    for words in (["ls"], ["compare", "--metric", "val/loss"]):
        rows = cli(*words, runs, *flags, "--json").json
        assert "".join(sorted(row["name"] for row in rows)) == names
        assert cli(*words, runs, *flags).code == 0
    assert cli("export", runs, *flags, "-o", "-").out.count("\n") == 1 + 2 * len(names)
    sweep = bt.load_sweep(runs, where=filters)
    assert "".join(run.name for run in sweep.runs) == names
    assert len(sweep.summary()) == len(names)


def test_a_date_stands_for_its_whole_day(cli, runs):
    day = time.strftime("%Y-%m-%d", time.localtime(cli("ls", runs, "--json").json[0]["started"]))
    found = [len(cli("ls", runs / "a", "--where", f"date{op}{day}", "--json").json) for op in "=<>"]
    assert found == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("modle=vit", "did you mean 'model'"),
        ("decay>0", "did you mean 'opt.decay'"),
        ("val/los<1", "did you mean 'val/loss'"),
        ("lr", "quote it"),
        ("lr=>1", ">="),
        ("lr>", "no value"),
        ("lr>1,2", "one value"),
        ("lr>fast", "values such as 0.001"),
        ("lr=1 or seed=2", "all conditions must hold"),
        ("seed=1,seed=2", "for either of two"),
        ("lr=0.01,sede=2", "did you mean 'seed'"),
        ("lr=0,001", "write 0.001"),
        ("n=2,500", "write 2500"),
        ("n=1,000,000", "write 1000000"),
        ("n=1m", "values such as 1000000"),
        ("n>90%", "write 90 or 0.9"),
        ("clip=true", "values such as 1"),
        ("amp=maybe", "values such as True"),
        ("model=vit|resnet", "write vit,resnet"),
        ("lr=0.01 0.001", "write 0.01,0.001"),
        ("model!=[vit,resnet]", "write vit,resnet"),
        ("seed=[0, 1]", "write 0,1"),
        ("model!=resnte", "did you mean 'resnet'"),
        ("lr>0.1<1", "two conditions"),
        ("duration<10 parsecs", "values such as"),
        ("status=faild", "failed"),
        ("date>01/02/2026", "2026-01-31"),
        ("date=2026-13-01", "2026-01-31"),
        ("sizes=[1", "']'"),
        ("sizes=" + "[" * 5000, "nested"),
        ("lr=__import__('pathlib').Path('ran').touch()", "cannot use the filter"),
        ("lr=open('ran','w')", "the functions are"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_filter_names_the_fix(cli, runs, text, words):
    cli("ls", runs, "--where", text).assert_refused(words)
    assert not Path("ran").exists()


def test_a_value_that_no_run_has_gets_a_notice(cli, runs, caplog):
    assert cli("ls", runs, "--where", "model=vti", "--json").json == []
    assert "no run has model=vti; its values are: vit, resnet" in caplog.text
    assert cli("ls", runs, "--where", "sizes=[2,1]", "--json").json == []
    assert "no run has sizes=[2,1]; its values are: [1,2], [2]" in caplog.text


def test_a_near_miss_is_refused_whatever_the_case_of_the_runs_value(cli):
    bt.Run(dir="r", name="r", config={"model": "ResNet50"}).close()
    cli("ls", "r", "--where", "model!=resnte50").assert_refused("did you mean 'ResNet50'")
    assert cli("ls", "r", "--where", "model!=resnet50", "--json").json == []
    for another in ("resnet18", "ResNet18"):
        assert len(cli("ls", "r", "--where", f"model!={another}", "--json").json) == 1


def test_a_runs_size_is_a_key(cli):
    for name, size in (("large", 3_000_000), ("small", 0)):
        bt.Run(dir=f"r/{name}", name=name).close()
        Path(f"r/{name}/weights").write_bytes(bytes(size))
    words = ("ls", "r", "--columns", "size", "--sort", "size")
    small, large = (row["columns"]["size"] for row in cli(*words, "--json").json)
    assert large - small == pytest.approx(3_000_000, abs=1000)
    assert cli(*words).row("large")[-2:] == ["3.0", "MB"]
    assert [row["name"] for row in cli(*words, "--where", "size>1mb", "--json").json] == ["large"]


def test_edit_acts_on_what_was_meant(cli):
    for seed, model in enumerate(["ResNet", "ViT", "ViT"]):
        name = f"model={model},seed={seed}"
        bt.Run(dir=f"r/{seed}", name=name, config={"model": model, "seed": seed}).close()
    cli("edit", "r", "--where", "model!=resnet", "--exclude")
    cli("edit", "r", "--where", "model=ViT,seed=2", "--tag", "joined")
    cli("edit", "r", "--where", "name=model=ViT,seed=1", "--tag", "named", "--note", "a, b=c")
    cli("edit", "r", "--where", "note=a, b=c", "--tag", "noted")
    assert [(row["excluded"], row["tags"]) for row in cli("ls", "r", "--json").json] == [
        (False, []),
        (True, ["named", "noted"]),
        (True, ["joined"]),
    ]


@given(st.text("x10=<>!,.*[]{}()'\\: %Me;|"))
def test_any_filter_gives_an_answer_or_a_message(text):
    table = {"config.x": dict(enumerate([1, "x", None, [1], {"x": 1}, float("nan")]))}
    try:
        rows = Condition(f"x{text}").holds(table, range(7))
    except bt.TelemetryError:
        rows = []
    assert set(rows) <= set(range(7))


def test_columns_and_order(cli, runs):
    words = ("ls", runs, "--columns", "lr,min(val/loss)", "--columns", "clip", "--sort", "clip")
    rows = cli(*words, "--json").json
    assert [row["name"] for row in rows] == ["c", "b", "a"]
    assert rows[0]["columns"] == {"lr": 1e-4, "min(val/loss)": 0.2, "clip": 0.5}
    assert [row["name"] for row in cli(*words, "--reverse", "--json").json] == ["b", "c", "a"]
    assert cli(*words).row("b") == ["b", "finished", "0.01", "0.1", "1"]
    cli("ls", runs, "--sort", "rl,lr").assert_refused("'rl'")
    ranked = cli("compare", runs, "--metric", "val/loss", "--columns", "seed")
    assert ranked.row("#")[:4] == ["#", "run", "seed", "best"]
    assert bt.load_sweep(runs).summary(columns="seed").seed.tolist() == [0, 1, 2]


@pytest.mark.parametrize("key", ["optim/sched", "sched@optim.sched", "optim/sched@_global_"])
def test_a_name_with_a_nested_group_is_a_filter(cli, key):
    jobs = [{"optim.lr": 0.1, key: option} for option in ("exp", "cosine/warm")]
    for job, values in enumerate(jobs):
        make_job("s", job, values, [1], name=sweep_name(values))
    for name in map(sweep_name, jobs):
        assert [row["name"] for row in cli("ls", "s", "--where", name, "--json").json] == [name]


def test_a_name_that_could_be_of_two_groups_is_refused(cli):
    make_job("s", 0, {"a/b_c": "x", "a_b/c": "x"}, [1], name="run")
    cli("ls", "s", "--where", "a_b_c=x").assert_refused("did you mean")
