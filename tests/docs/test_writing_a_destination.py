import re
from dataclasses import fields
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.docs.pages import explained, run_page
from tests.probes import ROOT


@pytest.mark.slow
def test_the_example_is_chosen_by_its_entry_point_and_passes_the_suite():
    page = ROOT / "docs/writing-a-destination.md"
    # What `pip install .` would leave, without a build.
    group, point = re.search(r'entry-points\."(.*)"\]\n(.*)', page.read_text()).groups()
    (info := Path("burn_csv-1.0.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: burn-csv\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{point}\n".replace('"', ""))

    trained, tested = run_page(page, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).values()

    (shown,) = re.findall(r"^cat .*  # (.*)$", page.read_text(), re.MULTILINE)
    assert shown in trained.splitlines()
    assert re.search(r"\d\d passed, 9 skipped", tested)


def test_the_page_names_every_hook_and_help_explains_it():
    hooks = {name for name in vars(bt.Destination) if not name.startswith("_")}
    hooks -= {field.name for field in fields(bt.Destination)}
    named = re.findall(r"`(\w+)", (ROOT / "docs/writing-a-destination.md").read_text())
    assert hooks - set(named) == set()
    assert hooks - explained(bt.Destination) == set()


def test_help_explains_what_a_destination_notes_in_its_run():
    assert set(bt.RunInfo.__annotations__) - explained(bt.RunInfo) == set()
