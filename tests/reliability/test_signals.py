"""Signals at awkward moments, and programs with handlers of their own."""

import asyncio
import copyreg
import pickle
import signal
import sys
import threading
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process.signals import watched
from tests.probes import notices
from tests.reliability.processes import closed_as, curve, finish, script, start, trained

pytestmark = pytest.mark.slow

WATCHED = sorted(watched())
HANGING = """
        class Hanging(bt.Destination):
            def write(self, records): pass
            def close(self, status):
                print("closing")
                time.sleep(1000)
"""


@pytest.fixture
def heard():
    """The signals that the test's own handler of SIGTERM has had."""
    numbers = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: numbers.append(number))
    yield numbers
    signal.signal(signal.SIGTERM, before)


def hooks():
    return [
        *map(signal.getsignal, WATCHED),
        sys.exit,
        threading.excepthook,
        {**copyreg.dispatch_table},
    ]


def test_everything_is_restored(heard):
    raw = sys.modules["_signal"]
    before = (hooks(), raw.signal, raw.getsignal, [raw.getsignal(n) for n in WATCHED])
    with bt.Run(dir="a"), bt.Run(dir="b"):
        assert hooks()[: len(WATCHED)] == before[0][: len(WATCHED)]
    assert (hooks(), raw.signal, raw.getsignal, [raw.getsignal(n) for n in WATCHED]) == before
    assert signal.set_wakeup_fd(-1) == -1


def test_a_handler_set_during_the_run_outlasts_it(heard):
    def later(number, frame):
        heard.append("later")

    with bt.Run(dir="run"):
        signal.signal(signal.SIGTERM, later)
    signal.raise_signal(signal.SIGTERM)
    assert heard == ["later"]
    assert signal.getsignal(signal.SIGTERM) is later


@pytest.mark.parametrize("set_later", [False, True])
@pytest.mark.parametrize(("steps", "status"), [(3, "preempted"), (5, "preempted"), (6, "finished")])
def test_a_program_may_handle_sigterm_and_go_on(heard, set_later, steps, status):
    with bt.Run([bt.Memory()], dir="run") as run:
        run.expect(steps=6)
        if set_later:
            signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
        for step in range(steps):
            run.log({"loss": step / 2}, step=step)
            if step == 2:
                signal.raise_signal(signal.SIGTERM)
    history = run.destinations["memory"].history
    assert heard == [signal.SIGTERM]
    assert (history.status, curve(history)) == (status, trained(range(steps)))


def test_a_warning_in_the_last_evaluation_says_how_to_be_ranked(caplog):
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    for folder in ("unsaid", "said"):
        with bt.Run(dir=folder) as run:
            signal.raise_signal(signal.SIGUSR1)
            run.log({"val/loss": 1.0})
            if folder == "said":
                run.close("finished")
    signal.signal(signal.SIGUSR1, before)
    assert [bt.load(folder).status for folder in ("unsaid", "said")] == ["preempted", "finished"]
    (notice,) = notices(caplog)
    assert 'run.close("finished")' in notice


def test_an_event_loop_still_gets_its_signals(heard):
    async def main():
        got = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, got.set)
        with bt.Run(dir="run"):
            signal.raise_signal(signal.SIGTERM)
            await asyncio.wait_for(got.wait(), 120)
        got.clear()
        signal.raise_signal(signal.SIGTERM)
        await asyncio.wait_for(got.wait(), 120)

    asyncio.run(main())
    assert bt.load("run").status == "preempted"


def test_native_handlers_are_left_alone():
    program = """
        import faulthandler
        faulthandler.register(SIGUSR1, all_threads=False)
        with bt.Run(dir="run"):
            faulthandler.register(SIGUSR2, all_threads=False)
            signal.raise_signal(SIGUSR1)
            signal.raise_signal(SIGUSR2)
        signal.raise_signal(SIGUSR1)
        signal.raise_signal(SIGUSR2)
    """
    assert finish(script(program)).printed.count("most recent call first") == 4
    assert bt.load("run").status == "finished"


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["dump()", "run = bt.Run(dir='run')"], "preempted"),
        (["run = bt.Run(dir='run')", "dump()"], "preempted"),
        (["dump()", "bt.Run(dir='run').close()"], "finished"),
        (["run = bt.Run(dir='run')", "dump()", "run.close()"], "finished"),
    ],
)
def test_a_chained_faulthandler_dumps_once_and_sigterm_stays_fatal(lines, status):
    program = f"""
        import faulthandler
        def dump():
            faulthandler.register(SIGTERM, open("dump", "w"), all_threads=False, chain=True)
        {"; ".join(lines)}
        print(signal.getsignal(SIGTERM).name)
        signal.raise_signal(SIGTERM)
    """
    assert finish(script(program), code=-signal.SIGTERM).printed == "SIG_DFL\n"
    assert Path("dump").read_text().count("Stack (most recent call first)") == 1
    assert bt.load("run").status == status


def test_a_faulthandler_that_swallows_sigterm_still_does():
    program = """
        import faulthandler
        faulthandler.register(SIGTERM)
        with bt.Run(dir="run"):
            signal.raise_signal(SIGTERM)
    """
    assert "most recent call first" in finish(script(program)).printed
    assert bt.load("run").status == "finished"


def test_the_exit_functions_pickle_as_they_do_without_a_run():
    held = [sys.exit, len, "text".upper]
    with bt.Run(dir="run"):
        held.append(sys.exit)
        during = pickle.dumps(held)
    for data in (during, pickle.dumps(held)):
        before, length, upper, wrapped = pickle.loads(data)
        assert (before, length, upper(), wrapped) == (sys.exit, len, "TEXT", sys.exit)
        assert b"burn_telemetry" not in data


