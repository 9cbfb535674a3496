"""Points whose step is on another clock, as Lightning's evaluation batches are."""

import burn_telemetry as bt
from burn_telemetry._run import internal


def train(folder="run", batches=5):
    """Two steps an epoch, and then more batches of validation than that."""
    with bt.Run(dir=folder) as run:
        for step in range(6):
            run.log({"loss": 1 / (step + 1)}, step, epoch=step // 2, counters={"token": 10 * step})
            for batch in range(batches) if step % 2 else ():
                at, counters = step // 2 * batches + batch, {"trainer_step": step}
                internal.recorder_of(run).note({"val": 1.0}, bt.Level.BATCH, at, None, counters)
    return bt.load(folder)


def test_every_other_point_is_at_its_own_step():
    assert train().series("loss").counters["trainer_step"].tolist() == list(range(6))


def test_they_take_the_counters_of_the_trainers_step():
    counters = train().series("val").counters
    assert counters["trainer_step"].tolist() == [1] * 5 + [3] * 5 + [5] * 5
    assert counters["token"].tolist() == [10] * 5 + [30] * 5 + [50] * 5


def test_they_do_not_say_when_the_run_was_at_a_step():
    train(batches=1)
    with bt.attach("run") as job:
        job.log({"score": 1.0}, 2)
    history = bt.load("run")
    elapsed = history.series("loss").elapsed
    assert history.series("score").elapsed.tolist() == [elapsed[2]]


def test_they_take_the_run_no_further_towards_a_budget():
    train()
    sweep = bt.load_sweep("run")
    ranks = [
        sweep.summary("loss", goal="min", at=f"step={n}")["rank"].notna().sum() for n in (5, 6)
    ]
    assert ranks == [1, 0]
