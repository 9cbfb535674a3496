import json
import os

import pytest

from burn_telemetry._cli.main import main
from tests.fetch.sftp import Server
from tests.health.conftest import inbox  # noqa: F401
from tests.remote.conftest import _patient_uploads, _s3_server, s3, url  # noqa: F401


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty one, and no progress on a slow machine."""
    path = tmp_path_factory.mktemp("fetched")
    monkeypatch.setenv("BURN_TELEMETRY_CACHE", str(path))
    monkeypatch.setattr("burn_telemetry._model.progress._SILENCE", 1e6)
    return path


@pytest.fixture
def sftp(tmp_path_factory, monkeypatch):
    server = Server(tmp_path_factory.mktemp("home"))
    monkeypatch.setenv("HOME", str(server.home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    yield server
    server.stop()


@pytest.fixture(params=["file", "sftp"])
def at(request):
    """Gives the URL of a plain folder."""
    if request.param == "sftp":
        return request.getfixturevalue("sftp").url
    return lambda path: f"file://{os.path.abspath(path)}"


@pytest.fixture
def cli(capsys):
    """Runs a command, and gives what it printed: parsed with --json, and its error if it fails."""

    def run(*words, code=0):
        capsys.readouterr()
        found = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert found == code, out + err
        return json.loads(out) if "--json" in words and out else out + err

    return run
