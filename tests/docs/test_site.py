"""The manual builds as a site that can be searched, needs no other host and has no broken link."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.probes import ROOT
from tests.programs import program

BUILD = (sys.executable, "-m", "mkdocs", "build", "--strict")


def test_the_navigation_and_the_index_have_every_page():
    pages = {page.name for page in (ROOT / "docs").glob("*.md")}
    navigation = json.dumps(yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"])
    assert set(re.findall(r"[\w-]+\.md", navigation)) == pages
    listed = re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/index.md").read_text())
    assert set(listed) == pages - {"index.md"}


@pytest.mark.slow
def test_it_builds_with_a_search_and_loads_nothing_from_elsewhere():
    program(*BUILD, "--config-file", ROOT / "mkdocs.yml", "--site-dir", Path("site").absolute())
    index = json.loads(Path("site/search/search_index.json").read_text(encoding="utf-8"))
    assert any("skip_finished" in section["text"] for section in index["docs"])
    assert Path("site/repository/CHANGELOG/index.html").is_file()
    loaded = r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="([^"]*)"|url\(["']?([^)]*)"""
    files = [*Path("site").rglob("*.html"), *Path("site").rglob("*.css")]
    found = {"".join(url) for f in files for url in re.findall(loaded, f.read_text("utf-8"))}
    assert found
    assert [url for url in found if re.match(r"(https?:)?//", url)] == []


@pytest.mark.slow
def test_a_broken_link_or_anchor_fails_the_build():
    config = yaml.safe_load((ROOT / "mkdocs.yml").read_text()) | {"nav": ["index.md"]}
    Path("mkdocs.yml").write_text(yaml.safe_dump(config))
    Path("docs").mkdir()
    shutil.copy(ROOT / "docs/repository.py", "docs")
    Path("NEWS.md").write_text("# News\n\n[back](docs/index.md#start)\n")
    page = Path("docs/index.md")
    page.write_text("# Start\n\n[a](../NEWS.md#news)\n")
    program(*BUILD)
    page.write_text("# Start\n\n[a](gone.md) [b](../GONE.md) [c](#nowhere) [d](../NEWS.md#olds)\n")
    assert "Aborted with 4 warnings" in program(*BUILD, code=1)
