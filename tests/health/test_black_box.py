"""What a rank leaves behind, and that recording it changes nothing for the program."""

import io
import logging
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._health import black_box
from burn_telemetry._health.black_box_recorder import OutputLines
from burn_telemetry._journal.layout import RunFolder
from tests.health.jobs import command, why
from tests.probes import wait_for
from tests.reliability.processes import finish, script, start

SECRET = "hunter2-hunter2"
CRASH = (
    "import ctypes, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)"
)


def rank_zero():
    return why()["ranks"][0]


def test_the_last_log_lines_are_kept_without_secrets_and_without_a_handler(monkeypatch):
    logger = logging.getLogger("loud")
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(io.StringIO())])
    logger.setLevel(logging.DEBUG)
    before = (logging.Handler.handle, [*logging.root.handlers])
    with bt.Run(dir="run", config={"api_key": SECRET}):
        assert logging.root.handlers == before[1]
        for number in range(1000):
            logger.info("line %d é", number)
        logger.debug("too fine")
        logger.info("%d", "cannot be formatted")
        logging.makeLogRecord({})
        logger.info("%s%s", "x" * 1995, SECRET)
        logger.error("with \x1b[2J\0%s", SECRET, exc_info=OSError("no data"))
        live = rank_zero()["output"]
    assert (logging.Handler.handle, logging.root.handlers) == before
    for output in (live, rank_zero()["output"]):
        assert "INFO loud: line 999 é\n" in output
        assert output.endswith("***\nOSError: no data\n")
        assert not any(text in output for text in ("line 0 ", "too fine", "hunt"))
        assert len(output) <= black_box.TEXT_SIZE
    assert "\x1b" not in command("why", "run", "--rank=0")


@pytest.mark.slow
@pytest.mark.parametrize(
    "lines",
    [
        ["mine()", "run = bt.Run(dir='run')"],
        ["run = bt.Run(dir='run')", "mine()"],
        ["run = bt.Run(dir='run')", "mine()", "run.close()"],
    ],
)
def test_faulthandler_stays_the_users(lines):
    program = f"""
        import faulthandler
        def mine(): faulthandler.enable(open("mine", "w"))
        {"; ".join(lines)}
        {CRASH}
    """
    finish(script(program), code=-signal.SIGSEGV)
    assert "Segmentation fault" in Path("mine").read_text()
    assert rank_zero()["signal"] is None


@pytest.mark.slow
def test_faulthandler_is_given_back_and_a_child_does_not_write_to_it():
    program = f"""
        import faulthandler
        faulthandler.dump_traceback_later(1.0, file=open("later", "w"))
        with bt.Run(dir="quiet", process_hooks=False):
            assert not faulthandler.is_enabled()
        with bt.Run(dir="closed"):
            assert faulthandler.is_enabled()
        assert not faulthandler.is_enabled() and not faulthandler.unregister(signal.SIGURG)
        run = bt.Run(dir="run")
        if not os.fork():
            {CRASH}
        os.wait()
        while not os.path.getsize("later"):
            time.sleep(0.05)
        signal.raise_signal(SIGKILL)
    """
    finish(script(program), code=-signal.SIGKILL)
    assert rank_zero()["signal"] is None


@pytest.mark.slow
def test_a_stall_that_holds_the_gil_is_told_of_afterwards():
    program = """
        import ctypes
        def hold(): ctypes.PyDLL(None).sleep(4)
        with bt.Run(dir="run", stall_after=1) as run:
            train(run, range(3))
            time.sleep(0.6)
            hold()
            while not bt.load("run").alerts:
                time.sleep(0.05)
    """
    finish(script(program))
    found = why()
    assert [alert["kind"] for alert in found["alerts"]] == ["stall"]
    assert "in hold" in found["ranks"][0]["stack"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "code"), [("pass", 0), (CRASH, -signal.SIGSEGV), ("os.kill(os.getpid(), 9)", -9)]
)
def test_captured_output_arrives_unchanged_and_its_end_is_kept(ending, code):
    program = f"""
        import ctypes, faulthandler
        faulthandler.enable()
        with bt.Run(dir="run", config={{"api_key": {SECRET!r}}}, capture_output=True):
            for number in range(20000):
                print("line", number)
            for percent in range(101):
                print(f"\\r{{percent}}% done", end="", file=sys.stderr)
            ctypes.CDLL(None).write(2, b"\\nnative words\\n", 14)
            os.system("echo from a child")
            print({SECRET!r})
            {ending}
        print("after")
    """
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([sys.executable, "-u", script(program)], check=False, **options)
    lines = "".join(f"line {number}\n" for number in range(20000))
    bar = "".join(f"\r{percent}% done" for percent in range(101))
    whole = f"{lines}{bar}\nnative words\nfrom a child\n{SECRET}\n{'' if code else 'after'}"
    assert (done.returncode, done.stdout.decode()[: len(whole)]) == (code, whole)
    kept = rank_zero()
    assert "line 19999\n100% done\nnative words\nfrom a child\n***\n" in kept["output"]
    assert kept["signal"] == ("SIGSEGV" if ending == CRASH else None)
    assert SECRET.encode() not in Path("run/journal/r0-a0.blackbox").read_bytes()


