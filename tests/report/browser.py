"""A report in a real browser, used as a reader would."""

import csv
from pathlib import Path

from burn_telemetry._cli.main import main
from burn_telemetry._cli.viewing import replacing
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.ranking import rank
from burn_telemetry._report.page import Page

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


def write_report(*words, path="mailed/page.html"):
    assert main(["report", *map(str, words), "-o", str(path)]) == 0
    return Path(path).absolute()


class Watcher:
    """Writes the page as `report --watch` does, but only when it is told to."""

    def __init__(self, *roots):
        self.finder, self.page, self.count = Finder(*roots, follows=True), Page(), 0
        self.path = Path("live.html").absolute()

    def write(self):
        self.count += 1
        ranking = rank(self.finder.read(quiet=True), guess=True)
        with replacing(self.path) as draft:
            draft.write_text(self.page.render(ranking, f"version {self.count}", 0.1), "utf-8")
        return self.path

    def show(self, reader):
        """Returns once the reader's page has drawn the runs as they are now."""
        self.write()
        reader.page.wait_for_selector(f"h1:text-is('version {self.count}')")
        reader.settled()


class Reader:
    def __init__(self, page):
        self.page = page

    def settled(self):
        # A change of the view marks the page busy at once, but a scroll only after a frame.
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        self.page.wait_for_selector("body:not([aria-busy])", state="attached")
        return self.page

    def text(self, selector):
        return self.settled().locator(selector).first.text_content()

    def texts(self, selector):
        return self.settled().locator(selector).all_text_contents()

    def column(self, title, table="#leaderboard"):
        index = self.texts(f"{table} th").index(title)
        return self.texts(f"{table} tbody td:nth-child({index + 1})")

    def sort(self, title):
        self.settled().locator("#leaderboard").get_by_role("button", name=title, exact=True).click()

    def tick(self, *names):
        for name in names:
            self.settled().get_by_label(f"choose {name}", exact=True).check()

    def brush(self, column, start, end):
        """Drags straight down an axis, between two shares of its height."""
        track = self.settled().locator(f'.axis[data-column="{column}"] .track')
        track.scroll_into_view_if_needed()
        box = track.bounding_box()
        self._drag(
            *((box["x"] + box["width"] / 2, box["y"] + s * box["height"]) for s in (start, end))
        )

    def figure(self, metric):
        index = self.settled().eval_on_selector_all(
            "#charts figure", "(all, name) => all.findIndex(f => f.dataset.metric === name)", metric
        )
        assert index >= 0, metric
        figure = self.page.locator("#charts figure").nth(index)
        figure.scroll_into_view_if_needed()
        # The page hears that a chart is in sight some time after the next frame.
        self.page.evaluate("new Promise(requestAnimationFrame)")
        self.settled()
        return figure

    def note(self, metric):
        return self.figure(metric).locator(".note").text_content()

    def plot(self, metric, what):
        return self.figure(metric).locator(".plot").evaluate(f"plot => plot.{what}")

    def lines(self, metric):
        """The lines that have a legend entry, by name."""
        return {trace["name"]: trace for trace in self.plot(metric, "data") if "name" in trace}

    def drawn(self, metric):
        """Every point of every line."""
        traces = [trace for trace in self.plot(metric, "data") if "lines" in trace["mode"]]
        return {point for trace in traces for point in zip(trace["x"], trace["y"], strict=True)}

    def pixel(self, metric, x, y):
        """Where plotly itself has put a point."""
        box = self.figure(metric).locator(".plot").bounding_box()
        place = "(plot, [x, y]) => [[plot._fullLayout.xaxis, x], [plot._fullLayout.yaxis, y]]"
        left, top = (
            self.figure(metric)
            .locator(".plot")
            .evaluate(f"{place}.map(([axis, value]) => axis._offset + axis.c2p(value))", [x, y])
        )
        return box["x"] + left, box["y"] + top

    def hover(self, metric, x, y):
        self.page.mouse.move(*self.pixel(metric, x, y))
        return self.tip(metric)

    def tip(self, metric):
        return self.figure(metric).locator(".tip").text_content()

    def zoom(self, metric, start, end):
        low, high = self.plot(metric, "layout.yaxis.range")
        self._drag(*(self.pixel(metric, x, (low + high) / 2) for x in (start, end)))

    def download(self, metric, form):
        with self.page.expect_download() as saved:
            self.figure(metric).get_by_role("button", name=form).click()
        return Path(saved.value.path())

    def data(self, metric):
        return list(csv.DictReader(self.download(metric, "CSV").read_text().splitlines()))

    def _drag(self, start, end):
        mouse = self.page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=2)
        mouse.up()
