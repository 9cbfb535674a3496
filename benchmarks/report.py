"""From the command to the first drawn curves: the report beside TensorBoard, on the same runs."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import requests
from playwright.sync_api import Browser, Page, sync_playwright

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_least, at_most, in_turns, print_table, ratio

RUNS, STEPS, METRICS, ROUNDS = 100, 100_000, 10, 3
NAMES = [f"train/m{index}" for index in range(METRICS)]
_PATIENCE = 1800


class Cost(NamedTuple):
    seconds: float
    #: The highest sum of the memory of the command's processes and the browser's.
    memory: int


def run(root: Path, receiver: object) -> Iterator[Result]:
    make_runs(root / "runs")
    yield from compare(root)


def make_runs(folder: Path) -> None:
    for seed in range(RUNS):
        noise = np.random.default_rng(seed).normal(1, 0.1, (STEPS, METRICS))
        rows = noise / np.arange(1, STEPS + 1)[:, None] ** 0.2
        place = folder / str(seed)
        with bt.Run([bt.TensorBoard()], place, f"seed={seed}", {"seed": seed}) as one:
            one.define(NAMES[0], goal="min")
            for step, row in enumerate(rows.tolist()):
                one.log(dict(zip(NAMES, row, strict=True)), step)


def compare(root: Path) -> Iterator[Result]:
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    with sync_playwright() as playwright:

        def contender(show: Callable[[Path, Page], None]) -> Callable[[], Cost]:
            return lambda: measure(playwright.chromium.launch(executable_path=program), root, show)

        costs = in_turns(
            {"report": contender(report), "TensorBoard": contender(tensorboard)}, ROUNDS
        )
    seconds = {name: [cost.seconds for cost in found] for name, found in costs.items()}
    memory = {name: [cost.memory / 1e6 for cost in found] for name, found in costs.items()}
    rows = [(name, Spread.of(seconds[name]), Spread.of(memory[name])) for name in costs]
    print_table(("to the first curves", "seconds", "MB"), rows)
    yield at_least(
        "first curves, sooner than TensorBoard", 3, ratio(seconds["TensorBoard"], seconds["report"])
    )
    yield at_most(
        "their memory, over TensorBoard's", 0.5, ratio(memory["report"], memory["TensorBoard"])
    )
    size = (root / "report.html").stat().st_size / 1e6
    yield at_most("the report's file", 10, Spread.of([size]), " MB")


def measure(browser: Browser, root: Path, show: Callable[[Path, Page], None]) -> Cost:
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(1000 * _PATIENCE)
    idle, peak, done = _memory(), [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.25):
            peak.append(_memory())

    sampler, started = threading.Thread(target=sample), time.monotonic()
    sampler.start()
    try:
        show(root, page)
        return Cost(time.monotonic() - started, max(*peak, _memory()) - idle)
    finally:
        done.set()
        sampler.join()
        browser.close()


def _memory() -> int:
    """Of all that this process has started, without counting shared pages twice."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):  # it has just ended
            total += process.memory_full_info().pss
    return total


def report(root: Path, page: Page) -> None:
    command = [sys.executable, "-m", "burn_telemetry", "report", "runs", "--json"]
    with tempfile.TemporaryDirectory(dir=root) as cache:  # so that each round is a first read
        env = os.environ | {"BURN_TELEMETRY_CACHE": cache}
        subprocess.run(command, cwd=root, env=env, check=True, capture_output=True)
    page.goto((root / "report.html").as_uri())
    page.wait_for_selector(".plot .js-line", state="attached")
    drawn = "(plot, last) => plot.data.flatMap(t => t.x).filter(x => x === last).length"
    assert page.locator(".plot").first.evaluate(drawn, STEPS - 1) == RUNS


def tensorboard(root: Path, page: Page) -> None:
    """It draws what it has loaded so far, so the page is opened once it has every run's curve."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    flags = ["--logdir", str(root / "runs"), "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "tensorboard.main", *flags, "--load_fast", "true"]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + _PATIENCE
        while not _has_loaded(address):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("TensorBoard did not load the runs")
            time.sleep(0.25)
        page.goto(f"{address}/#timeseries")
        page.wait_for_selector("scalar-card line-chart :is(canvas, svg path)", state="attached")
        page.wait_for_function(
            "!document.querySelector('scalar-card').querySelector('mat-spinner')"
        )
    finally:
        server.terminate()
        server.wait()


def _has_loaded(address: str) -> bool:
    try:
        tags = requests.get(f"{address}/data/plugin/scalars/tags", timeout=_PATIENCE).json()
    except requests.ConnectionError:
        return False
    return sum(NAMES[0] in found for found in tags.values()) == RUNS