def test_a_run_closed_on_another_thread_leaves_sigterm_fatal():
    program = """
        closer = threading.Thread(target=bt.Run(dir="run").close)
        closer.start(), closer.join()
        print(signal.getsignal(SIGTERM).name)
        signal.raise_signal(SIGTERM)
    """
    assert finish(script(program), code=-signal.SIGTERM).printed == "SIG_DFL\n"
    assert bt.load("run").status == "finished"


@pytest.mark.parametrize(
    ("handler", "code"),
    [("signal.SIG_DFL", -signal.SIGTERM), ("lambda *_: (run.close(), os._exit(5))", 5)],
)
def test_a_signal_in_the_middle_of_log(handler, code):
    program = f"""
        class Interrupting:
            def __hash__(self):  # `log` looks up its level with the journal's lock held
                signal.raise_signal(SIGTERM)
        signal.signal(SIGTERM, {handler})
        run = bt.Run([bt.Memory()], dir="run", close_timeout=60)
        train(run, range(3))
        run.log({{"loss": 1.0}}, level=Interrupting())
    """
    finish(script(program), code=code)
    assert closed_as("run", "memory") == "preempted"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, "preempted"), (signal.SIGINT, "interrupted")]
)
def test_a_signal_while_threads_log_flat_out(number, status):
    program = """
        def chatter():
            while True:
                run.log({"other": 1.0}, step=0)
        with bt.Run([bt.Memory()], dir="run", close_timeout=60) as run:
            threading.Thread(target=chatter, daemon=True).start()
            train(run, range(100))
            print("ready")
            train(run, range(100, 10**9))
    """
    with start(script(program)) as process:
        process.until_printed("ready")
        process.send(number)
        assert process.wait() == -number
    history = bt.load("run")
    assert history.status == closed_as("run", "memory") == status
    assert curve(history) == trained(range(len(curve(history))))
    assert not history.problems


def test_sigterm_while_stuck_in_native_code():
    program = """
        import ctypes
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        with bt.Run([bt.Memory()], dir="run", close_timeout=60) as run:
            libc.pthread_mutex_lock(mutex)
            print("ready")
            libc.pthread_mutex_lock(mutex)
    """
    with start(script(program)) as process:
        process.until_printed("ready")
        # Linux shows where the main thread sleeps.
        process.until(lambda: "futex" in Path(f"/proc/{process.pid}/wchan").read_text())
        process.send(signal.SIGTERM)
        assert process.wait() == -signal.SIGTERM
    assert closed_as("run", "memory") == "preempted"


@pytest.mark.parametrize("opening", ["with {} as run:", "for run in [{}]:"])
@pytest.mark.parametrize("handler", ["signal.default_int_handler", "lambda *_: None"])
def test_a_second_ctrl_c_stops_at_once(opening, handler):
    program = f"""{HANGING}
        signal.signal(SIGINT, {handler})
        {opening.format("bt.Run([Hanging()], dir='run', close_timeout=1000)")}
            signal.raise_signal(SIGINT)
    """
    with start(script(program)) as process:
        process.until_printed("closing")
        process.send(signal.SIGINT)
        assert process.wait() == (0 if "lambda" in handler else -signal.SIGINT)
    assert bt.load("run").status == "interrupted"
    assert "burn-telemetry sync" in process.printed


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: None"])
@pytest.mark.parametrize("before_close", [True, False])
def test_after_a_signal_close_timeout_bounds_a_destination_that_makes_progress(
    handler, before_close
):
    program = f"""
        class Endless(bt.Destination):
            def open(self, run): self.run = run
            def write(self, records): pass
            def close(self, status):
                if not {before_close}:
                    os.kill(os.getpid(), SIGTERM)
                while True:
                    self.run.progress()
                    time.sleep(0.01)
        signal.signal(SIGTERM, {handler})
        with bt.Run([Endless()], dir="run", close_timeout=1):
            if {before_close}:
                signal.raise_signal(SIGTERM)
    """
    code = 0 if "lambda" in handler else -signal.SIGTERM
    assert "burn-telemetry sync" in finish(script(program), code=code).printed
    assert bt.load("run").status == ("preempted" if before_close else "finished")


def test_sigterm_ends_the_process_even_if_the_journal_hangs():
    program = """
        run = bt.Run(dir="run", close_timeout=0)
        class Hanging:
            def __hash__(self):
                os.kill(os.getpid(), SIGTERM)
                time.sleep(1000)
        threading.Thread(target=run.log, args=[{"loss": 1.0}], kwargs={"level": Hanging()}).start()
        time.sleep(1000)
    """
    finish(script(program), code=-signal.SIGTERM)
    assert "received SIGTERM" in bt.load("run").error


def test_strict_does_not_wait_out_a_slow_destination_after_a_signal(heard):
    released = threading.Event()

    class Crawling(bt.Destination):
        def open(self, run):
            self.run = run

        def write(self, records):
            while not released.wait(0.01):
                self.run.progress()

    run = bt.Run([Crawling()], dir="run", strict=True, close_timeout=1)
    run.log({"loss": 1.0})
    signal.raise_signal(signal.SIGTERM)
    with pytest.raises(bt.DeliveryError, match="not everything reached"):
        run.close()
    released.set()
    assert bt.load("run").status == "preempted"
