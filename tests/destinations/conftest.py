import socket

import pytest

from tests.readers import mlflow


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    with mlflow.Server(tmp_path_factory.mktemp("mlflow-server")) as server:
        yield server


@pytest.fixture
def nowhere():
    """The URL of a loopback port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
