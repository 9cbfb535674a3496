"""W&B's summary holds no point that was taken back."""

import pytest

import burn_telemetry as bt
from tests.readers import wandb


@pytest.mark.slow
def test_after_a_rewind_of_some_names():
    with bt.Run([bt.Wandb(mode="offline")], "run", close_timeout=120) as run:
        run.define("best", goal="max")
        for step in range(6):
            run.log({"acc": step / 10, "best": step, "kept": step}, step)
        run.log({"late": 1.0, "note": bt.Text("void")}, 5)
        run.rewind(3, names=["acc", "best", "late", "note"])
    (log,) = wandb.logs("run")
    summary = wandb.load(log).summary
    assert [summary[name] for name in ("acc", "kept", "late", "note")] == [0.2, 5, None, None]
    assert summary["best"] == {"max": 2, "last": 2}
