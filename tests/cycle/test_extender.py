import pytest

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.extender import AS_ALIGNED, BEST, MOST_PASSED, Offer, reserve_on
from numafit.formats.config import default_config
from numafit.formats.core.pod import read_pod
from numafit.formats.kinds import read_object
from tests.support.manifests import STATIC, machine, node, pod

STRICT = "single-numa-node"


def cluster_with(*manifests):
    cluster = Cluster(default_config(), ["numafit"])
    for manifest in manifests:
        cluster.apply(read_object(manifest, (manifest["apiVersion"].rpartition("/")[0], manifest["kind"])))
    return cluster


def machines(**cell_cpus):
    return [each for name, cpus in cell_cpus.items() for each in (node(name), machine(name, cpus=cpus))]


def test_only_offered_nodes_pass_or_are_spoken_of():
    cluster, wanted = cluster_with(*machines(a=8, b=8, small=4)), read_pod(pod("p", 6, policy=STRICT))
    assert list(Offer(cluster, wanted, ["b", "small", "unknown"]).passing()) == ["b"]
    offer = Offer(cluster, wanted, ["small"])
    assert offer.passing() == {}
    assert offer.objection().startswith("1 node(s) needs 6 CPUs in one cell; the best cell has 4")
    assert ";" not in offer.objection().partition("has 4")[2]


def test_the_one_node_that_fits_is_found_among_hundreds():
    sizes = {f"n{number:03}": 4 for number in range(3 * MOST_PASSED)} | {"zebra": 8}
    cluster = cluster_with(*machines(**sizes))
    assert list(Offer(cluster, read_pod(pod("p", 6, policy=STRICT)), list(sizes)).passing()) == ["zebra"]
    assert len(Offer(cluster, read_pod(pod("p", 2, policy=STRICT)), list(sizes)).passing()) == MOST_PASSED


def test_ordinary_constraints_are_left_to_kube_scheduler():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "not-seen-yet"}}]
    cluster = cluster_with(*machines(a=8), pod("p", policy=STRICT, volumes=volumes))
    assert reserve_on(cluster, "default/p", "a").pvcs == ()


def test_nodes_that_need_more_cells_score_nothing():
    sizes = {"tight": 6, "roomy": 8, "split": 4}
    scores = Offer(cluster_with(*machines(**sizes)), read_pod(pod("p", 5, bind="cores")), list(sizes)).scores()
    assert scores.keys() == {"tight", "roomy"}
    assert sorted(scores.values()) == [AS_ALIGNED, BEST]


@pytest.mark.parametrize("kubelet", [{}, STATIC], ids=["pin", "predict"])
def test_bind_checks_again_what_the_filter_found(kubelet):
    pods = [pod(name, 5, policy=STRICT) for name in "abc"]
    cluster = cluster_with(node("m"), machine("m", reservedSystemCPUs="0", **kubelet), *pods)
    assert all(Offer(cluster, read_pod(each), ["m"]).passing() for each in pods)
    assert {reserve_on(cluster, f"default/{name}", "m").placement.cells for name in "ab"} == {(0,), (1,)}
    assert "m no longer takes the pod" in reserve_on(cluster, "default/c", "m")
    assert "bound already" in reserve_on(cluster, "default/a", "m")
    cluster.forget("default/a")
    assert reserve_on(cluster, "default/c", "m").node == "m"
    assert cluster.queue.pods == {}


def test_bind_takes_no_pod_of_numafits_own_and_none_that_it_has_not_seen():
    cluster = cluster_with(*machines(m=8), pod("own", schedulerName="numafit"))
    assert "about to bind" in reserve_on(cluster, "default/own", "m")
    assert "not seen" in reserve_on(cluster, "default/other", "m")
    assert cluster.assumed == set()
