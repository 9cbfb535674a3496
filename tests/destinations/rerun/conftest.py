import subprocess

import pytest

from tests.readers.rerun import RERUN


@pytest.fixture(autouse=True)
def _own_settings(tmp_path, monkeypatch):
    """Rerun's programs keep their settings here, and send no usage data."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    subprocess.run([RERUN, "analytics", "disable"], check=True, capture_output=True)
