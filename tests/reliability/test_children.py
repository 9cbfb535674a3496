"""Threads and child processes of a run's process."""

import errno
import gc
import itertools
import os
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._journal.frames import EVENT, HEAD, MAGIC, SMALLEST_FRAME, seal
from burn_telemetry._journal.scan import FileSource, intact_frames
from tests.probes import Probe, wait_for
from tests.reliability.processes import closed_as, curve, finish, script, trained

pytestmark = pytest.mark.slow


def test_threads_log_at_once_without_loss():
    def work(name):
        for step in range(2000):
            run.log({name: step / 2}, step=step)
            run.log({"shared": 1})
            run.update("count", 1)

    names = [f"thread{number}" for number in range(4)]
    with bt.Run([probe := Probe()], dir="run") as run, ThreadPoolExecutor(4) as pool:
        run.define("count", reduce="sum")
        list(pool.map(work, names))
        run.report()
    history = bt.load("run")
    for name in names:
        assert curve(history, name) == probe.points(name) == trained(range(2000))
    assert len(history.series("shared")) == history.last["count"] == 8000


def test_each_thread_finds_its_own_run():
    together = threading.Barrier(3, timeout=120)

    def job(name):
        with bt.Run(dir=name, name=name):
            together.wait()
            found = bt.current().name
            together.wait()
        return found

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(job, "abc")) == ["a", "b", "c"]


def test_dataloader_workers_log_and_leave_the_run_open():
    program = """
        import torch
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, index):
                bt.current().log({"item": index}, step=index)
                return index
        if __name__ == "__main__":
            with bt.Run([bt.Memory()], dir="run") as run:
                step = 0
                for epoch in range(3):
                    for batch in torch.utils.data.DataLoader(Data(), num_workers=2):
                        train(run, [step])
                        step += 1
                    assert bt.load("run").status == "running"
                left = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
    """
    finish(script(program))
    history = bt.load("run")
    assert history.status == closed_as("run", "memory") == "finished"
    assert curve(history) == trained(range(24))
    assert sorted(history.series("item").value) == sorted([*range(8)] * 3)
    assert not history.problems


