import pytest
from hypothesis import given
from hypothesis import strategies as st

from burn_telemetry._delivery.batcher import BatchSize

PATIENCE = 10.0


def batches(latency, each, pacing=None, count=40):
    pacing = pacing or BatchSize(PATIENCE)
    for _ in range(count):
        size, took = pacing.size, latency + each * pacing.size
        yield size, took
        pacing.note(size, took)


@given(latency=st.floats(0, 2), each=st.floats(0, 1))
def test_no_batch_outlasts_the_patience(latency, each):
    assert max(took for _, took in batches(latency, each)) < PATIENCE


@pytest.mark.parametrize("latency", [0.001, 4.1, 5, 9, 60])
def test_a_distant_server_gets_large_batches_even_if_it_was_quick_before(latency):
    pacing = BatchSize(PATIENCE)
    list(batches(0, 1e-6, pacing))
    *_, (size, _) = batches(latency, 1e-6, pacing, 400)
    assert size == 8192
