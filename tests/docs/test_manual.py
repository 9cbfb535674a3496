"""The pages about values and the console say what the code does."""

import re

import pytest

import burn_telemetry as bt
from burn_telemetry._capture import arrays, call, nesting, plain
from burn_telemetry._capture.kinds import archetype, audio, histogram, image, table
from burn_telemetry._capture.kinds.kind import MAX_FILE_BYTES
from burn_telemetry._journal.frames import LARGEST_FRAME
from burn_telemetry._model import media_formats
from burn_telemetry._process import provenance
from tests.docs.pages import run_page
from tests.probes import ROOT

VALUES = (ROOT / "docs/values.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["values.md", "measuring.md", "console.md"])
def test_the_code_prints_what_the_page_shows(name):
    page = ROOT / "docs" / name
    printed = "".join(run_page(page).values())
    shown = re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert shown
    assert [text for text in shown if text not in printed] == []
    assert "burn-telemetry:" not in printed


def test_the_table_of_kinds_is_blank_where_a_destination_leaves_one_out():
    destinations = [bt.Jsonl, bt.TensorBoard, bt.OTel, bt.Rerun, bt.Wandb, bt.MLflow]
    text = VALUES[VALUES.index("| Kind | jsonl | TensorBoard | OpenTelemetry | Rerun | W&B |") :]
    for kind in bt.Destination.kinds:
        cells = re.search(rf"^\| {kind.__name__.lower()} \|(.*)\|$", text, re.MULTILINE)[1]
        filled = [bool(cell.strip()) for cell in cells.split("|")]
        assert filled == [kind in destination.kinds for destination in destinations], kind


def test_the_limits_and_variables_are_the_real_ones():
    limits = {
        "Nesting of mappings or lists": [nesting.MAX_DEPTH],
        "A name, once flattened": [nesting.MAX_NAME],
        "One call, or a config": [nesting.MAX_ENTRIES],
        "One call's counters": [call.MAX_COUNTERS],
        "A text or a table's cell": [plain.MAX_CHARACTERS],
        "A table": [table.MAX_CELLS, table.MAX_MEDIA_CELLS, LARGEST_FRAME >> 20],
        "A tensor, audio, or a histogram's values": [arrays.MAX_ELEMENTS],
        "The same, given as Python lists": [arrays.MAX_LIST_ITEMS],
        "A histogram": [histogram.MAX_BINS],
        "An image or a batch": [media_formats.MAX_PIXELS],
        "An image's overlays": [image.MAX_BOXES, image.MAX_MASKS, image.MAX_CLASS],
        "An archetype": [archetype.MAX_BYTES],
        "A video": [media_formats.MAX_VIDEO_PIXELS],
        "Audio": [audio.MAX_CHANNELS],
        "A media file": [MAX_FILE_BYTES],
    }
    rows = re.findall(r"^\| (.*) \| (\d.*) \|$", VALUES[VALUES.index("| What | Limit |") :], re.M)
    shown = {what: re.findall(r"\d+", limit.replace(",", "")) for what, limit in rows}
    assert shown == {what: list(map(str, numbers)) for what, numbers in limits.items()}
    listed = re.search(r"We keep only these: (.*?)\n\n", VALUES, re.DOTALL)[1]
    assert tuple(re.findall(r"`(\w+)`", listed)) == provenance._VARIABLES
