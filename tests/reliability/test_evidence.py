"""`finished` needs evidence: after a signal, for a run left open, and from afar."""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._process import heartbeat
from burn_telemetry._run import internal
from tests.probes import notices
from tests.reliability.processes import closed_as, finish, script, start

TERM, INT, USR1 = signal.SIGTERM, signal.SIGINT, signal.SIGUSR1


@pytest.fixture
def handled():
    before = {number: signal.signal(number, lambda *_: None) for number in (TERM, INT, USR1)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def printed(capsys):
    def command(*words):
        capsys.readouterr()
        main(list(words))
        return " ".join(capsys.readouterr().out.split())

    return command


@pytest.mark.usefixtures("handled")
@pytest.mark.parametrize(
    ("number", "plan", "steps", "status"),
    [
        (TERM, 1000, range(20), "preempted"),
        (TERM, None, range(20), "preempted"),
        (INT, 1000, range(20), "interrupted"),
        (USR1, 1000, range(20), "preempted"),
        (USR1, None, range(20), "finished"),
        (TERM, 20, range(20), "finished"),
        (INT, 20, range(1, 21), "finished"),
        (USR1, 11, range(11), "finished"),
        (TERM, 1000, range(998), "preempted"),
        (TERM, 1000, range(0, 1000, 10), "finished"),
        (TERM, 1000, range(0, 990, 10), "preempted"),
        (TERM, 100, range(0, 100, 10), "preempted"),
        (TERM, 5, range(20), "preempted"),  # its steps are not those of its plan
    ],
)
def test_after_a_signal_only_the_plan_shows_that_a_run_finished(number, plan, steps, status):
    with bt.Run(dir="run") as run:
        run.expect(steps=plan)
        for step in steps:
            run.log({"loss": 1.0}, step)
            if step == 10:
                signal.raise_signal(number)
    assert bt.load("run").status == status


@pytest.mark.usefixtures("handled")
@pytest.mark.parametrize("counting", ["end_epoch", "from 0", "from 1"])
@pytest.mark.parametrize(
    ("steps", "status"), [(8, "preempted"), (11, "preempted"), (12, "finished")]
)
def test_a_plan_of_epochs_is_reached_when_the_last_is_whole(counting, steps, status):
    with bt.Run(dir="run") as run:
        run.expect(epochs=3)
        for step in range(steps):
            epoch = None if counting == "end_epoch" else step // 4 + (counting == "from 1")
            run.log({"loss": 1.0}, step, epoch=epoch)
            if epoch is None and step % 4 == 3:
                run.end_epoch()
        signal.raise_signal(USR1)
    assert bt.load("run").status == status


@pytest.mark.usefixtures("handled")
def test_a_run_that_goes_on_without_a_plan_is_told_how_to_be_ranked(caplog):
    for folder in ("unsaid", "said", "framework"):
        with bt.Run(dir=folder) as run:
            signal.raise_signal(TERM)
            for _ in range(5):
                run.log({"loss": 1.0})
            if folder == "said":
                run.close("finished")
            elif folder == "framework":
                internal.note_plan_reached(run)
    found = [bt.load(folder).status for folder in ("unsaid", "said", "framework")]
    assert found == ["preempted", "finished", "finished"]
    (notice,) = notices(caplog)
    assert "run.expect" in notice


@pytest.mark.usefixtures("handled")
def test_an_exception_long_after_a_signal_fails_the_run():
    with contextlib.suppress(OSError), bt.Run(dir="run") as run:
        signal.raise_signal(TERM)
        for _ in range(5):
            run.log({"loss": 1.0})
        raise OSError
    assert bt.load("run").status == "failed"


@pytest.mark.usefixtures("handled")
def test_a_fold_that_is_opened_on_the_way_out_is_not_finished():
    with bt.Run(dir="run") as run:
        signal.raise_signal(TERM)
        with run.child(fold=1) as fold:
            fold.log({"loss": 1.0})
    assert bt.load(fold.dir).status == "preempted"


@pytest.mark.usefixtures("handled")
@pytest.mark.parametrize(("steps", "status"), [(2, "preempted"), (3, "finished")])
def test_a_rank_that_logs_no_steps_leaves_the_status_to_rank_zero(monkeypatch, steps, status):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        with bt.Run(dir="run") as run:
            run.expect(steps=3)
            signal.raise_signal(USR1)
            for _ in range(0 if rank else steps):
                run.log({"loss": 1.0})
    assert bt.load("run").status == status


@pytest.mark.slow
def test_a_fatal_signal_after_the_plan_leaves_the_run_finished_and_is_named(printed):
    program = """
        with bt.Run([bt.Memory()], dir="run") as run:
            run.expect(steps=3)
            train(run, range(3))
            signal.raise_signal(SIGTERM)
    """
    finish(script(program), code=-TERM)
    assert bt.load("run").status == closed_as("run", "memory") == "finished"
    assert "received SIGTERM" in printed("why", "run")


@pytest.mark.slow
def test_runs_left_open_where_an_error_may_have_been_caught_are_unknown():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        def job(name):
            run = bt.Run(dir=name)
            run.expect(steps=3 if name == "complete" else None)
            train(run, range(3))
            assert name == "closed"
            run.close()
        ThreadPoolExecutor().submit(job, "pooled").exception()
        for name in ("caught", "closed", "complete"):
            try:
                job(name)
            except AssertionError:
                pass
        bt.Run(dir="plain")
    """
    finish(script(program))
    found = [bt.load(name).status for name in ("pooled", "caught", "closed", "complete", "plain")]
    assert found == ["unknown", "unknown", "finished", "finished", "finished"]


@pytest.mark.slow
def test_an_exit_that_was_looked_up_before_the_run_opened_is_unknown():
    program = """
        import atexit
        def main():
            atexit.register(bt.Run(dir="run").close)
            return 1
        sys.exit(main())
    """
    finish(script(program), code=1)
    assert bt.load("run").status == "unknown"


@pytest.mark.slow
def test_cells_of_a_real_ipython():
    program = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(user_ns={"bt": bt, "train": train})
        def cell(code):
            shell.run_cell(code)
            return {path.name: bt.load(path).status for path in Path("out").iterdir()}

        job = "run = bt.Run(dir='out/{0}')\\ntrain(run, range(3))\\n{1}\\nrun.close()"
        assert cell(job.format("a", "1 / 0")) == {"a": "failed"}
        assert cell(job.format("b", "")) == {"a": "failed", "b": "finished"}
        assert bt.current(optional=True).id == ""
        assert "ZeroDivisionError" in bt.load("out/a").error

        assert cell(job.format("again", "raise KeyboardInterrupt"))["again"] == "interrupted"
        assert cell(job.format("again", ""))["again"] == "finished"
        assert len(bt.load("out/again").attempts) == 2

        cell("run = bt.Run(dir='out/cells')")
        cell("train(run, range(3))")
        assert cell("a_typo")["cells"] == "running"
        assert cell("train(run, range(3, 5)); 1 / 0")["cells"] == "failed"
        assert cell("train(run, range(5, 9))")["cells"] == "running"
        assert cell("run.close()")["cells"] == "finished"

        cell("run = bt.Run(dir='out/closed')")
        cell("train(run, range(3)); 1 / 0")
        assert cell("run.close()")["closed"] == "failed"

        Path("script.py").write_text("import burn_telemetry as bt; bt.Run(dir='out/file'); 1 / 0")
        assert cell("%run script.py")["file"] == "failed"
        print("all cells have run")
    """
    assert "all cells" in finish(script(program), env={"IPYTHONDIR": "ipython"}).printed
    assert bt.load("out/file").status == "failed"


HYDRA_JOB = """
    import hydra
    @hydra.main(version_base=None)
    def main(cfg):
        with bt.start(cfg) as run:
            train(run, range(3))
        if cfg.after == "raise":
            raise OSError("no room for the model")
        if cfg.after == "kill":
            signal.raise_signal(SIGKILL)
    main()
"""


@pytest.mark.slow
def test_a_job_of_a_sweep_that_fails_after_its_run_is_in_trouble(printed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    words = ["-m", "+logger=jsonl", "+after=nothing,raise", "hydra.sweep.dir=sweep"]
    finish(script(HYDRA_JOB), *words, code=1)
    assert [bt.load(f"sweep/{job}").status for job in (0, 1)] == ["finished"] * 2
    assert "No trouble" in printed("why", "sweep/0")
    assert not list(Path("sweep/0/journal").glob("*.job"))
    assert "no room for the model" in printed("why", "sweep/1")
    assert printed("ls", "sweep").count("no room for the model") == 1


@pytest.mark.slow
def test_a_single_job_that_is_killed_after_its_run_is_in_trouble(printed):
    finish(script(HYDRA_JOB), "+after=kill", "hydra.run.dir=run", code=-signal.SIGKILL)
    assert "killed after the run had closed" in printed("why", "run")
    assert "killed after the run had closed" in printed("ls", "run", "--json")


@pytest.mark.slow
def test_a_script_that_raises_after_its_last_run_is_in_trouble(printed):
    program = """
        for name in ("first", "last"):
            with bt.Run(dir=name, config={"password": "s3cr3t-word"}):
                pass
        raise OSError("s3cr3t-word is wrong")
    """
    finish(script(program), code=1)
    assert "No trouble" in printed("why", "first")
    assert "OSError: *** is wrong" in printed("why", "last")


def from_afar(monkeypatch):
    """Two minutes later, on another machine."""
    monkeypatch.setattr(heartbeat, "machine", lambda: "elsewhere")
    now = heartbeat.time.time
    monkeypatch.setattr(heartbeat.time, "time", lambda: now() + 120)


@pytest.mark.slow
def test_a_run_out_of_reach_is_last_seen(printed, monkeypatch):
    program = "run = bt.Run(dir='run'); train(run, range(3)); print('ready'); time.sleep(1000)"
    with start(script(program)) as process:
        process.until_printed("ready")
        shutil.copytree("run", "copy")
    assert "SIGKILL" in printed("why", "run")
    with monkeypatch.context() as patch:
        from_afar(patch)
        for folder, status in (("run", "killed"), ("copy", "running")):
            (listed,) = json.loads(printed("ls", folder, "--json"))
            assert (listed["status"], listed["cause"][:15]) == (status, "last seen at 20")
            assert "last seen at 20" in printed("why", folder)
            assert "SIGKILL" not in printed("why", folder)
        with bt.Run(dir="copy") as run:
            assert run.id == bt.load("run").id


@pytest.mark.slow
def test_a_copy_on_the_same_machine_is_not_killed_by_the_end_of_its_original():
    program = "with bt.Run(dir='run'): print('ready'); await_file('copied')"
    with start(script(program)) as process:
        process.until_printed("ready")
        shutil.copytree("run", "copy")
        Path("copied").touch()
        process.wait()
    history = bt.load("copy")
    assert (history.status, history.error[:12]) == ("running", "last seen at")


@pytest.mark.slow
def test_the_copy_of_a_live_sweep_is_running_when_last_seen(printed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    program = HYDRA_JOB.replace("train(run, range(3))", "print('ready'); time.sleep(1000)")
    words = ["-m", "+logger=jsonl", "+after=nothing", "hydra.sweep.dir=sweep"]
    with start(script(program), *words) as process:
        process.until_printed("ready")
        shutil.copytree("sweep", "copy")
    with monkeypatch.context() as patch:
        from_afar(patch)
        listing = printed("ls", "copy")
    assert "last seen at" in listing
    assert "1 running" in listing
    assert "killed" not in listing
