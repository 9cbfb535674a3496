"""Importing the event files that PyTorch's, tensorboardX's and TensorBoard's own writers make."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tensorboardX
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import SummaryWriter

import burn_telemetry as bt
from burn_telemetry._import import receipt
from burn_telemetry._import.framing import event_records
from burn_telemetry._journal.claims import claim_turn
from tests.importing.conftest import points

both_writers = pytest.mark.parametrize("writer", [SummaryWriter, tensorboardX.SummaryWriter])


def train(folder, steps, value=1.0, **options):
    with SummaryWriter(folder, **options) as writer:
        for step in steps:
            writer.add_scalar("loss", value, step)


def event_file(folder):
    (path,) = Path(folder).glob("*tfevents*")
    return path


@both_writers
def test_values_keep_their_steps_and_times(imported, writer):
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    with writer("old/a") as old:
        for step in range(50):
            old.add_scalar("loss", 1 / (step + 1), step * 1000, walltime=1.6e9 + step)
        old.add_image("image", pixels, 3, dataformats="HWC")
        old.add_text("note", "hello", 4)
        old.add_histogram("weights", np.arange(100.0), 5)
        old.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 6)
    (run,) = imported().values()
    history, series = bt.load("new/a"), bt.load("new/a").series("loss")
    expected = EventAccumulator("old/a").Reload().Scalars("loss")
    assert points(history, "loss") == [(event.step, event.value) for event in expected]
    assert series.time.tolist() == [event.wall_time for event in expected]
    assert history.attempts[0].started == 1.6e9
    assert np.array_equal(points(history, "image")[0][1].data, pixels)
    assert points(history, "note") == [(4, "hello")]
    weights = points(history, "weights")[0][1]
    assert (sum(weights.counts), weights.edges[0], weights.edges[-1]) == (100, 0, 99)
    assert (run["status"], run["points"]) == ("unknown", 53)
    assert run["problems"] == ["skipped: 'pr': TensorBoard's pr_curves has no counterpart here"]


def test_tensors_and_files_are_what_their_plugin_says(imported):
    gif, frames = io.BytesIO(), [PIL.Image.new("L", (4, 4), shade) for shade in (0, 200)]
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:])
    clip = Summary.Value(tag="clip", image=Summary.Image(encoded_image_string=gif.getvalue()))
    bare = text_pb("note", "second")
    bare.value[0].ClearField("metadata")
    writer = EventFileWriter("old")
    summaries = [scalar_pb("loss", 0.5), histogram_pb("h", [1, 2, 3]), text_pb("note", "first")]
    for step, summary in enumerate([*summaries, bare, Summary(value=[clip])]):
        writer.add_event(
            Event(wall_time=5.0, step=step, summary=Summary.FromString(summary.SerializeToString()))
        )
    writer.close()
    with SummaryWriter("old") as second:
        second.add_scalar("exact", 0.1, 7, new_style=True, double_precision=True)
        second.add_audio("sound", np.zeros(80), 7, sample_rate=8000)
    assert imported()["old"]["problems"] == []
    history = bt.load("new/old")
    assert (points(history, "loss"), points(history, "exact")) == ([(0, 0.5)], [(7, 0.1)])
    assert sum(points(history, "h")[0][1].counts) == 3
    assert points(history, "note") == [(2, "first"), (3, "second")]
    assert isinstance(video := points(history, "clip")[0][1], bt.Video)
    assert video.file.content == gif.getvalue()
    assert points(history, "sound")[0][1].sample_rate == 8000


@both_writers
def test_folders_that_a_writer_makes_join_its_run(imported, writer):
    with writer("old/a") as old:
        old.add_scalar("acc", 0.25, 9)
        old.add_scalars("loss/parts", {"x": 1.0, "y_z": 2.0}, 9)
        old.add_hparams({"lr": 0.1, "depth": 2}, {"acc": 0.5})
        name = {"run_name" if writer is SummaryWriter else "name": "other"}
        old.add_hparams({"lr": 0.2}, {"acc": 0.75}, **name)
    for stage in ("train", "val"):
        train(f"old/b/{stage}", [0])
    runs = imported()
    assert set(runs) == {"a", "a/other", "b"}
    history = bt.load("new/a")
    assert history.last == {"acc": 0.5, "loss/parts/x": 1.0, "loss/parts/y_z": 2.0}
    assert points(history, "acc") == [(9, 0.25), (9, 0.5)]
    assert history.config == {"lr": 0.1, "depth": 2}
    assert bt.load(runs["a/other"]["dir"]).config == {"lr": 0.2}
    assert bt.load("new/b").last == {"train/loss": 1.0, "val/loss": 1.0}


@pytest.mark.parametrize("at_once", [True, False])
def test_restarts_replace_the_steps_that_they_redo_or_purge(imported, at_once):
    train("old/redone", range(4))
    train("old/purged", range(6))
    if not at_once:
        imported()
    train("old/redone", range(2, 5), 2.0)
    train("old/purged", [2], 2.0, purge_step=2)
    imported()
    assert points(bt.load("new/redone"), "loss") == [(0, 1), (1, 1), (2, 2), (3, 2), (4, 2)]
    assert points(bt.load("new/purged"), "loss") == [(0, 1), (1, 1), (2, 2)]
    assert len(bt.load("new/purged").series("loss", all=True).step) == 7


def test_a_second_import_adds_only_what_is_new(imported, cli):
    train("old/a", range(10))
    whole = (path := event_file("old/a")).read_bytes()
    path.write_bytes(whole[:-100])
    first = imported()["a"]
    assert first["points"] == 7
    assert "ends in the middle of a record" in bt.load("new/a").problems[0]
    assert cli("edit", "new", "--tag", "kept").code == cli("sync", "new", "logger=jsonl").code == 0
    assert imported()["a"]["change"] == "unchanged"
    path.write_bytes(whole)
    train("old/b", [0])
    shutil.move("old", "moved")
    runs = imported("moved")
    assert [(run["change"], run["points"]) for run in runs.values()] == [("updated", 3), ("new", 1)]
    history = bt.load("new/a")
    assert history.series("loss", all=True).step.tolist() == list(range(10))
    assert (history.problems, len(history.attempts)) == ([], 1)
    assert cli("ls", "new/a", "--json").out.count('"kept"') == 1
    assert cli("sync", "new/a").code == cli("verify", "new").code == 0
    lines = map(json.loads, next(Path("new/a").glob("*.jsonl")).read_text().splitlines())
    assert [line["step"] for line in lines if "loss" in str(line)] == list(range(10))


def test_an_import_that_broke_off_is_done_again_without_doubles(imported, cli, monkeypatch):
    train("old/a", range(5))
    store = receipt.Receipt.store

    def full_disk(self, run):
        if any(self.sizes):
            raise OSError(28, "No space left on device")
        store(self, run)

    with monkeypatch.context() as patch:
        patch.setattr(receipt.Receipt, "store", full_disk)
        cli("import", "old", "-o", "new").assert_refused("No space")
    assert imported()["a"]["dir"] == str(Path("new/a").resolve())
    assert bt.load("new/a").series("loss", all=True).step.tolist() == list(range(5))


def test_damage_costs_one_record_and_is_a_problem(imported):
    train("old/a", range(100))
    data = bytearray((path := event_file("old/a")).read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert imported()["a"]["points"] == 99
    (problem,) = bt.load("new/a").problems
    assert "is damaged at byte" in problem


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=8), st.data())
def test_any_flipped_byte_costs_exactly_its_record(tmp_path_factory, records, data):
    writer = RecordWriter(buffer := io.BytesIO())
    owners = []
    for number, record in enumerate(records):
        writer.write(record)
        owners += [number] * (buffer.tell() - len(owners))
    damaged, problems = bytearray(buffer.getvalue()), []
    at = data.draw(st.integers(0, len(damaged) - 1))
    damaged[at] ^= data.draw(st.integers(1, 255))
    (path := tmp_path_factory.getbasetemp() / "flipped").write_bytes(damaged)
    with path.open("rb") as file:
        found = list(event_records(file, problems.append))
    assert found == records[: owners[at]] + records[owners[at] + 1 :]
    assert len(problems) == 1


def test_what_is_no_source_or_no_place_for_runs_is_refused(cli):
    cli("import", "old", "-o", "new").assert_refused("there is no folder")
    train("elsewhere", [0])
    Path("old").mkdir()
    Path("old/link").symlink_to("../elsewhere")
    Path("old/events.out.tfevents.1").symlink_to(event_file("elsewhere").resolve())
    with bt.Run([bt.TensorBoard()], dir="old/ours") as run:
        run.log({"loss": 1.0})
    cli("import", "old", "-o", "new").assert_refused("found no", "link that leaves", "our runs")
    cli("import", "elsewhere", "-o", "elsewhere/new").assert_refused("never changed")
    assert not Path("new").exists()


def test_a_table_of_arguments_is_the_config_without_its_secrets(imported):
    table = "|param|value|\n|-|-|\n|seed|1|\n|cuda|True|\n|env|Pong-v5|\n|api_key|s3cr3t-0042|"
    with SummaryWriter("old") as writer:
        writer.add_text("hyperparameters", table)
    imported()
    history = bt.load("new/old")
    assert history.config == {"seed": 1, "cuda": True, "env": "Pong-v5", "api_key": "***"}
    assert history.last["hyperparameters"] == table.replace("s3cr3t-0042", "***")


def test_a_second_import_at_the_same_time_is_refused(cli):
    train("old", [0])
    Path("new").mkdir()
    claim_turn(lambda number: Path(f"new/.import-{number}.claim"), "another")
    cli("import", "old", "-o", "new").assert_refused("another import")
