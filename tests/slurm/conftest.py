import pytest

from berth.log import Bus
from tests.slurm.cluster import Cluster
from tests.support.processes import Berth


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slurm")
    berth = Berth(directory)
    try:
        yield Cluster(berth, Bus(str(directory / "log.db")), directory)
    finally:
        berth.stop_all()


@pytest.fixture
def slurm(shared_cluster, tmp_path):
    """Its commands run in a directory of the test's own."""
    shared_cluster.cwd = tmp_path
    return shared_cluster
