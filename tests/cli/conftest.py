import json
from typing import NamedTuple

import pytest

from burn_telemetry._cli.main import main
from tests.compare.making import make_sweep


class Answer(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    def row(self, word):
        return next(line.split() for line in self.out.splitlines() if word in line.split())

    def assert_refused(self, *words):
        assert (self.code, self.out) == (1, "")
        assert len(self.err.splitlines()) == 1
        assert all(word in self.err for word in words), self.err


@pytest.fixture
def cli(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    # Under load, progress would turn up on stderr.
    monkeypatch.setattr("burn_telemetry._model.progress._SILENCE", 1e6)

    def call(*words):
        capsys.readouterr()
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        return Answer(code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """Only to be read."""
    return make_sweep(tmp_path_factory.mktemp("sweep"))
