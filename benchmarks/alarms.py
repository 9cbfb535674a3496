"""False alarms and misses of the detectors, on simulated runs: `python -m benchmarks.alarms`.

The detectors are the real ones. The clock, the stacks and the values come from the models below.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.non_finite import NonFinite
from burn_telemetry._health.stalls import Pace, stalled_for
from burn_telemetry._model.records import Level, Scalars

HOURS, STEPS = 12, 20_000
_TICK = 0.25


class Pause(NamedTuple):
    """The time between two logged steps. `moving` is how often rank 0 is found somewhere else."""

    seconds: float
    moving: float


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def pauses(rng: np.random.Generator, evaluation: float, checkpoint: float) -> Iterator[Pause]:
    """Uneven steps, with an evaluation and a blocking checkpoint about every hour."""
    step = log_uniform(rng, 2, 60)
    for _ in range(HOURS):
        for seconds in step * rng.lognormal(0, 0.5, min(int(3600 / step), 100)):
            yield Pause(seconds, 0.3)
        if evaluation:
            yield Pause(evaluation * rng.lognormal(0, 0.2), 0.1)
        if checkpoint:
            yield Pause(checkpoint * rng.lognormal(0, 0.4), 0.0)


def first_stall(rng: np.random.Generator, timeline: list[Pause]) -> float | None:
    """How far into its pause the first alert comes. Rank 1 waits for rank 0 in every pause."""
    now, paces = 0.0, [Pace(0.0), Pace(0.0)]
    for seconds, moving in timeline:
        for pace in paces:
            pace.step(now)
        # No learned limit is below a minute, so shorter pauses need no looks.
        for tick in range(round(seconds / _TICK) if seconds > 60 else 0):
            paces[0].look(rng.random() if rng.random() < moving else 0, 0.0, waiting=False)
            paces[1].look(0, 1.0, waiting=True)
            if tick % 40 == 0:
                idle = tick * _TICK
                readings = [Reading(step=0, idle=idle, patience=p.patience()) for p in paces]
                if stalled_for(dict(enumerate(readings)), 0.0):
                    return idle
        now += seconds
    return None


def mixed_precision(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """torch's GradScaler with its defaults: an overflow halves the scale and spoils the norm."""
    limits = log_uniform(rng, 1, 65536) * rng.lognormal(0, 0.5, STEPS)
    norm, scale, good = np.ones(STEPS), 65536.0, 0
    for step, limit in enumerate(limits.tolist()):
        good += 1
        if scale > limit:
            norm[step], scale, good = rng.choice([math.inf, math.nan]), scale / 2, 0
        elif good == 2000:
            scale, good = scale * 2, 0
    loss = np.where(rng.random(STEPS) < 1e-4, math.inf, 1.0)
    return {"grad_norm": norm, "loss": loss}


def first_turn(curves: dict[str, np.ndarray]) -> int | None:
    names, rows = tuple(curves), zip(*(curve.tolist() for curve in curves.values()), strict=True)
    detector = NonFinite()
    turns = detector.feed(Scalars(s, 0, 0.0, Level.BATCH, {}, names, r) for s, r in enumerate(rows))
    return next((turn.step for turn in turns + detector.finish()), None)


def rates(runs: int, seed: int) -> dict[str, tuple[int, float | None]]:
    """By case: in how many runs the detector was wrong, and the median delay in seconds."""
    rng, found = np.random.default_rng(seed), {}

    def timeline(evaluation: float, checkpoint: float) -> list[Pause]:
        longest = [x and log_uniform(rng, 5, x) for x in (evaluation, checkpoint)]
        return list(pauses(rng, *longest))

    for name, longest in {
        "uneven steps": (0, 0),
        "evaluations of 5 s to 20 min": (1200, 0),
        "blocking checkpoints of 5 s to 2 min": (0, 120),
        "long evaluations of 5 s to 1 h": (3600, 0),
        "long blocking checkpoints of 5 s to 10 min": (0, 600),
    }.items():
        wrong = sum(first_stall(rng, timeline(*longest)) is not None for _ in range(runs))
        found[f"false stall: {name}"] = (wrong, None)
    for name, moving in {"a hang": 0.0, "an endless loop": 0.5}.items():
        delays = []
        for _ in range(runs):
            healthy = timeline(1200, 0)
            hang = Pause(6 * 3600, moving)
            delays.append(first_stall(rng, [*healthy[: rng.integers(1, len(healthy))], hang]))
        seen = [delay for delay in delays if delay is not None]
        found[f"missed within 6 h: {name}"] = (runs - len(seen), float(np.median(seen)))
    healthy_curves = [mixed_precision(rng) for _ in range(runs)]
    wrong = sum(first_turn(curves) is not None for curves in healthy_curves)
    found["false non-finite: mixed-precision overflows"] = (wrong, None)
    for value in (math.nan, math.inf):
        wrong = 0
        for curves in healthy_curves:
            loss, step = curves["loss"].copy(), rng.integers(1, STEPS)
            loss[step - 1], loss[step:] = 1.0, value
            wrong += first_turn(curves | {"loss": loss}) != step
        found[f"missed, or the wrong step: the loss turns {value}"] = (wrong, None)
    return found


if __name__ == "__main__":
    RUNS = 100
    for case, (count, delay) in rates(RUNS, seed=1).items():
        print(f"{case}: {count} of {RUNS}" + (f", after {delay:.0f} s (median)" if delay else ""))
