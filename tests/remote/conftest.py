import os
import shutil

import pytest

from burn_telemetry._model.settings import Telemetry
from burn_telemetry._remote.mirror import Mirror
from tests.remote.s3 import S3


def _only_this_login(patch, server):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        patch.delenv(name)
    for name, value in server.env.items():
        patch.setenv(name, value)


@pytest.fixture(autouse=True)
def _patient_uploads(monkeypatch):
    """The helper runs at a low priority, so a busy machine can hold it up beyond the default."""
    begin = Mirror.__init__

    def patiently(self, folder, share, patience, *rest):
        is_default = patience == Telemetry.close_timeout
        begin(self, folder, share, 200.0 if is_default else patience, *rest)

    monkeypatch.setattr(Mirror, "__init__", patiently)


@pytest.fixture(scope="session")
def _s3_server(tmp_path_factory):
    if shutil.which("weed") is None:
        pytest.skip("needs SeaweedFS's `weed`")
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        with pytest.MonkeyPatch.context() as patch:
            _only_this_login(patch, server)
            server.wait_until_ready()
        yield server
    finally:
        server.stop()


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """The server, with its login in the environment. Mark the test `slow`."""
    _only_this_login(monkeypatch, _s3_server)
    _s3_server.gate.reset()
    yield _s3_server
    _s3_server.gate.fault = None


@pytest.fixture(params=["file", pytest.param("s3", marks=pytest.mark.slow)])
def any_url(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").new_url()
    return f"file://{tmp_path}/bucket"


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/bucket"
