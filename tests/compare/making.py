"""Real stored runs and sweeps to read."""

import contextlib
import os
import time
from pathlib import Path

import burn_telemetry as bt
from burn_telemetry._journal.frames import EVENT, KIND_AT
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.records import SweepJob
from burn_telemetry._read.sweep_plan import PlannedJob, SweepPlan, write_plan
from burn_telemetry._run.job import Job

NAN = float("nan")


def name_of(values):
    return ",".join(f"{key}={value}" for key, value in values.items())


def overrides_of(values):
    return [f"{key}={value}" for key, value in values.items()]


def open_job(
    root,
    job,
    values,
    *,
    sweep="s1",
    config=None,
    extra=(),
    destinations=(),
    name=None,
    again=False,
    **options,
):
    """With `again`, each start of a job goes on with the same run."""
    sweep = SweepJob(sweep, job, values)
    return bt.Run(
        destinations,
        Path(root, str(job)),
        name or name_of(values),
        {**values, **(config or {})},
        **options,
        _job=Job(
            f"{sweep} {job}" if again else os.urandom(4).hex(),
            Path(root),
            sweep=sweep,
            overrides=[*overrides_of(values), *extra],
        ),
    )


def make_job(root, job, values, losses, end="finished", *, goal="min", **options):
    with contextlib.suppress(FloatingPointError), open_job(root, job, values, **options) as run:
        if goal:
            run.define("val/loss", goal=goal)
        for step, loss in enumerate(losses):
            run.log({"val/loss": loss, "speed": 100 + step}, step)
        if end == "failed":
            raise FloatingPointError("the loss exploded\nsee the notes")
        run.close(end if end != "killed" else "finished")
    if end == "killed":
        cut_end(run.dir)
    return run.dir


def fast_forward(monkeypatch):
    """Returns a function that lets some seconds pass for the runs of this process."""
    passed, real = [], time.time
    for name in ("time.time", "burn_telemetry._run.recorder._now"):
        monkeypatch.setattr(name, lambda: real() + sum(passed))
    return passed.append


def journal_of(run_dir):
    return RunFolder(Path(run_dir)).segment(0, 0).path


def cut_end(run_dir):
    """Leaves what SIGKILL leaves: a journal with no end record, and no writer."""
    path = journal_of(run_dir)
    data = path.read_bytes()
    path.write_bytes(data[: data.rindex(bytes([EVENT]) + b'{"type":"end"') - KIND_AT])
    RunFolder(Path(run_dir)).summary.unlink()


def spoil(run_dir, share=0.5):
    """Overwrites some bytes of the journal, which keeps its size."""
    path = journal_of(run_dir)
    with path.open("r+b") as file:
        file.seek(int(path.stat().st_size * share))
        file.write(b"\x00garbage" * 2)


def plan(root, jobs, sweep="s1", **more):
    planned = [PlannedJob(n, name_of(v), overrides_of(v), v) for n, v in enumerate(jobs)]
    write_plan(Path(root), SweepPlan(sweep, list(jobs[0]), planned, **more))


def make_sweep(root):
    """Four finished jobs, and one with each other ending whose lucky point would win."""
    jobs = [{"lr": lr, "seed": seed} for lr in (0.1, 0.01, 1.0, 3.0) for seed in (0, 1)]
    plan(root, jobs)
    outcomes = [
        ([0.9, 0.5, 0.6], "finished"),
        ([0.9, 0.1, 0.4], "finished"),
        ([0.8, 0.3, 0.2], "finished"),
        ([0.8, 0.4, 0.3], "finished"),
        ([0.9, 0.001], "failed"),
        ([0.0001], "killed"),
        ([0.002], "preempted"),
    ]
    for job, (losses, end) in enumerate(outcomes):
        make_job(root, job, jobs[job], losses, end, config={"model": {"width": 32}})
    return Path(root)
