"""Media files, and media in a table's cells, play in the page."""

import pytest

import burn_telemetry as bt
from tests.capture import media_files as made
from tests.compare.making import open_job

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_files_play_and_cells_show_their_media(report):
    with open_job("s", 0, {"n": 0}) as run:
        row = ["<b>cat</b>", bt.Image(made.image("a.jpg")), bt.Audio(made.audio("a.wav"))]
        run.log({"clip": bt.Video(made.video("a.webm")), "cells": bt.Table([row], list("abc"))})
    page = report("s").settled()
    loaded = "e => new Promise(done => e.readyState ? done() : e.onloadedmetadata = done)"
    video = page.locator('.reel[data-name="clip"] video')
    video.evaluate(loaded)
    assert video.evaluate("e => [e.videoWidth, e.duration]") == [32, 0.5]
    text, image, audio = page.locator('.reel[data-name="cells"] td').all()
    assert text.inner_text() == "<b>cat</b>"
    assert image.locator("img").evaluate("e => e.decode().then(() => e.naturalWidth)") == 32
    audio.locator("audio").evaluate(loaded)
    assert audio.locator("audio").evaluate("e => e.duration") == pytest.approx(1 / 6, abs=0.01)
