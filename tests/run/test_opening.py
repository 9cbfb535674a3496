"""Opening and closing a run, and finding the open one."""

import contextlib
import inspect
import os
import pickle
import signal
import sys
import threading
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process.ranks import Launch
from burn_telemetry._run.rendezvous import Rendezvous
from tests.probes import python


class Subclass(bt.Run):
    def close(self, status=None):
        super().close(status)


@pytest.mark.parametrize("kind", [bt.Run, Subclass])
@pytest.mark.parametrize(
    ("given", "status"), [({}, "failed"), ({"status": "finished"}, "finished")]
)
def test_the_default_of_any_close_yields_to_an_exception(kind, given, status):
    run = kind(dir="run")
    with contextlib.suppress(ZeroDivisionError):
        try:
            raise ZeroDivisionError
        finally:
            run.close(**given)
    assert bt.load("run").status == status


def test_without_process_hooks_signals_and_exits_are_the_apps():
    def hooks():
        import _signal

        handlers = [_signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return sys.exit, _signal.signal, _signal.getsignal, *handlers

    before = hooks()
    with contextlib.suppress(SystemExit), bt.Run(dir="run", process_hooks=False):
        assert hooks() == before
        sys.exit(3)
    assert bt.load("run").status == "failed"


@pytest.mark.slow
def test_only_runs_with_hooks_are_closed_at_exit():
    python("bt.Run(dir='a', process_hooks=False).log({'x': 1}); bt.Run(dir='b')", check=True)
    assert (bt.load("a").status, bt.load("a").last) == ("killed", {"x": 1})
    assert bt.load("b").status == "finished"


@pytest.mark.slow
def test_a_name_that_the_locale_cannot_spell():
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    program = r"""
        assert sys.getfilesystemencoding() == "ascii" or sys.platform == "darwin"
        with bt.Run([bt.Jsonl(), bt.Console()], name="\u043e\u043f\u044b\u0442") as run:
            with run.child(part="\u00e9") as child:
                child.log({"loss": 2.0})
            run.log({"loss": 1.0})
    """
    done = python(program, env=os.environ | ascii_only)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    history = bt.load("runs/опыт")
    assert (history.name, history.status, history.last) == ("опыт", "finished", {"loss": 1.0})
    assert bt.load("runs/опыт/part=é").last == {"loss": 2.0}


def test_library_code_may_log_with_no_run_open():
    with pytest.raises(bt.TelemetryError, match="optional=True"):
        bt.current()
    with bt.current(optional=True) as nothing, nothing.child(fold=0) as child:
        child.log({"loss": 1.0}, step=3)
        assert child.log_artifact("model.pt") == Path("model.pt")
        assert child.flush()
    assert pickle.loads(pickle.dumps(nothing)) is nothing
    assert not list(Path().iterdir())
    with bt.Run(dir="run") as run:
        assert bt.current(optional=True) is run


def test_every_call_of_a_run_works_with_none_open():
    nothing = bt.current(optional=True)
    public = [name for name in dir(bt.Run) if not name.startswith("_")]
    assert "log" in public
    for name in public:
        if callable(member := getattr(nothing, name)):
            parameters = list(inspect.signature(getattr(bt.Run, name)).parameters.values())[1:]
            member(*["x" for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD])


def test_a_waiting_rank_never_looks_for_a_file_that_is_missing(monkeypatch):
    """NFS would remember the miss for up to a minute."""
    zero, one = (Rendezvous(Path(), Launch(rank, 2, group="g"), "job") for rank in (0, 1))
    read, missed, answers = Path.read_bytes, [], []

    def watched(path):
        missed.extend([] if path.exists() else [path])
        looked.set()
        return read(path)

    def decide():
        looked.clear()
        waiting.start()
        assert looked.wait(60)
        return "zero's"

    looked = threading.Event()
    waiting = threading.Thread(target=lambda: answers.append(one.agree("name", lambda: "one's")))
    monkeypatch.setattr(Path, "read_bytes", watched)
    answers.append(zero.agree("name", decide))
    waiting.join()
    assert (answers, missed) == (["zero's"] * 2, [])