@pytest.mark.slow
def test_a_terminal_stays_one_for_tqdm_and_pdb():
    program = """
        import functools, pdb, tqdm
        bar = functools.partial(tqdm.trange, mininterval=0, ncols=60, nrows=20)
        size = os.get_terminal_size()
        with bt.Run(dir="run", capture_output=True):
            assert sys.stdout.isatty() and sys.stderr.isatty() and os.get_terminal_size() == size
            for _ in bar(3, desc="outer"):
                for _ in bar(9, desc="inner", leave=False):
                    pass
            pdb.set_trace()
            print("the end")
    """
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, script(program)], **streams) as process:
        os.close(theirs)
        shown = b""
        for prompt, typed in [
            (b"(Pdb) ", b"p 6 * 7\n"),
            (b"42\r\n", b"c\n"),
            (b"the end\r\n", b""),
        ]:
            while prompt not in shown:
                shown += os.read(ours, 4096)
            os.write(ours, typed)
    os.close(ours)
    assert process.returncode == 0
    assert b"\r\r\n" not in shown
    output = rank_zero()["output"]
    assert (output.count("outer:"), output.count("inner:")) == (1, 0)
    assert "outer: 100%" in output


@pytest.mark.slow
def test_the_program_goes_on_when_the_copier_is_killed():
    program = """
        with bt.Run(dir="run", capture_output=True):
            print("ready")
            await_file("killed")
            print("x" * 300_000, "the end")
    """
    with start(script(program)) as process:
        process.until_printed("ready")
        (copier,) = psutil.Process(process.pid).children()
        copier.kill()
        wait_for(lambda: not copier.is_running() or copier.status() == psutil.STATUS_ZOMBIE)
        Path("killed").touch()
        assert process.wait() == 0
    assert "the end" in process.printed


@given(st.lists(st.integers(0, 60), max_size=8))
def test_output_is_the_same_however_it_is_cut(cuts):
    data = f"é\r10%\r99%\r\nkey {SECRET}\nopen".encode()
    redactor = Redactor()
    redactor.learn(SECRET)
    with open("box", "wb+") as file:
        lines, ends = OutputLines(file.fileno(), redactor), [0, *sorted(cuts), 99]
        for start_at, end in zip(ends, ends[1:], strict=False):  # noqa: RUF007
            lines.feed(1, data[start_at:end])
            lines.store()
        file.seek(black_box.OUTPUT_AT)
        assert file.read().partition(b"\0")[0].decode() == "99%\nkey ***\nopen"


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff" * 99, b"[]", b'{"step": "x", "time": null, "alerts": [1, [2]], "log": 3}'],
)
def test_why_answers_without_a_readable_black_box(content):
    with bt.Run(dir="run") as run:
        run.log({"loss": 1.0}, step=4)
    black_box.path_of(RunFolder(Path("run")).segment(0, 0)).write_bytes(content)
    assert (why()["cause"], rank_zero()["last_step"]) == (None, 4)


def test_why_reads_a_run_of_the_first_format():
    found = why(Path(__file__).parents[1] / "read" / "golden" / "v1")
    assert [rank["rank"] for rank in found["ranks"]] == [0]
    assert found["ranks"][0]["last_step"] is not None
