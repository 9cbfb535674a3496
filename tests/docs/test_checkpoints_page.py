"""The page about checkpoints says what the code does."""

import re

import pytest

from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.run.saving import on_disk


@pytest.mark.slow
def test_its_code_prints_what_it_shows_and_its_commands_clean_up():
    page = ROOT / "docs/checkpoints.md"
    printed = "".join(run_page(page).values())
    shown = re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert [text in printed for text in shown] == [True, True]
    assert "burn-telemetry:" not in printed
    assert on_disk("runs/saving") == ["checkpoints/200.pt", "checkpoints/500.pt"]
