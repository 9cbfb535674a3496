"""Media side by side, and what went wrong."""

import base64
import io
import json

import numpy as np
import PIL.Image
import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._report import gallery
from tests.compare.making import open_job
from tests.probes import Probe, python, raising

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def pictures(reader, name):
    images = reader.settled().locator(f'.reel[data-name="{name}"] img').all()
    return [
        PIL.Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").partition(",")[2])))
        for image in images
    ]


def test_every_kind_shows_for_the_chosen_runs_at_the_chosen_step(report, visit):
    for job in range(3):
        with open_job("s", job, {"n": job}) as run:
            for step in (0, 10, 20):
                run.log({"grey": bt.Image(np.full((4, 4), 50 * job + step, np.uint8))}, step)
            run.log({"words": "first"}, 20)
            frames = np.arange(3, dtype=np.uint8)[:, None, None] * np.full((3, 8, 8), 99, np.uint8)
            boxes = [{"xyxy": [4, 4, 60, 60], "label": "cat"}]
            values = {
                "words": f"second of {job}",
                "boxed": bt.Image(np.zeros((64, 64, 3), np.uint8), boxes=boxes),
                "clip": bt.Video(frames),
                "tone": bt.Audio(np.sin(np.arange(4000)), 8000),
                "cells": bt.Table([[n, None] for n in range(60)], ["n", "none"]),
                "spread": bt.Histogram(counts=[1, 4, 2], edges=[0, 1, 2, 4]),
            }
            run.log(values, 20)
    reader = report("s")
    page = reader.page
    reader.tick("n=2", "n=1")
    assert [picture.getpixel((0, 0)) for picture in pictures(reader, "grey")] == [120, 70]
    page.get_by_label("step of grey").press("ArrowLeft")
    other = visit(reader.settled().url)
    assert [picture.getpixel((0, 0)) for picture in pictures(other, "grey")] == [110, 60]
    assert reader.text("[data-name=grey] output") == "step 10"
    assert reader.texts("[data-name=words] pre") == ["first\nsecond of 2", "first\nsecond of 1"]
    boxed = pictures(reader, "boxed")[0]
    assert (
        any(boxed.getpixel((60, 40))) or any(boxed.getpixel((59, 40))),
        boxed.getpixel((32, 45)),
    ) == (True, (0, 0, 0))
    page.get_by_label("play clip of n=2").click()
    assert [getattr(picture, "n_frames", 1) for picture in pictures(reader, "clip")] == [3, 1]
    audio = page.locator("audio").first
    audio.evaluate("audio => audio.readyState || new Promise(r => audio.onloadedmetadata = r)")
    assert audio.evaluate("audio => audio.duration") == 0.5
    assert reader.texts("[data-name=cells] figure:first-child td")[-2:] == ["49", ""]
    assert "the first 50 of 60 rows" in reader.text("[data-name=cells] figcaption")
    assert reader.texts("[data-name=spread] title")[:3] == [
        "1 from 0 to 1",
        "4 from 1 to 2",
        "2 from 2 to 4",
    ]


def test_the_page_says_what_it_left_out(report, monkeypatch):
    monkeypatch.setattr(gallery, "_BUDGET", 20_000)
    noise = np.random.default_rng(0)
    for job in range(2):
        with open_job("s", job, {"n": job}) as run:
            for step in range(30):
                run.log({"noise": bt.Image(noise.integers(0, 255, (50, 50), np.uint8))}, step)
    reader = report("s")
    assert (
        reader.text("[data-name=noise] small") == "55 of these runs' 60 steps are left out for size"
    )
    assert [text.split()[1] for text in reader.texts("[data-name=noise] figcaption")] == [
        "29",
        "29",
    ]


def test_bad_runs_are_listed_with_their_cause(report, sweep):
    reader = report(sweep)
    assert reader.texts("#failures .status") == ["failed", "killed", "preempted", "not started"]
    assert "FloatingPointError: the loss exploded" in reader.text("#failures summary")
    assert "Traceback (most recent call last)" in reader.text("#failures pre")


def test_the_rank_that_caused_it_is_the_one_that_why_names(report, capsys):
    code = """
        os.environ.update(RANK=sys.argv[1], WORLD_SIZE="2", MASTER_PORT="1")
        with bt.Run(dir="r", name="two") as run:
            for step in range(5):
                with run.span("forward"):
                    run.log({"loss": 1.0}, step)
            if sys.argv[1] == "1":
                raise MemoryError("no room")
    """
    assert [python(code, rank).returncode for rank in (1, 0)] == [1, 0]
    main(["why", "r", "--json"])
    cause = json.loads(capsys.readouterr().out)["cause"]
    reader = report("r")
    assert cause in reader.text("#failures summary")
    assert reader.column("rank", "[aria-label=Ranks]") == ["1 (the cause)", "0"]
    assert reader.column("status", "[aria-label=Ranks]") == ["failed", "finished"]
    assert reader.column("count", "[aria-label=Phases]") == ["5"]


def test_each_destinations_backlog_shows(report):
    stuck = Probe()
    stuck.before["write"] = raising(bt.DeliveryError("it is down", retry_after=float("inf")))
    with bt.Run({"stuck": stuck, "lines": bt.Jsonl()}, dir="r", close_timeout=120) as run:
        run.log({"loss": 1.0})
    reader = report("r")
    reader.page.click("#health summary")
    table = "[aria-label=Destinations]"
    assert reader.column("destination", table) == ["lines", "stuck"]
    assert reader.column("state", table) == ["complete", "stopped: it is down"]
    assert [float(size.split()[0]) > 0 for size in reader.column("backlog", table)] == [False, True]
