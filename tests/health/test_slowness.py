"""Which rank `why` names for each sign of slowness, and that even ranks give no finding."""

from collections import Counter

import pytest

from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.rank_facts import RankFacts
from burn_telemetry._health.slowness import slowness

STEPS = 10


def rank(pace=1.0, lag=0.0, host="a", waiting=0, loading=0, **spans):
    return {
        "host": host,
        "step_times": {step: step * pace + lag for step in range(STEPS)},
        "spans": Counter({name: seconds * STEPS for name, seconds in spans.items()}),
        "reading": Reading(samples=100, waiting_samples=waiting, loading_samples=loading),
    }


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([rank(data=0.1, step=0.9), rank(data=0.8, step=0.2)], ("slow_loader", 1)),
        ([rank(forward=0.2, backward=0.8), rank(forward=0.9, backward=0.1)], ("straggler", 1)),
        ([rank(all_reduce=0.1), rank(all_reduce=0.8), rank(all_reduce=0.8)], ("straggler", 0)),
        ([rank(pace=1.0), rank(pace=3.0)], ("straggler", 1)),
        ([rank(), rank(lag=0.7)], ("straggler", 1)),
        ([rank(waiting=80), rank(waiting=5)], ("straggler", 1)),
        ([rank(waiting=80), rank(waiting=5, loading=80)], ("slow_loader", 1)),
        ([rank(data=0.7), rank(data=0.75)], ("slow_loader", None)),
        ([rank(loading=70)], ("slow_loader", 0)),
        ([rank(forward=0.4, backward=0.6), rank(forward=0.5, backward=0.5)], None),
        ([rank(), rank(lag=0.7, host="with another clock")], None),
        ([rank(), rank(lag=30.0)], None),
        ([rank(pace=0.001), rank(pace=0.003)], None),
        ([rank(train_batch=0.9)], None),
    ],
)
def test_the_rank_that_is_named(ranks, expected):
    facts = [RankFacts(n, "finished", first_step=0, **each) for n, each in enumerate(ranks)]
    found = slowness(facts)
    assert (found and (found.kind, found.rank)) == expected
