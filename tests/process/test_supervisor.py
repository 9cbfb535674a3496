"""The one supervisor of subprocesses, with real processes."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

from burn_telemetry._process.supervisor import Subprocess
from tests.probes import ROOT
from tests.programs import python

both_ways = pytest.mark.parametrize(
    "fork", [pytest.param(False, marks=pytest.mark.slow), True], ids=["spawn", "fork"]
)


def echo_beside_a_service(channel):
    service = subprocess.Popen(["sleep", "600"], start_new_session=True)
    channel.send(os.getpid(), service.pid, tempfile.mkdtemp())
    while (message := channel.receive()) != ("return",):
        channel.send(*message)


def assert_ends(*pids):
    deadline = time.monotonic() + 30
    for pid in pids:
        try:
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{pid} lives on"
                time.sleep(0.01)
        except psutil.NoSuchProcess:
            pass


@both_ways
def test_it_answers_through_signals_and_a_kill_leaves_nothing(fork):
    process = Subprocess(echo_beside_a_service, fork=fork)
    child, service, folder = process.channel.receive()
    for pid in (process.pid, child):
        os.kill(pid, signal.SIGTERM)
    large = os.urandom(3 << 20)
    process.channel.send("large", large)
    assert process.channel.receive() == ("large", large)

    threading.Timer(0.05, process.kill).start()
    with pytest.raises(EOFError):
        process.channel.receive()
    process.close()
    assert_ends(child, service)
    assert not os.path.exists(folder)


def test_the_group_ends_when_the_function_returns():
    process = Subprocess(echo_beside_a_service, fork=True)
    child, service, _ = process.channel.receive()
    process.channel.send("return")
    assert_ends(child, service, process.pid)
    with pytest.raises(EOFError):
        process.channel.send("anyone?")
    process.close()


def test_a_wait_can_be_bounded_and_a_quiet_one_prints_nothing(capfd):
    def mute(channel):
        os.write(1, b"out")
        os.write(2, b"err")
        channel.send("printed")
        time.sleep(600)

    process = Subprocess(mute, quiet=True, fork=True)
    assert process.channel.receive() == ("printed",)
    with pytest.raises(TimeoutError):
        process.channel.receive(timeout=0)
    process.close()
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_the_group_dies_with_its_parent():
    program = f"""
import os, sys
sys.path[:] = {sys.path!r}
from {__name__} import Subprocess, echo_beside_a_service
print(*Subprocess(echo_beside_a_service, quiet=True).channel.receive()[:2], flush=True)
os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=False)
    child, service = map(int, done.stdout.split())
    assert_ends(child, service)


@pytest.mark.slow
def test_without_fork_as_on_macos_helpers_and_check_work_alike():
    Path("sitecustomize.py").write_text("import os\ndel os.fork\n")
    tests = [
        f"{__file__}::test_it_answers_through_signals_and_a_kill_leaves_nothing[spawn]",
        f"{__file__}::test_the_group_dies_with_its_parent",
        "tests/systems/test_any_system.py::test_check_tries_a_class_that_cannot_be_pickled",
    ]
    options = ["-q", "-m", "", "-p", "no:cacheprovider", f"--basetemp={os.getcwd()}/inner"]
    env = {"PYTHONPATH": os.getcwd(), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "3 passed" in python("-m", "pytest", *options, *tests, env=env, cwd=ROOT)
