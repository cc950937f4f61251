import pytest
import yaml

from tests.support import dra
from tests.support.controlplane import ControlPlane, schemaless_crd
from tests.support.live import Live, manifest
from tests.support.live_claims import LiveWithClaims
from tests.support.manual import code_under
from tests.support.paths import ROOT
from tests.support.proxy import Proxy

RBAC = "rbac.authorization.k8s.io/v1"
VOLCANO = "scheduling.volcano.sh/v1beta1"


@pytest.fixture(scope="session")
def plane():
    # Without its controller, the admission plugin's finalizer would keep every claim for ever.
    with ControlPlane("--etcd-compaction-interval=0", "--disable-admission-plugins=StorageObjectInUseProtection") as it:
        it.install_crds()
        it.install_crds(
            schemaless_crd(VOLCANO, "PodGroup", "podgroups", namespaced=True),
            schemaless_crd("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "podgroups", namespaced=True),
            schemaless_crd(VOLCANO, "Queue", "queues", status_subresource=True),
            schemaless_crd("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "elasticquotas", namespaced=True),
            schemaless_crd("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes"),
            schemaless_crd("batch.volcano.sh/v1alpha1", "Job", "jobs", namespaced=True),
            schemaless_crd(
                "scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", namespaced=True, status_subresource=True
            ),
        )
        yield it


@pytest.fixture(scope="session")
def token(plane):
    return scheduler_token(plane)


@pytest.fixture(scope="session")
def claims_plane():
    """With the features that are on by default from 1.36, the controller for claims, and the scheduler's token."""
    with ControlPlane(dra.GATES, dra.ALPHA_API, "--etcd-compaction-interval=0", "--watch-cache=false") as it:
        it.install_crds()
        yield it, it.start_controller_manager("resourceclaim-controller"), scheduler_token(it)


@pytest.fixture
def claims(claims_plane):
    """As `live`. Its `proxy` leads to the same API server."""
    plane, controller, token = claims_plane
    live = LiveWithClaims(plane, plane.write_kubeconfig("scheduler", {"token": token}), controller)
    with Proxy(plane, token) as live.proxy:
        yield live
    live.close()
    assert [line for replica in live.replicas for line in replica.errors()] == []


def scheduler_token(plane):
    """Of a service account with the rights that the manual lists, and no others."""
    listed = code_under("## The scheduler", ROOT / "docs" / "rights.md")
    plane.api.create(manifest("v1", "ServiceAccount", "scheduler"))
    subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": "scheduler"}]
    for kind, rules in zip(("ClusterRole", "Role"), yaml.safe_load_all(listed), strict=True):
        role = {"kind": kind, "name": "scheduler"}
        plane.api.create(manifest(RBAC, kind, "scheduler", rules=rules))
        plane.api.create(manifest(RBAC, f"{kind}Binding", "scheduler", roleRef=role, subjects=subjects))
    return plane.service_account_token("default", "scheduler", expirationSeconds=86400)


@pytest.fixture
def proxy(plane, token):
    with Proxy(plane, token) as proxy:
        yield proxy


@pytest.fixture
def live(plane, token):
    live = Live(plane, plane.write_kubeconfig("scheduler", {"token": token}))
    yield live
    live.close()
    assert [line for replica in live.replicas for line in replica.errors()] == []
