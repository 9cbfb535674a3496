"""Running programs as a user would."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


def program(*command, code=0, env=None, cwd=None):
    """Runs `command` to its end, checks its exit code and returns all that it printed."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env=os.environ | (env or {}),
            start_new_session=True,
        )
        try:
            process.wait()
        finally:  # also when the test times out: nothing it started is left behind
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert process.returncode == code, f"{command} exited with {process.returncode}:\n{printed}"
    return printed


def python(*arguments, **options):
    return program(sys.executable, *arguments, **options)


def find_python(version):
    if version is None:
        return sys.executable
    pyenv = shutil.which("pyenv")
    root = Path(program(pyenv, "root").strip()) if pyenv else Path.home() / ".pyenv"
    for path in (shutil.which(f"python{version}"), *root.glob(f"versions/{version}.*/bin/python")):
        # A pyenv shim is on PATH even for a version that is not switched on.
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    return pytest.skip(f"Python {version} is neither on PATH nor in pyenv")
