import pytest

from tests.support.kubernetes import ControlPlane


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster
