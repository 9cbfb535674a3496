"""Reading what a store has, and running programs on machines that share nothing."""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from burn_telemetry._journal.files import write_bytes
from burn_telemetry._remote import heads
from burn_telemetry._remote.assembling import Assembler, Outdated
from burn_telemetry._remote.store import Store


def runs_in(url):
    return sorted(heads.head_keys(Store(url).list()))


def files_of(url, run):
    return heads.merged(heads.read_heads(Store(url), run).values())


def fetched(url, run):
    """A new folder with all files of the run."""
    store, files = Store(url), files_of(url, run)
    while True:
        folder = Path(tempfile.mkdtemp(dir="."), "run").absolute()
        try:
            Assembler(store, run, folder).fetch_all(files)
            return folder
        except Outdated:  # which is damage, unless a live writer has moved on
            before, files = files, files_of(url, run)
            if files == before:
                raise


def until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def start(program, machine, *arguments, **variables):
    """Runs `program` as train.py in the folder `machine`."""
    machine = Path(machine)
    machine.mkdir(parents=True, exist_ok=True)
    write_bytes(machine / "train.py", textwrap.dedent(program).encode())  # a rank may be reading it
    return subprocess.Popen(
        [sys.executable, "train.py", *map(str, arguments)],
        cwd=machine,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def said(process):
    """The program's next line, without the notices that a slow machine may add."""
    return next((line for line in process.stdout if not line.startswith("burn-telemetry:")), "")


def output_of(process, code=0):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == code, output
    return output


def as_rank(rank, size=2):
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
