"""A scheduler's rates in a NumPy array."""

import numpy as np

import burn_telemetry as bt


def test_rates_in_an_array_are_curves_as_those_in_a_list_are():
    with bt.Run(dir="run") as run:
        for step in (1, 2, 3):
            run.log({"lr": np.array([0.5, 0.25]) * step, "opt": {"lr": np.array([0.5])}})
            run.log({"weights": np.array([0.5, 0.25])})
    history = bt.load("run")
    assert history.series("lr/1").value.tolist() == [0.25, 0.5, 0.75]
    assert history.series("opt/lr").value.tolist() == [0.5] * 3
    assert isinstance(history.series("weights")[0].value, bt.Tensor)
