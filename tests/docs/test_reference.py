"""The docs agree with the code and with each other."""

import re
import runpy

import pytest

import burn_telemetry as bt
from burn_telemetry import records, testing
from tests.probes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_options_page_is_what_make_reference_writes():
    generator = runpy.run_path(str(ROOT / "docs/options.py"))
    assert generator["PAGE"].read_text() == generator["render"]()


def test_the_api_page_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    methods = [name for kind in (bt.Run, bt.History) for name in vars(kind) if name[0] != "_"]
    assert {*bt.__all__, *records.__all__, *testing.__all__, *methods} - words == set()


def test_the_picture_of_the_architecture_has_exactly_the_rooms():
    picture = (ROOT / "docs/architecture.md").read_text().split("```")[1]
    rooms = {path.parent.name for path in ROOT.glob("burn_telemetry/*/__init__.py")}
    assert set(re.findall(r"(?<![\w.])(_\w+|integrations|testing)", picture)) == rooms
    assert [path.name for path in ROOT.glob("burn_telemetry/_[a-z]*.py")] == []


def test_the_modules_that_contributors_are_sent_to_exist():
    text = (ROOT / "docs/architecture.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    named = re.findall(r"`(_\w+/[\w/.]*)`", text)
    assert named
    assert [name for name in named if not (ROOT / "burn_telemetry" / name).exists()] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)$", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]
