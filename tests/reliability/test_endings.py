"""Every way for a program to end: the status is true, and the program does as it would alone."""

import signal
import textwrap
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.reliability.processes import closed_as, curve, finish, script, trained

OPEN = "bt.Run([bt.Memory()], dir='run', close_timeout=60)"
STYLES = {
    "with": f"def main():\n  with {OPEN} as run:\n    train(run, range(3))\n{{}}\nmain()",
    "finally": f"run = {OPEN}\ntry:\n    train(run, range(3))\n{{}}\nfinally:\n    run.close()",
    "left open": f"def main():\n    run = {OPEN}\n    train(run, range(3))\n{{}}\nmain()",
}
#: The code, its status, and a part of its error.
ENDINGS = {
    "return": ("pass", "finished", None),
    "exception": ("raise OSError('no data')", "failed", "OSError: no data"),
    "exit 0": ("sys.exit(0)", "finished", None),
    "exit 3": ("sys.exit(3)", "failed", "SystemExit: 3"),
    "Ctrl-C": ("signal.raise_signal(SIGINT)", "interrupted", None),
    "SIGTERM": ("signal.raise_signal(SIGTERM); print('alive')", "preempted", "received SIGTERM"),
}
RARER_ENDINGS = {
    "exit with a message": ("sys.exit('bad flag')", "failed", "bad flag"),
    "the builtin exit": ("exit(2)", "failed", "SystemExit: 2"),
    "an imported exit": ("imported.exit(3)", "failed", "SystemExit: 3"),
    "an imported exit by another name": ("leave(3)", "failed", "SystemExit: 3"),
    "an imported exit with 0": ("leave(0)", "finished", None),
    "a raised exit": ("raise SystemExit('no data')", "unknown", "could not be seen"),
    "caught exit": ("try: sys.exit(3)\nexcept SystemExit: pass", "finished", None),
    "crash after a caught exit": ("try: sys.exit(0)\nexcept SystemExit: 1 / 0", "failed", "Zero"),
    "warning signal": ("signal.raise_signal(SIGUSR1)", "preempted", "received SIGUSR1"),
    "submitit's warning": ("signal.raise_signal(SIGUSR2)", "preempted", "received SIGUSR2"),
    "SIGKILL": ("signal.raise_signal(SIGKILL)", "killed", None),
    "os._exit": ("os._exit(0)", "killed", None),
    "swallowed Ctrl-C": (
        "try: signal.raise_signal(SIGINT)\nexcept KeyboardInterrupt: print('bye')",
        "interrupted",
        None,
    ),
    "Ctrl-C with the default action": (
        "signal.signal(SIGINT, signal.SIG_DFL); signal.raise_signal(SIGINT)",
        "interrupted",
        None,
    ),
    "handler of Ctrl-C exits 0": (
        "signal.signal(SIGINT, lambda *_: sys.exit(0)); signal.raise_signal(SIGINT)",
        "interrupted",
        None,
    ),
    "handler exits 0": (
        "signal.signal(SIGTERM, lambda *_: sys.exit(0)); signal.raise_signal(SIGTERM)",
        "preempted",
        "received SIGTERM",
    ),
    "handler raises": (
        "signal.signal(SIGUSR2, lambda *_: 1 / 0); signal.raise_signal(SIGUSR2)",
        "preempted",
        "ZeroDivisionError",
    ),
    "handler lets the signal through": (
        """
        def handler(number, frame):
            print("saving")
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        signal.signal(SIGTERM, handler); signal.raise_signal(SIGTERM); time.sleep(60)
        """,
        "preempted",
        "received SIGTERM",
    ),
    "handler calls the one before it, or exits": (
        """
        def handler(number, frame):
            before(number, frame) if callable(before) else sys.exit(7)
        before = signal.signal(SIGTERM, handler); signal.raise_signal(SIGTERM)
        """,
        "preempted",
        "received SIGTERM",
    ),
    "handler leaves the next signal to the default action": (
        """
        signal.signal(SIGTERM, lambda *_: signal.signal(SIGTERM, signal.SIG_DFL))
        signal.raise_signal(SIGTERM); time.sleep(2); print("saved")
        """,
        "preempted",
        "received SIGTERM",
    ),
    "ignored SIGTERM": (
        "signal.signal(SIGTERM, signal.SIG_IGN); signal.raise_signal(SIGTERM)",
        "finished",
        None,
    ),
    "SIGKILL after a handled SIGTERM": (
        "signal.signal(SIGTERM, lambda *_: signal.raise_signal(SIGKILL))\n"
        "signal.raise_signal(SIGTERM)",
        "killed",
        "received SIGTERM",
    ),
}
CASES = [
    *[pytest.param(s, *row, id=f"{n}, {s}") for n, row in ENDINGS.items() for s in STYLES],
    *[pytest.param("left open", *row, id=name) for name, row in RARER_ENDINGS.items()],
    pytest.param("with", "raise SystemExit(4)", "failed", "SystemExit: 4", id="raised exit"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("style", "code", "status", "error"), CASES)
def test_the_status_is_true_and_the_exit_unchanged(style, code, status, error):
    Path("imported.py").write_text("from sys import exit")
    body = STYLES[style].format(textwrap.indent(textwrap.dedent(code), "    "))
    program = script(f"import imported\nfrom sys import exit as leave\n{body}")
    alone = finish(program, env={"WITHOUT_US": "1"}, code=None)
    logged = finish(program, code=alone.code)

    def words(process):  # without the frames of tracebacks
        return [line for line in process.printed.splitlines() if not line.startswith(" ")]

    assert words(logged) == words(alone)
    history = bt.load("run")
    assert history.status == status
    assert error in history.error if error else history.error is None
    assert curve(history) == trained(range(3))
    assert closed_as("run", "memory") == (None if status == "killed" else status)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("pass", 0, "finished"),
        ("1 / 0", 0, "failed"),
        ("os.kill(os.getpid(), SIGTERM); time.sleep(200)", -signal.SIGTERM, "preempted"),
        (
            "os.kill(os.getpid(), SIGTERM); train(run, range(3, 10**9))",
            -signal.SIGTERM,
            "preempted",
        ),
    ],
)
@pytest.mark.parametrize("opening", [f"with {OPEN} as run:", f"for run in [{OPEN}]:"])
def test_a_run_on_another_thread(opening, ending, code, status):
    program = f"""
        def main():
            {opening}
                train(run, range(3))
                {ending}
        thread = threading.Thread(target=main)
        thread.start()
        thread.join()
    """
    finish(script(program), code=code)
    history = bt.load("run")
    assert history.status == closed_as("run", "memory") == status
    assert curve(history)[:3] == trained(range(3))


