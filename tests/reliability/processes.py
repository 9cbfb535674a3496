"""Real processes to end in every way, none of which outlives its test."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import psutil

import burn_telemetry as bt
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._read.state import find_runs
from tests.probes import wait_for

APP = Path(__file__).parent / "app" / "train.py"
PRELUDE = """\
import os, signal, sys, threading, time
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2

if os.environ.get("WITHOUT_US"):
    class Nothing:
        __getattr__ = __call__ = __enter__ = lambda self, *args, **kwargs: self
        __exit__ = lambda self, *args: None
    bt = Nothing()
else:
    import burn_telemetry as bt

def train(run, steps):
    for step in steps:
        run.log({"loss": step / 2}, step=step)

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


class Process:
    def __init__(self, command, env, cwd):
        self._output = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115 (it lives as we do)
        self._mark = os.urandom(8).hex()
        # A shell that runs the tests in the background has them ignore Ctrl-C, and children too.
        ignoring = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", "STARTED_BY": self._mark, **env},
                cwd=cwd,
                start_new_session=True,
            )
        finally:
            signal.signal(signal.SIGINT, ignoring)
        self.pid = self._child.pid

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self._child.kill()
        self._child.wait()
        # Launchers start their workers in sessions of their own, so those are known by the mark.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("STARTED_BY") == self._mark:
                    process.kill()
        self.printed = self.output()
        self._output.close()
        if kind is not None:
            print(self.printed)

    def output(self):
        return Path(self._output.name).read_text(errors="replace")

    def running(self):
        return self._child.poll() is None

    def until(self, condition, timeout=240):
        wait_for(lambda: condition() or not self.running(), timeout)
        assert condition(), "the process ended first"

    def until_printed(self, text):
        self.until(lambda: text in self.output())

    def send(self, number):
        self._child.send_signal(number)

    def wait(self):
        self.code = self._child.wait(280)
        return self.code


def script(code, name="train.py"):
    path = Path(name).absolute()
    path.write_text(PRELUDE + textwrap.dedent(code))
    return path


def start(*arguments, env=None, cwd=None):
    """Starts Python with these arguments. Use it as a context manager."""
    return Process([sys.executable, *arguments], env or {}, cwd)


def finish(*arguments, code=0, **options):
    """Runs Python to its end, which `code` must match unless it is None."""
    with start(*arguments, **options) as process:
        process.wait()
        assert code in (None, process.code), f"it exited with {process.code}"
    return process


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def the_run():
    """The folder of the only run below the test's own."""
    (folder,) = find_runs(Path())
    return folder


def curve(history, name="loss"):
    series = history.series(name)
    return list(zip(series.step.tolist(), series.value.tolist(), strict=True))


def trained(steps):
    """What the prelude's `train` logs."""
    return [(step, step / 2) for step in steps]


def closed_as(run_dir, key, rank=0):
    """The status that a destination was closed with."""
    cursors = Cursor.stored(RunFolder(Path(run_dir)))
    return {(cursor.key, cursor.rank): cursor.progress.closed for cursor in cursors}.get(
        (key, rank)
    )


def checkpoints():
    """How many jobs or ranks of the app have come to wait."""
    return len(list(Path().glob("checkpoint-*")))


def statuses():
    """Those of the app's sweep, by job."""
    runs = sorted(bt.load_sweep("sweep").runs, key=lambda run: run.name)
    return [run.status for run in runs]
