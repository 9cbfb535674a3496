import pytest

from tests.compare.generated import generate


@pytest.fixture(scope="session", params=range(2))
def generated(request, tmp_path_factory):
    """A sweep's folder, only to be read, and the points in it."""
    root = tmp_path_factory.mktemp("generated")
    return root, generate(root, request.param)
