import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._journal import code
from burn_telemetry._process import provenance
from tests.compare.making import make_job
from tests.journal.test_code import commit, git, write
from tests.programs import program, python

DIGITS = Path(__file__).parents[2] / "examples/digits"


@pytest.fixture
def start(monkeypatch):
    """Opens a run as a new process in `repo` would."""
    monkeypatch.setattr(provenance, "app_folder", lambda: os.path.abspath("repo"))

    def start(name, **options):
        provenance.git_state.cache_clear()
        code._snapshot.cache_clear()
        bt.Run(dir=name, name=name, **options).close()

    return start


def tree(root):
    files = (p for p in Path(root).rglob("*") if ".git" not in p.parts and not p.is_dir())
    return {
        str(p.relative_to(root)): (p.is_symlink(), os.access(p, os.X_OK), p.read_bytes())
        for p in files
    }


def test_verify_finds_saved_code_that_is_damaged(cli, start):
    commit({"a.py": "1\n"})
    write({"a.py": "2\n"})
    start("run")
    assert cli("verify", "run").code == 0
    os.truncate(next(Path("run/journal").glob("code-*")), 20)
    found = cli("verify", "run")
    assert (found.code, "uncommitted code is lost" in found.out) == (1, True)


def test_every_kind_of_change_is_rebuilt_after_it_is_gone(cli, start):
    commit({"a.py": "1\n2\n3\n", "gone.py": "", "old name.py": "x\n", "run.sh": "", "é.bin": ""})
    write({"a.py": "1\r\ntwo\n3", "pkg/staged.txt": "new\n", "loose.py": "loose\n"})
    Path("repo/é.bin").write_bytes(bytes(range(256)))
    Path("repo/gone.py").unlink()
    Path("repo/run.sh").chmod(0o755)
    Path("repo/link").symlink_to("a.py")
    git("mv", "old name.py", "new name.py")
    git("add", "pkg", "link")
    start("all", save_code="all")
    start("changes")
    expected, hook = tree("repo"), Path("repo/.git/hooks/post-checkout")
    git("reset", "--hard")
    commit({"a.py": "later\n"})
    hook.write_text(f"#!/bin/sh\ntouch {os.path.abspath('ran')}\n")
    hook.chmod(0o755)

    answer = cli("reproduce", "all", "-o", "one", "--json").json
    assert (tree("one"), answer["not_restored"], answer["packages"]) == (expected, [], {})
    assert "loose.py: it is untracked" in cli("reproduce", "changes", "-o", "two").out
    assert set(expected) - set(tree("two")) == {"loose.py"}
    assert "gone.py" in bt.load_sweep("all").reproduce("three").restored
    assert not Path("ran").exists()
    cli("reproduce", "all", "-o", "one").assert_refused("not empty")


def test_the_code_in_a_submodule_tells_runs_apart_and_is_rebuilt(cli, start):
    commit({"net.py": "depth = 1\n"}, "lib")
    commit({"a.py": ""})
    git("-c", "protocol.file.allow=always", "submodule", "add", "../lib", "third/lib")
    commit({})
    start("clean")
    for name in ("two", "three"):
        write({"third/lib/net.py": f"depth = '{name}'\n"})
        start(name)
    git("commit", "-am", "three", cwd="repo/third/lib")
    start("moved")
    git("checkout", "HEAD~", cwd="repo/third/lib")
    names = {"clean": "1", "two": "'two'", "three": "'three'", "moved": "'three'"}
    assert len({bt.load(name).environment["code"].get("changes") for name in names}) == 4
    for name, depth in names.items():
        assert cli("reproduce", name, "-o", f"{name}-again", "--json").json["not_restored"] == []
        assert Path(f"{name}-again/third/lib/net.py").read_text() == f"depth = {depth}\n"


def test_relative_inputs_are_found_and_outputs_are_left_alone(cli):
    app = """
import sys, pathlib, burn_telemetry as bt
given = dict(word.split("=") for word in sys.argv[1:]) | {"data": "data"}
with bt.Run(dir="run", config=given):
    read = [pathlib.Path(path).read_text() for path in (given["start"], given["up"], "data/x")]
    pathlib.Path(given["out"]).mkdir(exist_ok=True)
    import time; time.sleep(0.05)  # file times are coarser than the clock
    pathlib.Path(given["out"], "read").write_text("".join(read))
"""
    commit({"app.py": app})
    write({"sweep/0/weights": "w", "data/x": "x", "../common": "s", "results/old": ""})
    python("app.py", "start=sweep/0/weights", "up=../common", "out=results", cwd="repo")
    answer = cli("reproduce", "repo/run", "-o", "far/away", "--json").json
    assert answer["linked"] == ["data", "sweep/0/weights"]
    program("sh", "-c", answer["command"])
    assert Path("far/away/results/read").read_text() == "wsx"
    assert not Path("far/away/results/old").exists()


