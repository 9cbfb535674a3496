"""The pages about values and the console say what the code does."""

import re

import pytest

import burn_telemetry as bt
from burn_telemetry._capture import (
    arrays,
    entries,
    histograms,
    media,
    nesting,
    pixels,
    plain,
    tables,
)
from burn_telemetry._process import provenance
from tests.docs.pages import run_page
from tests.probes import ROOT

VALUES = (ROOT / "docs/values.md").read_text()


@pytest.mark.parametrize("name", ["values.md", "console.md"])
def test_the_code_prints_what_the_page_shows(name):
    page = ROOT / "docs" / name
    printed = "".join(run_page(page).values())
    shown = re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert shown
    assert [text for text in shown if text not in printed] == []
    assert "burn-telemetry:" not in printed


def test_the_table_of_kinds_is_blank_where_a_destination_leaves_one_out():
    destinations = [bt.Jsonl, bt.TensorBoard, bt.OTel, bt.Rerun, bt.Wandb, bt.MLflow]
    table = VALUES[VALUES.index("| Kind | jsonl | TensorBoard | OpenTelemetry | Rerun | W&B |") :]
    for kind in bt.Destination.kinds:
        cells = re.search(rf"^\| {kind.__name__.lower()} \|(.*)\|$", table, re.MULTILINE)[1]
        filled = [bool(cell.strip()) for cell in cells.split("|")]
        assert filled == [kind in destination.kinds for destination in destinations], kind


def test_the_limits_and_variables_are_the_real_ones():
    limits = {
        "levels": nesting.MAX_DEPTH,
        "characters |\n| One call": entries.MAX_NAME,
        "entries": nesting.MAX_ENTRIES,
        "characters |\n| A table": plain.MAX_CHARACTERS,
        "cells": tables.MAX_CELLS,
        "elements": arrays.MAX_ELEMENTS,
        "items": arrays.MAX_LIST_ITEMS,
        "bins": histograms.MAX_BINS,
        "pixels |\n| A video": pixels.MAX_PIXELS,
        "pixels |\n| Audio": pixels.MAX_VIDEO_PIXELS,
        "channels": media.MAX_CHANNELS,
    }
    assert [unit for unit, most in limits.items() if f"| {most:,} {unit}" not in VALUES] == []
    listed = re.search("Only these: (.*)", VALUES)[1]
    assert tuple(re.findall(r"`(\w+)`", listed)) == provenance._VARIABLES
