"""Asking Slurm about a job."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping
from typing import Any

# While a job is completing, it is not yet known whether it will be requeued.
_NOT_RUNNING_YET = ("PENDING", "CONFIGURING", "COMPLETING", "REQUEUE")
_TIMEOUT = 20.0


def is_requeued(job: Mapping[str, Any]) -> bool | None:
    """Whether the job of a run's `environment["slurm"]` will start again. None if unknown."""
    number = str(job.get("job_id"))
    if not number.isdecimal():
        return None
    command = ["squeue", "--noheader", f"--jobs={number}", "--Format=JobID,State,RestartCnt"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode:
        return False if "Invalid job id" in done.stderr else None
    # The last task of an array has the array's number, for which all tasks are listed.
    for found, state, restarts in (
        row for row in map(str.split, done.stdout.splitlines()) if len(row) == 3
    ):
        if found == number:
            return state.startswith(_NOT_RUNNING_YET) or restarts != job.get("restart_count", "0")
    return False
