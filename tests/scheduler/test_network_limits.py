import yaml

from tests.support.commands import invoke, prose
from tests.support.live import STRICT, pod
from tests.support.manifests import pod_group
from tests.support.networks import GANG, by_pattern, hard, hypernode

MEMBER = STRICT | {"scheduling.k8s.io/group-name": "job"}


def test_a_hard_limit_holds_across_a_restart_and_every_command_knows_it(live, tmp_path):
    for name in ("a0", "a1", "b0"):
        live.add_machine(name)
    live.create(pod_group("job", 3, networkTopology=hard(1)), *(pod(name, 6, annotations=MEMBER) for name in "pqrs"))
    first = live.start()
    live.refused("p", "no node is in such a HyperNode")
    live.create(hypernode("b", 1, "b0"), hypernode("a", 1, by_pattern("^a")), hypernode("spine", 2, "a", "b", "c"))
    assert sorted(live.bound(name)["spec"]["nodeName"] for name in "pqrs") == ["a0", "a0", "a1", "a1"]

    first.process.stop()
    live.create(pod("late", 6, annotations=MEMBER))
    live.start()
    live.refused("late", "1 node(s) were outside HyperNode a")

    cluster, snapshot = ("--kubeconfig", live.plane.kubeconfig), tmp_path / "cluster.yaml"
    assert "Raise the highestTierAllowed of its gang to 2" in prose("explain", "late", *cluster)
    assert "its member c does not exist" in prose("doctor", *cluster)
    snapshot.write_text(invoke("snapshot", *cluster).stdout)
    (planned,) = yaml.safe_load(invoke("plan", "-f", snapshot, "-o", "json").stdout)["pods"]
    assert "were outside HyperNode a" in planned["message"]


def test_koordinators_annotated_gangs_start_together(live):
    def member(name, gang):
        marks = {f"{GANG}name": gang, f"{GANG}min-available": "2", f"{GANG}groups": '["default/x", "default/y"]'}
        return pod(name, 6, annotations=STRICT | marks)

    live.add_machine("m1")
    live.create(member("a", "x"), member("b", "x"), member("c", "y"), member("d", "y"))
    live.start()
    live.refused("a", "needs 4 more pods placed together")
    live.add_machine("m2")
    assert all(live.bound(name) for name in "abcd")