@pytest.mark.parametrize(
    "ending",
    ["sys.exit(1)", "1 / 0", "run.close('failed'); sys.exit()", "os.abort()"],
)
def test_a_forked_child_cannot_end_the_run(ending):
    program = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with bt.Run([bt.Memory()], dir="run") as run:
            train(run, [0])
            if not os.fork():
                run.log({{"child": "hello"}})
                {ending}
            os.wait()
            assert bt.load("run").status == "running"
            train(run, [1])
    """
    finish(script(program))
    history = bt.load("run")
    assert (history.status, curve(history)) == ("finished", trained(range(2)))
    assert history.last["child"] == "hello"


def test_children_that_are_terminated_at_once_die_alone():
    program = """
        with bt.Run(dir="run") as run:
            for _ in range(50):
                if not (child := os.fork()):
                    time.sleep(1000)
                os.kill(child, SIGTERM)
                assert os.waitstatus_to_exitcode(os.wait()[1]) == -SIGTERM
            time.sleep(1.6)  # long enough to take a child's signal for our own
    """
    finish(script(program))
    assert bt.load("run").status == "finished"


def test_a_fork_while_a_thread_is_logging_does_not_hang():
    program = """
        def chatter():
            while not done:
                run.log({"other": 1.0})
        with bt.Run([bt.Memory()], dir="run") as run:
            done = False
            (thread := threading.Thread(target=chatter)).start()
            for step in range(20):
                if not os.fork():
                    train(run, [step])
                    os._exit(0)
                os.wait()
            done = True
            thread.join()
    """
    finish(script(program))
    assert sorted(curve(bt.load("run"))) == trained(range(20))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_new_interpreter_finds_the_open_run_or_is_given_one(method):
    program = f"""
        import multiprocessing
        def work(given):
            train(given or bt.current(), range(5))
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            for name in ("given", "found"):  # the fork server is older than the second run
                with bt.Run(dir=name) as run:
                    given = run if name == "given" else None
                    (child := context.Process(target=work, args=(given,))).start()
                    child.join()
    """
    finish(script(program))
    assert curve(bt.load("given")) == curve(bt.load("found")) == trained(range(5))


def test_a_forked_child_may_have_a_run_of_its_own():
    program = """
        import multiprocessing
        def job():
            with bt.Run(dir="child") as run:
                train(bt.current(), range(2))
                signal.raise_signal(SIGTERM)
        with bt.Run(dir="parent"):
            (child := multiprocessing.get_context("fork").Process(target=job)).start()
            child.join()
    """
    finish(script(program))
    child, parent = bt.load("child"), bt.load("parent")
    assert (child.status, curve(child)) == ("preempted", trained(range(2)))
    assert (parent.status, list(parent.names)) == ("finished", [])


def test_many_runs_leave_no_threads_or_files_behind():
    def job(number):
        with bt.Run([bt.Memory(), bt.TensorBoard()], dir=f"runs/{number}") as run:
            run.log({"loss": 1.0})

    def held():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    job("first")
    threads, files = held()
    for number in range(100):
        job(number)
    wait_for(lambda: held()[0] <= threads)
    assert held()[1] <= files


def in_child(function):
    """Calls `function` in a forked child that ends without any clean-up."""
    if not (child := os.fork()):
        code = 1
        try:
            function()
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", "file"])
def test_secrets_stay_out_in_every_kind_of_child(method):
    program = f"""
        import multiprocessing, pickle, subprocess
        def work(run):
            run.log({{"said": "it is s3cr3t-key", "pin": "48151623"}})
        if sys.argv[1:]:
            work(pickle.loads(Path("run.pkl").read_bytes()))
        elif __name__ == "__main__":
            config = {{"api_key": "s3cr3t-key", "lab": "48151623"}}
            with bt.Run([bt.Jsonl()], dir="run", config=config, redact=["lab"]) as run:
                Path("run.pkl").write_bytes(pickle.dumps(run))
                if "{method}" == "file":
                    subprocess.run([sys.executable, __file__, "child"], check=True)
                else:
                    child = multiprocessing.get_context("{method}").Process(target=work, args=[run])
                    child.start()
                    child.join()
    """
    finish(script(program))
    assert bt.load("run").last == {"said": "it is ***", "pin": "***"}
    files = [Path("run.pkl"), *(path for path in Path("run").rglob("*") if path.is_file())]
    assert not [path for path in files if re.search(b"s3cr3t|48151623", path.read_bytes())]


@pytest.mark.parametrize("recovers", [True, False])
def test_a_child_outlasts_a_full_disk_or_its_loss_is_a_problem(recovers):
    def work():
        def write(descriptor, data):
            if step >= 100 and (step < 500 or not recovers):
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(descriptor, data)

        real, os.write = os.write, write
        for step in range(600):
            run.log({"loss": step / 2}, step=step)

    with bt.Run(dir="run") as run:
        in_child(work)
    history = bt.load("run")
    assert curve(history) == trained(range(600 if recovers else 100))
    assert ["could not write" in text for text in history.problems] == [True] * (not recovers)


@pytest.mark.parametrize("before", [0, 5])
def test_a_child_that_logs_after_the_close_says_that_it_is_not_stored(before):
    program = f"""
        with bt.Run(dir="run") as run:
            if not os.fork():
                train(run, range({before}))
                Path("logged").touch()
                await_file("closed")
                train(run, [5])
                os._exit(0)
            await_file("logged")
        Path("closed").touch()
        os.wait()
    """
    assert finish(script(program)).printed.count("closed, and that is not stored") == 1
    history = bt.load("run")
    assert (curve(history) if history.names else []) == trained(range(before))
    assert ["after the run had closed" in text for text in history.problems] == [True]


def test_the_histograms_of_a_child_take_no_more_room():
    with bt.Run(dir="run") as run:
        in_child(lambda: run.log({"weights": bt.Histogram(np.arange(1e6))}))
    assert sum(bt.load("run").last["weights"].counts) == 1e6
    assert sum(path.stat().st_size for path in Path("run").rglob("*") if path.is_file()) < 200_000


def test_log_does_not_wait_while_the_log_of_a_child_is_read(monkeypatch):
    def stuck(source, offset, size):
        if source.path.parent.name == "inbox":
            reading.set()
            assert logged.wait(60)
        return read(source, offset, size)

    read, reading, logged = FileSource.read, threading.Event(), threading.Event()
    monkeypatch.setattr(FileSource, "read", stuck)
    with bt.Run(dir="run") as run:
        in_child(lambda: [run.log({"item": step / 2}, step) for step in range(5000)])
        assert reading.wait(60)
        run.log({"loss": 0.0})
        logged.set()
    history = bt.load("run")
    assert (curve(history), curve(history, "item")) == (trained([0]), trained(range(5000)))


@given(st.lists(st.binary(max_size=30) | st.just(MAGIC), max_size=6), st.integers(0, 200))
def test_only_whole_frames_of_a_growing_log_are_copied(payloads, written):
    frames = [seal(HEAD.pack(MAGIC, len(p) + SMALLEST_FRAME, EVENT) + p) for p in payloads]
    data, ends = b"".join(frames), [0, *itertools.accumulate(map(len, frames))]
    whole = data[: max(end for end in ends if end <= written)]
    found = intact_frames(data[:written])
    assert (found.data[: found.end] if found else b"") == whole


def test_a_worker_that_gets_the_run_with_each_task_keeps_one_log():
    with bt.Run(dir="run") as run:
        for step in range(20):
            pickle.loads(pickle.dumps(run)).log({"loss": step / 2}, step)
        assert len(list(Path("run/journal/inbox").glob("*.journal"))) == 1
    assert curve(bt.load("run")) == trained(range(20))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_persistent_worker_follows_the_folds_and_keeps_its_spans_and_meters(method):
    program = f"""
        import multiprocessing
        def work(tasks):
            for fold in iter(tasks.recv, None):
                run = bt.current()
                with run.span("load"):
                    run.log({{"fold": fold}})
                run.update("size", 10.0 + fold)
                tasks.send("done")
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            ours, theirs = context.Pipe()
            with bt.Run(dir="run") as run:
                for fold in range(3):
                    with run.child(fold=fold):
                        if not fold:
                            context.Process(target=work, args=[theirs], daemon=True).start()
                            theirs.close()
                        ours.send(fold), ours.recv()
    """
    finish(script(program))
    for fold in range(3):
        history = bt.load(f"run/fold={fold}")
        assert history.last == {"fold": fold, "size": 10.0 + fold}
        assert (history.spans()["load"].count, history.problems) == (1, [])


def test_a_worker_stays_with_its_run_while_that_is_open():
    program = """
        with bt.Run(dir="run") as run:
            if not os.fork():
                await_file("fold is open")
                bt.current().log({"side": 1})
                os._exit(0)
            with run.child(fold=0):
                Path("fold is open").touch()
                os.wait()
    """
    finish(script(program))
    assert (bt.load("run").last, bt.load("run/fold=0").last) == ({"side": 1}, {})


@pytest.mark.parametrize("reports", [True, False])
def test_meters_that_die_with_a_child_are_a_problem(reports):
    def work():
        run.update("size", 1.0)
        if reports:
            run.report()

    with bt.Run(dir="run") as run:
        in_child(work)
    history = bt.load("run")
    assert ("size" in history.last) == reports
    assert ["never reported" in text for text in history.problems] == [True] * (not reports)
    assert not list(Path("run/journal/inbox").iterdir())


def test_a_value_that_a_child_skips_is_a_problem():
    with bt.Run(dir="run") as run:
        in_child(lambda: run.log({"odd": object()}))
    assert ["'odd'" in text for text in bt.load("run").problems] == [True]


@pytest.mark.parametrize(("ending", "statuses"), [("pass", "unknown"), ("1 / 0", "failed unknown")])
def test_a_run_that_a_forked_child_leaves_open_was_not_killed(ending, statuses):
    program = f"""
        import multiprocessing
        def job():
            train(bt.Run([bt.Memory()], dir="run"), range(2))
            {ending}
        (child := multiprocessing.get_context("fork").Process(target=job)).start()
        child.join()
    """
    finish(script(program))
    assert bt.load("run").status == closed_as("run", "memory")
    assert bt.load("run").status in statuses.split()  # which, depends on Python's version
