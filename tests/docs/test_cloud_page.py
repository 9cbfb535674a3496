"""The spot instance of the page about cloud clusters."""

import shutil

import pytest

import burn_telemetry as bt
from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.programs import python


@pytest.mark.slow
def test_its_script_goes_on_from_its_checkpoint_on_an_empty_machine(tmp_path):
    run_page(ROOT / "docs/cloud.md")
    shutil.rmtree("runs")
    script = tmp_path / "block.py"
    script.write_text(script.read_text().replace("300", "400"))
    python("block.py")
    history = bt.load(f"file://{tmp_path}/bucket/resnet")
    assert history.series("loss", all=True).step.tolist() == list(range(400))
    assert history.artifacts["last.pt"].read_text() == "400"
