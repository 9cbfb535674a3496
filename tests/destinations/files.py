"""What the tests of the destinations that write files share."""

import contextlib
import errno
import socket
import subprocess
from unittest import mock

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._journal.files import AppendFile
from burn_telemetry._journal.layout import RunFolder


def start(destination, folder="run", name="trial", **options):
    options = {"close_timeout": 120, "resume": "always", **options}
    return bt.Run([destination], folder, name, **options)


def log_steps(run, steps, offset=0, name="train/loss"):
    for step in steps:
        run.log({name: step + offset}, step)


def curve(steps, offset=0):
    return [(step, step + offset) for step in steps]


def sync(*arguments):
    return main(["sync", "--timeout", "120", *map(str, arguments)])


@contextlib.contextmanager
def cursors_lost(folder):
    """Puts the cursors back as they were, as if a kill had kept later ones from the disk."""
    saved = {path: path.read_bytes() for path in RunFolder(folder).cursors.glob("*.json")}
    yield
    for path, data in saved.items():
        path.write_bytes(data)


@contextlib.contextmanager
def full_disk(part):
    """Fails each append to a path that holds `part`, and lists the failures."""
    append, failures = AppendFile.append, []

    def failing(file, data):
        if part not in str(file.path):
            return append(file, data)
        failures.append(file.path)
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch.object(AppendFile, "append", failing):
        yield failures


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
