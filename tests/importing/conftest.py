from pathlib import Path

import pytest

from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture
def imported(cli):  # noqa: F811
    """Imports a folder into `new`, checks that it is as it was, and gives the runs by name."""

    def call(source="old", *words):
        before = contents(source)
        answer = cli("import", str(source), "-o", "new", "--json", *words)
        assert answer.code == 0, answer.err
        assert contents(source) == before
        return {run["name"]: run for run in answer.json["runs"]}

    return call


def contents(folder):
    paths = Path(folder).rglob("*")
    return {p: (p.lstat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def points(history, name):
    series = history.series(name)
    return list(zip(series.step.tolist(), list(series.value), strict=True))
