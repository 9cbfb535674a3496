import re
from pathlib import Path

import pytest

from tests.docs.pages import run_page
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

    (shown,) = re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert shown in trained
    assert re.search(r"\d\d passed, 9 skipped", tested)
