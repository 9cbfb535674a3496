"""`report --watch`."""

import subprocess
import sys
from pathlib import Path

import pytest

from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.ranking import rank
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._report.page import Page
from tests.compare.making import journal_of, make_job, open_job, plan
from tests.probes import wait_for


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_an_open_page_follows_the_sweep_and_keeps_its_view(visit):
    plan("s", [{"n": 0}, {"n": 1}])
    words = ["report", "s", "--watch", "--interval", "0.1"]
    watcher = subprocess.Popen([sys.executable, "-m", "burn_telemetry", *words])
    try:
        with open_job("s", 0, {"n": 0}) as run:
            run.log({"val/loss": 3.0}, 0)
            wait_for(Path("report.html").exists)
            reader = visit(Path("report.html").absolute())
            wait_for(lambda: reader.texts("#charts h3"))
            reader.tick("n=0")
            reader.page.check("#log")
            reader.page.fill("#metrics", "lo")
            address = reader.settled().url
            run.log({"val/loss": 2.0}, 1)
            wait_for(lambda: reader.drawn("val/loss") == {(0, 3), (1, 2)})
        make_job("s", 1, {"n": 1}, [1.0])
        assert watcher.wait(120) == 0
    finally:
        watcher.kill()
    wait_for(lambda: reader.texts("#census .status") == ["2 finished"])
    assert reader.text("#winner strong") == "n=1"
    assert (reader.page.url, list(reader.lines("val/loss"))) == (address, ["n=0"])
    assert reader.page.evaluate("document.activeElement.id") == "metrics"


def test_an_update_reads_only_what_is_new(monkeypatch):
    make_job("s", 0, {"n": 0}, range(50_000))
    finder, page, read, sizes = Finder("s", follows=True), Page(), FileSource.read, []

    def counting(source, offset, size):
        sizes.append(len(data := read(source, offset, size)))
        return data

    with open_job("s", 1, {"n": 1}) as run:
        for step in range(50_000):
            run.log({"val/loss": 1.0}, step)
        before = page.render(rank(finder.read()), "")
        run.log({"val/loss": 0.5})
        monkeypatch.setattr(FileSource, "read", counting)
        after = page.render(rank(finder.read()), "")
    assert ['"total":50001' in text for text in (before, after)] == [False, True]
    assert 0 < sum(sizes) < journal_of("s/0").stat().st_size / 2
