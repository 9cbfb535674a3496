"""Damage that is known shows in `problems` and in listings, and `verify` finds the rest."""

import errno
import json
import multiprocessing
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._cli import verify
from burn_telemetry._cli.main import main
from burn_telemetry._journal.scan import FileSource
from tests.read.making import attempt, flip, journal


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    root = tmp_path_factory.mktemp("whole")
    (root / "model.pt").write_text("weights")

    def store(run):
        run.log({"sample": np.arange(4000.0)}, 0)
        run.log_artifact(root / "model.pt")

    def write():
        for end, *more in (("failed", store), ("failed",), ("finished",)):
            rows = (lambda step: {"loss": 1.0, **{f"m{n}": 0.5 for n in range(50)}}, range(400))
            attempt(end, rows, *more, dir=root / "run", destinations=[bt.Jsonl(include=["loss"])])
        with bt.attach(root / "run") as job:
            job.log({"score": 1.0}, 0)

    # While its writer lives, a journal that is not there may be about to appear.
    writer = multiprocessing.get_context("fork").Process(target=write)
    writer.start()
    writer.join()
    assert writer.exitcode == 0
    assert main(["sync", str(root)]) == 0
    return root / "run"


@pytest.fixture
def run(whole):
    return Path(shutil.copytree(whole, "run", symlinks=True))


def printed(capsys, *arguments):
    capsys.readouterr()
    code = main([*arguments, "run", "--json"])
    (facts,) = json.loads(capsys.readouterr().out)
    return code, "\n".join(facts["problems"])


def one(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def test_a_whole_run_has_no_problem(run, capsys):
    assert bt.load(run).problems == []
    assert printed(capsys, "ls") == printed(capsys, "verify") == (0, "")


@pytest.mark.parametrize(
    ("pattern", "harm", "words"),
    [
        ("journal/r0-a0.journal", os.remove, "r0-a0.journal is missing"),
        ("journal/r0-a1.journal", os.remove, "r0-a1.journal is missing"),
        ("journal/attached/0.journal", os.remove, "attached/0.journal is missing"),
        ("journal/r0-a2.journal", os.remove, "r0-a2.journal is missing"),
        ("artifacts/model.pt", os.remove, "'model.pt' is missing"),
        ("journal/media/*.pack", os.remove, "pack is missing or cut short"),
        ("journal/media/*.pack", lambda path: os.truncate(path, 9), "cut short"),
        ("journal/run.json", lambda path: os.truncate(path, 0), "run.json is missing or damaged"),
        ("journal/cursors/*.json", lambda path: os.truncate(path, 0), "jsonl.r0.json is damaged"),
    ],
)
def test_known_damage_shows_everywhere(run, capsys, pattern, harm, words):
    harm(one(run, pattern))
    assert words in "\n".join(bt.load(run).problems)
    assert words in printed(capsys, "ls")[1]
    code, found = printed(capsys, "verify")
    assert code == 1
    assert words in found or "'sample' cannot be read" in found


@pytest.mark.parametrize(
    ("pattern", "offset", "words"),
    [
        ("journal/r0-a1.journal", 50_000, "r0-a1.journal: bytes"),
        ("journal/media/*.pack", 100, "1 of the values of 'sample' cannot be read"),
        ("artifacts/model.pt", 3, "'model.pt' has changed"),
        ("metrics.jsonl", 5000, "metrics.jsonl"),
    ],
)
def test_verify_finds_a_flipped_bit_anywhere(run, capsys, pattern, offset, words):
    flip(one(run, pattern), offset)
    assert main(["verify", "run"]) == 1
    out = capsys.readouterr().out
    assert words in out
    assert out.endswith("1 run read: 1 with damage\n")


def test_verify_flags_a_copy_and_refuses_a_folder_without_runs(run, capsys):
    shutil.copytree(run, "backup", symlinks=True)
    assert main(["verify", "."]) == 1
    assert capsys.readouterr().out.count("has the same id") == 2
    assert main(["verify", "run/artifacts"]) == 1
    assert "there are no runs" in capsys.readouterr().err


def test_a_journal_that_lost_its_end_is_not_taken_for_a_kill(run):
    os.truncate(journal(attempt=2), 9000)
    assert "r0-a2.journal is cut short" in verify._report(run)["problems"][0]


def test_a_failure_to_read_is_neither_damage_nor_a_status_and_is_not_remembered(run, capsys):
    (run / "journal/summary.json").unlink()
    read = FileSource.read

    def failing(least):
        def fail(self, offset, size):
            if size >= least:
                raise OSError(errno.EIO, "Input/output error")
            return read(self, offset, size)

        return fail

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileSource, "read", failing(0))
        with pytest.raises(bt.TelemetryError, match=r"cannot read the run.*Input/output"):
            bt.load(run)
        patch.setattr(FileSource, "read", failing(100_000))
        assert "could not be read" in bt.load(run).problems[0]
        assert "could not be read" in printed(capsys, "ls")[1]
    assert (bt.load(run).problems, printed(capsys, "ls")) == ([], (0, ""))