def test_a_sigterm_held_back_off_the_main_thread_still_ends_the_process():
    program = f"""
        def main():
            with {OPEN}:
                signal.raise_signal(SIGTERM)
            print("alive")
        threading.Thread(target=main).start()
    """
    assert "alive" not in finish(script(program), code=-signal.SIGTERM).printed
    assert bt.load("run").status == "preempted"


def test_sigterm_ends_every_open_run():
    program = "runs = [bt.Run([bt.Memory()], dir=d) for d in 'ab']; signal.raise_signal(SIGTERM)"
    finish(script(program), code=-signal.SIGTERM)
    assert [closed_as(Path(name), "memory") for name in "ab"] == ["preempted"] * 2


def test_a_generator_that_is_dropped_has_not_failed():
    def batches():
        with bt.Run(dir="run"):
            yield from range(5)

    unfinished = batches()
    next(unfinished)
    unfinished.close()
    assert bt.load("run").status == "finished"


def test_ctrl_c_stays_the_exit_whatever_the_close_imports():
    program = """
        class Importing(bt.Destination):
            def write(self, records): pass
            def close(self, status): exec("pass")  # as defining a dataclass does
        run = bt.Run([Importing()], dir="run")
        signal.raise_signal(SIGINT)
    """
    finish(script(program), code=-signal.SIGINT)
