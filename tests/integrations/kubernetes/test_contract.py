import pytest

from tests.backends.contract import RemoteContract


class TestKubernetes(RemoteContract):
    @pytest.fixture
    def plug(self, lab):
        return lab
