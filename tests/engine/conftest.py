import pytest

from tests.engine.harness import Pool


@pytest.fixture
def pool():
    return Pool()
