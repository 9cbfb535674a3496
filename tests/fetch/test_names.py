"""The spellings of a URL, and names in someone else's data that lead elsewhere."""

import json
import os
import posixpath
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._read.sweep_plan import NOTES_FOLDER, PlannedJob, SweepPlan, write_plan
from burn_telemetry._remote.fetch.address import address_of
from burn_telemetry._remote.fetch.contents import RemoteFile
from burn_telemetry._remote.fetch.places import Listed
from burn_telemetry._remote.fetch.screening import screened
from tests.fetch.making import numbers, rich


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("s3://b/runs/", "s3://b/runs"),
        ("S3://b//runs/./x/..", "s3://b/runs"),
        (Path("s3://b/runs"), "s3://b/runs"),
        ("s3a://b", "s3://b/"),
        ("s3://b/../../etc", "s3://b/etc"),
        ("s3://b/lr=[1,2]#a?b=%20", "s3://b/lr=[1,2]#a?b=%20"),
        ("ssh://me@host:2222/data", "sftp://me@host:2222/data"),
        ("sftp://me:secret@host:/data", "sftp://me@host/data"),
        ("file://localhost/data", "file:///data"),
        (Path("file:///data"), "file:///data"),
    ],
)
def test_spellings(typed, meant):
    assert str(address_of(typed)) == meant


@pytest.mark.parametrize("path", ["runs", "/a/s3://b", "C:/runs", "12:30/run", Path("a:b")])
def test_what_is_a_path(path):
    assert address_of(path) is None


def test_a_folder_with_a_colon_and_a_quoted_file_url():
    numbers(Path("s3:/lr=1 a").absolute())
    assert bt.load("s3:/lr=1 a").dir == Path("s3:/lr=1 a").absolute()
    assert bt.load(Path("s3:/lr=1 a").absolute().as_uri()).status == "finished"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("cluster:/home/me", "write sftp://cluster/home/me"),
        ("s3://", "names no bucket or host"),
        ("https://example.invalid/runs", "a web address cannot be listed"),
        ("s3://key:secret@b/runs", "leave the password out"),
        ("sftp://127.0.0.1:outputs/run", "'outputs' is no port"),
        ("nonesuch://b/runs", "nonesuch"),
    ],
)
def test_a_wrong_url(cli, url, message):
    said = cli("ls", url, code=1)
    assert message in said
    assert "secret" not in said


def test_errors_name_the_url(at, cli, cache):
    numbers("runs/a")
    numbers("runs/b")
    Path("empty").mkdir()
    with pytest.raises(
        bt.TelemetryError, match=f"no run in {at('runs')}; there is one in {at('runs/a')}"
    ):
        bt.load(at("runs"))
    for command in ("ls", "show", "why", "verify"):
        assert f"in {at('empty')}" in cli(command, at("empty"), code=1)
    assert f"such as {at('runs/a')}" in cli("show", at("runs"), code=1)


def test_what_would_only_change_the_cache_is_refused(cli):
    numbers("run")
    url = f"file://{os.getcwd()}/run"
    with pytest.raises(SystemExit):
        cli("clean", url, "--runs", "--yes")
    assert "only logger=alerts" in cli("watch", url, "logger=jsonl", "--once", code=1)


def test_a_link_out_of_the_run_is_not_followed(at, cache):
    rich("run")
    Path("private").write_text("private")
    for name, target in (
        ("ckpt/model.pt", Path("private").absolute()),
        ("shards/a", "../../../private"),
    ):
        Path("run/artifacts", name).unlink()
        Path("run/artifacts", name).symlink_to(target)
    history = bt.load(at("run"))
    with pytest.raises(bt.TelemetryError, match="is missing"):
        history.artifacts["best"]
    assert [path.name for path in history.artifacts["shards"].iterdir()] == ["deep"]
    assert all(path.resolve().is_relative_to(cache.resolve()) for path in cache.rglob("*"))


def test_a_job_note_cannot_name_a_folder_on_this_machine(sftp, cli):
    mine = numbers("mine").dir
    write_plan(Path("sweep"), SweepPlan("s", [], [PlannedJob(n, f"j{n}", [], {}) for n in (0, 1)]))
    Path("sweep", NOTES_FOLDER, "s").mkdir(parents=True)
    for job, path in enumerate([str(mine), "../" * 40 + str(mine)]):
        note = {"dir": path, "runs": [], "status": "failed", "error": None, "process": {}}
        note |= {"result": None, "settings": None}
        Path("sweep", NOTES_FOLDER, "s", f"{job}.json").write_text(json.dumps(note))
    assert [row["dir"] for row in cli("ls", "sweep", "--json")] == [str(mine)] * 2
    assert [row["dir"] for row in cli("ls", sftp.url("sweep"), "--json")] == [None] * 2


PARTS = st.lists(st.sampled_from(["a", "journal", "..", ".", "", "\0", "x" * 300]), max_size=4)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(PARTS, st.none() | PARTS), max_size=6))
def test_no_listing_leads_out_of_its_folder(names):
    listing = {
        "/".join(["/top", *parts]): RemoteFile(
            Listed(link=None if link is None else "/".join(link))
        )
        for parts, link in names
    }
    found = screened({"/top/journal/a": RemoteFile(Listed())} | listing, "/top", str)
    for path, file in found.items():
        assert posixpath.normpath(path) == path
        assert path == "/top" or found[posixpath.dirname(path)].listed.is_folder
        if file.listed.link is not None:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), file.listed.link))
            assert f"{target}/".startswith("/top/")
            assert posixpath.normpath(file.listed.link) == file.listed.link
