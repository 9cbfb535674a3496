"""Which tasks of one `srun` are ranks of one run, and which are runs of their own.

Slurm's variables are the same for both. So each task leaves word of the run that it opens, in a
folder that all can see, and those that open the same run are its ranks.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

from burn_telemetry._journal.claims import create_first
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.notices import warn
from burn_telemetry._process import ranks
from burn_telemetry._process.ranks import Launch
from burn_telemetry._run.rendezvous import shared_folder

# How long a task waits for word from task 0. After that it takes rank 0 itself.
_WAIT_FOR_TASK_ZERO = 30.0
# Task 0 is rank 0 either way, and waits only to learn whether it has other ranks.
_WAIT_FOR_OTHERS = 5.0


def sort_out(launch: Launch, run: str) -> Launch:
    """The place of this task, given a digest of the `run` that it opens.

    Only the first run of a process counts: from then on, `ranks.detect` gives the same place.
    """
    if not launch.presumed:
        return launch
    return ranks.settle(launch, run, lambda: _place(launch, run))


def _place(launch: Launch, run: str) -> tuple[int, int]:
    try:
        return _Board(launch, run).place()
    except OSError as error:
        warn(f"the tasks of this srun cannot be compared, and are taken for ranks: {error}")
        return launch.rank, launch.world_size


class _Board:
    """The word that the tasks leave. A task may run several programs, and the nth of each meet."""

    def __init__(self, launch: Launch, run: str) -> None:
        self._task, self._tasks, self._run = launch.task, launch.world_size, run
        for number in itertools.count():
            self._folder = shared_folder(_root(), f"tasks {launch.group} {number}")
            if create_first(self._folder / f"{self._task}.task", {"run": run}):
                break
        self._leader_file = self._folder / f"{run}.leader"
        self._known = {self._task: run}

    def place(self) -> tuple[int, int]:
        """This task's rank, and the world size."""
        if self._task:
            _await(self._knows_who_leads, _WAIT_FOR_TASK_ZERO)
        if not create_first(self._leader_file, {"task": self._task}):
            leader = (read_json(self._leader_file) or {}).get("task", 0)
            # A task 0 that comes too late takes the number that the leader has given up.
            return self._task or leader, self._tasks
        if not self._task:
            _await(self._knows_of_ranks, _WAIT_FOR_OTHERS)
        others = [run for task, run in self._read().items() if task != self._task]
        return 0, 1 if others and self._run not in others else self._tasks

    def _knows_who_leads(self) -> bool:
        names = self._list()
        if self._leader_file.name in names:
            return True
        return "0.task" in names and self._run_of(0) not in (None, self._run)

    def _knows_of_ranks(self) -> bool:
        runs = list(self._read().values())
        return runs.count(self._run) > 1 or len(runs) == self._tasks

    def _read(self) -> dict[int, str]:
        for task, _, suffix in (name.partition(".") for name in self._list()):
            if suffix == "task" and task.isdecimal():
                self._run_of(int(task))
        return self._known

    def _run_of(self, task: int) -> str | None:
        if task not in self._known and (word := read_json(self._folder / f"{task}.task")):
            self._known[task] = str(word.get("run"))
        return self._known.get(task)

    def _list(self) -> list[str]:
        return retried(os.listdir, self._folder)


def _root() -> Path:
    """Where the job was submitted, since each task may have changed to a folder of its own."""
    submitted = os.environ.get("SLURM_SUBMIT_DIR", "")
    return Path(submitted) if os.access(submitted, os.W_OK) else Path.cwd()


def _await(condition: Callable[[], bool], timeout: float) -> None:
    deadline, pause = time.monotonic() + timeout, 0.01
    while not condition() and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 0.5)
