from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.readers import rerun, tensorboard


@pytest.mark.slow
def test_the_adoption_runs_as_written():
    (printed,) = run_page(ROOT / "README.md").values()
    assert "warning" not in printed.lower()
    assert "Ranked by best train/loss (lower is better)" in printed
    runs = bt.load_sweep(Path("multirun")).runs
    assert {run.name: run.status for run in runs} == {"lr=0.1": "finished", "lr=0.01": "finished"}
    for run in runs:
        for reader in (tensorboard, rerun):
            assert len(reader.read(run.dir).points["train/loss"]) == 100