def test_it_says_what_it_lacks(cli, start, monkeypatch):
    Path("repo").mkdir()
    start("no-git")
    cli("reproduce", "no-git", "-o", "out").assert_refused("no git commit")
    commit({"a.py": "1\n"})
    write({"a.py": "2\n"})
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "_packages", lambda: {"numpy": "0.1"})
        start("r", save_code="none")
    shutil.move("repo", "moved")
    cli("reproduce", "r", "-o", "out").assert_refused("--repo")
    assert not Path("out").exists()
    answer = cli("reproduce", "r", "-o", "out", "--repo", "moved")
    assert "uncommitted changes: the run stored none" in answer.out
    assert answer.row("numpy")[1] == "0.1"


def test_a_stored_path_cannot_lead_out_of_the_new_folder(cli, start):
    commit({"a.py": "1\n"})
    write({"a.py": "2\n"})
    start("r")
    (stored,) = Path("r/journal").glob("code-*")
    paths = ["../escaped", os.path.abspath("escaped"), "up/escaped", ".git/escaped"]
    files = [{"path": "up", "link": ".."}, *({"path": path, "pieces": ["x"]} for path in paths)]
    data = json.dumps([file | {"tracked": True, "digest": "d"} for file in files])
    stored.write_bytes(gzip.compress(data.encode()))
    assert len(cli("reproduce", "r", "-o", "out", "--json").json["not_restored"]) == 4
    assert not Path("escaped").exists()


def test_diff_shows_the_lines_of_code_that_differ(cli, start):
    commit({"a.py": "depth = 1\n", "b.py": "width = 1\n"})
    write({"a.py": "depth = 2\n"})
    start("one")
    commit({"a.py": "depth = 1\n", "b.py": "width = 8\n"})
    start("two")
    lines = cli("compare", "one", "two", "--diff").out.splitlines()
    assert {"-depth = 2", "+depth = 1", "-width = 1", "+width = 8"} <= set(lines)
    first, second = cli("compare", "one", "two", "--diff", "--json").json
    assert set(first["code"]) - set(second["code"]) == {"code a.py"}
    assert ("code", "commit") in bt.load_sweep(".").diff().index


def test_an_edit_to_an_untracked_module_is_not_averaged_in_silence(cli, monkeypatch):
    commit({"a.py": ""})
    monkeypatch.setattr(provenance, "app_folder", lambda: os.path.abspath("repo"))
    monkeypatch.setattr(code, "_loaded_files", lambda root: {"model.py"})
    for seed in range(2):
        write({"model.py": f"depth = {seed}"})
        code._snapshot.cache_clear()
        make_job("s", seed, {"seed": seed}, [0.5])
    assert "different code" in cli("compare", "s", "--over", "seed").out
    assert "model.py" in cli("compare", "s", "--diff").out


FINE_TUNE = """
import sys, torch
import burn_telemetry as bt
with bt.Run(dir="tuned") as run:
    weights = torch.load(run.use_artifact(sys.argv[1]))
    run.log({"tensors": len(weights)})
"""


@pytest.mark.slow
def test_the_whole_way_from_a_broken_sweep_to_the_same_numbers(cli):
    shutil.copytree(DIGITS, "repo", ignore=shutil.ignore_patterns("__pycache__", "*run", "outputs"))
    commit({})
    source, outage = Path("repo/train.py").read_text(), Path("outage").absolute()
    assert source.count("momentum=0.9") == source.count("        step, best = ") == 1
    fault = f"        assert not (cfg.seed and __import__('os').path.exists({str(outage)!r}))\n"
    source = source.replace("        step, best = ", f"{fault}        step, best = ")
    write({"train.py": source.replace("momentum=0.9", "momentum=0.5")})
    outage.touch()
    sweep = ("-m", "lr=0.001,0.1", "seed=0,1", "epochs=1", "logger=none", "hydra.sweep.dir=../s")
    python("train.py", *sweep, cwd="repo", code=1)
    assert len(cli("ls", "s", "--where", "status=failed", "--json").json) == 2

    outage.unlink()
    program("sh", "-c", cli("ls", "s").out.partition(" left: ")[2])
    assert len(cli("ls", "s", "--where", "status=finished", "--json").json) == 4
    ranking = ("compare", "s", "--metric", "val/accuracy", "--metric", "val/loss")
    table = cli(*ranking, "--over", "seed", "--format", "markdown").out
    assert ("95% interval" in table, "Winner: lr=0.1\n" in table) == (True, True)
    winner = cli(*ranking, "--where", "lr>=1e-2", "--json").json[0]

    python("-c", FINE_TUNE, Path(winner["dir"], "artifacts/best"))
    (used,) = cli("show", "tuned", "--json").json["inputs"]
    assert (used["run"], used["run_id"]) == (winner["name"], winner["id"])

    git("checkout", ".")
    command = cli("reproduce", winner["dir"], "-o", "again", "--json").json["command"]
    program("sh", "-c", f"{command} hydra.run.dir=../same")
    for name in ("train/loss", "val/accuracy"):
        first, again = (bt.load(path).series(name).value for path in (winner["dir"], "same"))
        assert first.tolist() == again.tolist()
