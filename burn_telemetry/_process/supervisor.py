"""Running a function in a process that can always be ended, with everything that it started."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from burn_telemetry._process import patches, warden
from burn_telemetry._process.channel import Channel
from burn_telemetry._process.signals import watched

if sys.platform == "win32":
    from burn_telemetry._process.windows import Job

Target = Callable[[Channel], object]

_EXIT_WAIT = 1.0


class Subprocess:
    """Calls `target(channel)` in a process group of its own; `self.channel` is the other end.

    The group survives Ctrl-C and a scheduler's signals, and is killed when `target` returns or
    this process dies. It has no stdin or stdout, and with `quiet` no stderr.

    `target` is a module's function, run by a new interpreter at low priority. With `fork` it may
    be any callable, but only a command-line tool may fork, as a training's threads hold locks, and
    only where `warden.CAN_FORK`.
    """

    def __init__(self, target: Target, *, quiet: bool = False, fork: bool = False) -> None:
        self._killed = False
        # A killed SDK cannot remove its temporary files, so they all go in one folder.
        self._scratch = tempfile.mkdtemp(prefix="bt-")
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(os.rmdir, self._scratch)
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            with theirs:
                if sys.platform == "win32":
                    self._group = _WindowsGroup(target, theirs, quiet, self._scratch)
                    on_failure.callback(self._group.kill)
                    _send_at_once(ours)
                else:
                    start, silenced = _fork if fork else _spawn, (1, 2) if quiet else (1,)
                    self._group = _Group(start(target, theirs, silenced, self._scratch))
            on_failure.pop_all()
        self.pid = self._group.pid
        self.channel = Channel(ours, self.is_running)

    def is_running(self) -> bool:
        return not self._killed and self._group.is_running()

    def wait(self) -> None:
        """Gives it a second to end by itself, which leaves no orphans to be reaped."""
        _wait_while(self.is_running)

    def kill(self) -> None:
        """Ends the group. Safe from any thread; one that waits on the channel gets `EOFError`."""
        if self._killed:
            return
        self._group.kill()
        self.wait()
        self._killed = True
        shutil.rmtree(self._scratch, ignore_errors=True)

    def close(self) -> None:
        """Kills it and closes the channel. For the thread that uses the channel."""
        self.kill()
        self.channel.close()


class _Group:
    """The process group of the warden `pid`."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def is_running(self) -> bool:
        try:
            return not os.waitpid(self.pid, os.WNOHANG)[0]
        except ChildProcessError:
            return False

    def kill(self) -> None:
        with contextlib.suppress(OSError):  # it has ended by itself
            if self.is_running():
                os.kill(self.pid, getattr(signal, warden.KILL_REQUEST))
                _wait_while(self.is_running)
            os.killpg(self.pid, signal.SIGKILL)


if sys.platform == "win32":

    class _WindowsGroup:
        """Starts `target` in a job object, and hands it the socket `end` through its stdin."""

        def __init__(self, target: Target, end: socket.socket, quiet: bool, scratch: str) -> None:
            # A new group does not get the console's Ctrl-C. Without the console it cannot prompt.
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.BELOW_NORMAL_PRIORITY_CLASS
            # A virtual environment's python.exe only starts the real one, under another id. This
            # is how `multiprocessing` goes round it.
            python = getattr(sys, "_base_executable", sys.executable)
            launcher = {} if python == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable}
            self._process = process = subprocess.Popen(
                [python, *_arguments(target, warden.GUARDED, scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if quiet else None,
                env=_environment(scratch) | launcher,
                creationflags=flags | subprocess.CREATE_NO_WINDOW * quiet,
            )
            self.pid = process.pid
            assert process.stdin is not None
            with process.stdin:  # it waits for this, so all that it starts is in the job
                self._job = Job(self.pid)
                process.stdin.write(end.share(self.pid))

        def is_running(self) -> bool:
            return self._process.poll() is None

        def kill(self) -> None:
            self._job.kill()

    def _send_at_once(end: socket.socket) -> None:
        """A socket pair is TCP here, which would hold back a message that follows its length."""
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def start_detached(
    arguments: Sequence[str], descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Starts Python for a program that is meant to outlive us, such as a viewer's window."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": _import_path()},
        pass_fds=descriptors,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
    )


def serve(target: Target) -> NoReturn:
    """The life of the warden's child, whose stdin is the channel and stdout the null device."""
    try:
        if sys.platform == "win32":
            end = socket.fromshare(sys.stdin.buffer.read())
            _send_at_once(end)
        else:
            end = socket.socket(fileno=os.dup(0))
        os.dup2(1, 0)
        patches.keep_subprocesses_in_group()
        target(Channel(end))
    except EOFError:
        pass  # the other end has gone, and nobody is left to tell
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _spawn(target: Target, end: socket.socket, silenced: Sequence[int], scratch: str) -> int:
    # Not `subprocess`: its start waits on a pipe that a fork at that moment would keep open, and a
    # DataLoader forks right after a run starts.
    return os.posix_spawn(
        sys.executable,
        [sys.executable, *_arguments(target, str(os.getpid()), scratch)],
        _environment(scratch),
        file_actions=[
            (os.POSIX_SPAWN_DUP2, end.fileno(), 0),
            *((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in silenced),
        ],
        setpgroup=0,
        setsigmask=_survived(),
    )


def _fork(target: Target, end: socket.socket, silenced: Sequence[int], scratch: str) -> int:
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        os.setsid()  # without a terminal, it cannot prompt
        os.dup2(end.fileno(), 0)
        end.close()
        for stream in silenced:
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        signal.pthread_sigmask(signal.SIG_SETMASK, _survived())
        warden.fork_under_warden(parent, scratch)
        serve(target)
    finally:
        os._exit(1)


def _arguments(target: Target, parent: str, scratch: str) -> list[str]:
    return [warden.__file__, parent, scratch, __name__, target.__module__, target.__name__]


def _environment(scratch: str) -> dict[str, str]:
    return {**os.environ, warden.PATH_VARIABLE: _import_path(), "TMPDIR": scratch}


def _wait_while(is_running: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _EXIT_WAIT
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.002)


def _survived() -> set[int]:
    """A scheduler sends these to every process of a job, and the training needs us to close."""
    return {signal.SIGHUP, *watched()}


def _import_path() -> str:
    return os.pathsep.join(map(str, sys.path))
