import pytest

from tests.support.controlplane import ControlPlane, schemaless_crd
from tests.support.live import Live
from tests.support.proxy import Proxy

VOLCANO = "scheduling.volcano.sh/v1beta1"


@pytest.fixture(scope="session")
def plane():
    # Without its controller, the admission plugin's finalizer would keep every claim for ever.
    with ControlPlane("--etcd-compaction-interval=0", "--disable-admission-plugins=StorageObjectInUseProtection") as it:
        it.install_crds()
        it.install_crds(
            schemaless_crd(VOLCANO, "PodGroup", "podgroups", namespaced=True),
            schemaless_crd(VOLCANO, "Queue", "queues", status_subresource=True),
            schemaless_crd("batch.volcano.sh/v1alpha1", "Job", "jobs", namespaced=True),
            schemaless_crd(
                "scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", namespaced=True, status_subresource=True
            ),
        )
        yield it


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture
def live(plane):
    live = Live(plane)
    yield live
    live.close()
    assert [line for replica in live.replicas for line in replica.errors()] == []
