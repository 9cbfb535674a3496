"""The examples of the page about restarts hold."""

import pytest

import burn_telemetry as bt
from tests.docs.pages import run_page
from tests.probes import ROOT


@pytest.mark.slow
def test_the_examples_run():
    assert len(run_page(ROOT / "docs/restarts.md")) == 2
    assert bt.load("monday").id == "baseline"
