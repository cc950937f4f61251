import pytest

from tests.support.controlplane import ControlPlane, schemaless_crd
from tests.support.live import Live


@pytest.fixture(scope="session")
def plane():
    with ControlPlane() as plane:
        plane.install_crds()
        plane.install_crds(schemaless_crd("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", namespaced=True))
        yield plane


@pytest.fixture
def live(plane):
    live = Live(plane)
    yield live
    live.close()


@pytest.fixture
def at(plane):
    return "--kubeconfig", plane.kubeconfig
