import pytest

from tests.backends.contract import ScheduledPool
from tests.integrations.kubernetes.lab import Lab, Proxy
from tests.support.kubernetes import Kubelet


@pytest.fixture
async def pool(embedded_bus):
    async with ScheduledPool.on(embedded_bus) as pool:
        pool.start()
        yield pool


@pytest.fixture
def lab(kubernetes, pool):
    namespace = kubernetes.namespace()
    with Kubelet(namespace) as kubelet:
        yield Lab(pool, namespace, kubelet)
    namespace.clear()


@pytest.fixture
async def proxy(kubernetes, lab, tmp_path):
    """The lab's executors then reach the API server through it."""
    async with Proxy(kubernetes).serving() as proxy:
        lab.kubeconfig = kubernetes.write_kubeconfig(
            tmp_path / "kubeconfig", kubernetes.token("berth", "berth-executor"), proxy.url
        )
        yield proxy
