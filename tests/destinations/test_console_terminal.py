"""The live display: a real process on a pseudo-terminal, and an emulator of what one would see."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import textwrap
import time

import pyte
import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
import logging, os, sys
import burn_telemetry as bt
logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
pause = sys.stdin.readline
"""


class Terminal:
    def __init__(self, code, columns=90, lines=12, **variables):
        self.output = b""
        self._screen = pyte.HistoryScreen(columns, lines, history=5000)
        self._emulator = pyte.ByteStream(self._screen)
        self._fd, own = pty.openpty()
        fcntl.ioctl(own, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        env = {name: value for name, value in os.environ.items() if "COLOR" not in name}
        env |= {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8", **variables}
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=own, stderr=own, env=env
        )
        os.close(own)

    @property
    def lines(self):
        """All that is not blank, with what has scrolled off the top."""
        columns = range(self._screen.columns)
        gone = ["".join(line[x].data for x in columns) for line in self._screen.history.top]
        return [line.rstrip() for line in (*gone, *self._screen.display) if line.strip()]

    def see(self, pattern):
        deadline = time.monotonic() + 120
        while not re.search(pattern, "\n".join(self.lines)):
            if not self._read() or time.monotonic() > deadline:
                pytest.fail("\n".join([f"{pattern} never showed:", *self.lines]))

    def go_on(self):
        os.write(self.process.stdin.fileno(), b"\n")

    def finish(self):
        self.process.stdin.close()
        while self._read():
            pass
        self.process.wait()
        # On a busy machine, closing takes long enough to show its progress.
        return [line for line in self.lines if "delivering" not in line]

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        os.close(self._fd)

    def _read(self):
        data = b""
        if not select.select([self._fd], [], [], 1)[0]:
            return True
        with contextlib.suppress(OSError):  # how Linux says that the other end is closed
            data = os.read(self._fd, 1 << 16)
        self.output += data
        self._emulator.feed(data)
        return bool(data)


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:
        yield lambda *a, **k: stack.enter_context(contextlib.closing(Terminal(*a, **k)))


TRAINING = """
with bt.Run([bt.Console()], dir="run", name="demo") as run:
    run.expect(steps=8)
    run.define("loss", format=".2f", unit="nat")
    for step in range(4):
        run.log({"loss": step, "[red]\\u03bb\\x1b[2J": 1}, epoch=2, counters={"sample": 32 * step})
    pause()
"""


def after_start(lines):
    """Without the start line, whose folder may wrap."""
    return lines[
        next(n for n, line in enumerate(lines) if line.startswith("epoch") or line == "0") :
    ]


def test_the_display_and_what_it_leaves_behind(terminal):
    screen = terminal(TRAINING)
    screen.see(r"epoch 2  step 3/8  [━╸╺]+  50%  \S+ samples/s  \d+:\d\d  \d+:\d\d left")
    screen.see(r"loss +3\.00 nat +avg 1\.50\n\[red\]λ\\x1b\[2J +1 +avg 1")
    assert re.search(rb"\x1b\[[\d;]*m", screen.output), "it is in colour"
    values, end = after_start(screen.finish())
    assert values.startswith(r"epoch 2 | step 3 | loss 3.00 nat | [red]λ\x1b[2J 1 |")
    assert end.startswith("run demo finished")


def test_no_colour_and_ascii_only(terminal):
    screen = terminal(TRAINING, NO_COLOR="1", PYTHONIOENCODING="ascii")
    screen.see(r"step 3/8  -+ +50%(.|\n)*\[red\]\\u03bb")
    screen.finish()
    assert screen.output.isascii()
    assert not re.search(rb"\x1b\[[\d;]*m", screen.output)


def test_a_dumb_terminal_gets_plain_lines(terminal):
    screen = terminal(TRAINING, TERM="dumb")
    assert screen.finish()[-1].startswith("run demo finished")
    assert b"\x1b" not in screen.output


def test_it_fits_a_small_terminal_and_a_kill_leaves_that_usable(terminal):
    screen = terminal(
        """
        run = bt.Run([bt.Console()], dir="run")
        run.log({f"metric/{n}": n for n in range(500)})
        pause()
        """,
        columns=24,
        lines=10,
    )
    screen.see(r"epoch 0  step 0.*\nmetric/0 0\nmetric/1 1\n498 more$")
    screen.process.kill()
    screen.finish()
    cursor = screen._screen.cursor
    assert (cursor.hidden, cursor.x, screen._screen.margins) == (False, 0, None)
    assert not screen._screen.display[cursor.y].strip()


def test_the_programs_own_output_is_neither_lost_nor_garbled(terminal):
    screen = terminal(
        """
        import multiprocessing
        with bt.Run([bt.Console()], dir="run", name="demo") as run:
            run.log({"loss": 0})
            pause()
            for n in range(60):
                run.log({"loss": n})
                [print, logging.info, lambda x: print(x, file=sys.stderr)][n % 3](n)
                run.flush()
            pause()
            os.write(1, b"60\\n")
            run.log({"loss": 60})
            pause()
            child = multiprocessing.get_context("fork").Process(target=print, args=[61])
            child.start()
            child.join()
        assert "write" not in vars(sys.stdout) and sys.stdout is sys.__stdout__
        """
    )
    for loss in (0, 59, 60):
        screen.see(rf"\nloss {loss}\b")
        assert sum(line.startswith("epoch 0  step") for line in screen.lines) <= 1
        screen.go_on()
    lines = after_start(screen.finish())
    assert [line for line in lines if not line.startswith("epoch 0 | ")][:-1] == [
        *map(str, range(62))
    ]
    assert lines[-2].startswith("epoch 0 | step 61 | loss 60")
    assert screen.process.returncode == 0


def test_it_yields_to_tqdm_and_comes_back(terminal):
    screen = terminal(
        """
        import tqdm
        with bt.Run([bt.Console(every=0)], dir="run") as run:
            for _ in tqdm.trange(1, desc="outer"):
                for _ in tqdm.trange(1, desc="inner", leave=False):
                    run.log({"loss": 1})
                    pause()
            pause()
        """
    )
    screen.see(r"\nepoch 0 \| step 0 \| loss 1 \| \d+:\d\d\nouter: .*\ninner: .*$")
    screen.go_on()
    screen.see(r"\| loss 1 \| \d+:\d\d\nouter: 100%.*\nepoch 0  step 0.*\nloss 1$")


def test_it_yields_to_a_line_of_the_programs_own_and_to_a_prompt(terminal):
    screen = terminal(
        """
        import time, tty
        with bt.Run([bt.Console(every=0)], dir="run") as run:
            print("loading...", end="", flush=True)
            time.sleep(0.3)
            run.log({"loss": 1})
            pause()
            run.log({"loss": 2})
            tty.setcbreak(1)
            run.flush()
            print("(Pdb)")
            pause()
            run.log({"loss": 3})
            pause()
        """
    )
    screen.see(r"loading\.\.\.\n(.|\n)*epoch 0 \| step 0 \| loss 1.*\nepoch 0  step 0.*\nloss 1$")
    screen.go_on()
    screen.see(r"\(Pdb\)$")
    screen.go_on()
    screen.see(r"\(Pdb\)\nepoch 0 \| step 2 \| loss 3.*$")
    assert not any("| loss 2" in line for line in screen.lines)


def test_sigterm_in_the_middle_of_a_print_still_gives_the_end_line(terminal):
    screen = terminal(
        """
        import signal
        def write(text, real=sys.stdout.write):
            if text == "now":
                signal.raise_signal(signal.SIGTERM)
            return real(text)
        sys.stdout.write = write
        with bt.Run([bt.Console()], dir="run", name="demo", close_timeout=120) as run:
            run.log({"loss": 1})
            run.flush()
            print("now")
        """
    )
    assert any(line.startswith("run demo preempted") for line in screen.finish())
    assert screen.process.returncode == -signal.SIGTERM
