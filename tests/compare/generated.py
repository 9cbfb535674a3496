"""Sweeps with uneven steps, restarts and missing seeds, and the same points as a DataFrame."""

import contextlib
import itertools

import numpy as np
import pandas as pd

from tests.compare.making import open_job


def generate(root, number):
    """Returns a row for each validation point that is on a curve, with its job's facts.

    `reach` is the job's last step. A restart redoes some steps, whose first scores would win.
    """
    rng, rows = np.random.default_rng(number), []
    grid = itertools.product((0.1, 0.2, 0.4), (16, 32), range(3))
    for job, (lr, batch, seed) in enumerate(grid):
        if seed and rng.random() < 0.2:
            continue
        values, last = {"lr": lr, "batch": batch, "seed": seed}, int(rng.integers(25, 50))
        checked = {0, *rng.choice(last + 1, 10).tolist()}
        status = "finished" if not seed else rng.choice(["finished", "finished", "interrupted"])
        attempts = [(range(last + 1), status)]
        if rng.random() < 0.4:
            attempts = [(range(20), "preempted"), (range(12, last + 1), status)]
        for steps, end in attempts:
            with contextlib.closing(open_job(root, job, values, again=True)) as run:
                run.define("val/loss", goal="min")
                for step in steps:
                    token, epoch = batch * (step + 1), step // 10
                    run.log({"train/loss": 1.0}, step, epoch=epoch, counters={"token": token})
                    if step in checked:
                        is_lost = end == "preempted" and step >= 12
                        loss = (
                            -9.0 if is_lost else lr + batch / 100 + rng.normal(5 / (step + 5), 0.1)
                        )
                        point = {"step": step, "epoch": epoch, "token": token, "loss": loss}
                        point |= {"test": rng.random(), "status": status, "reach": last}
                        run.log({"val/loss": loss, "test/acc": point["test"]}, step, epoch=epoch)
                        rows += [] if is_lost else [values | point]
                run.close(str(end))
    return pd.DataFrame(rows)
