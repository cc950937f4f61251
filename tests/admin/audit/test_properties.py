from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.admin.audit.files import FileEvidence
from numafit.admin.audit.report import audit
from numafit.admin.audit.text import audit_page
from numafit.render.fleet import fleet_view
from tests.support.audit import measurement
from tests.support.manifests import planner_with
from tests.support.strategies import fleets, pod_lists

BY_CELL = st.dictionaries(st.sampled_from("01237"), st.integers(0, 1 << 33), max_size=3)
CPUS = st.sampled_from(["", "0", "1-2", "0-3", "2-9", "0-63", "500"])


@st.composite
def clusters(draw):
    """Pods that another scheduler put anywhere, with reports and measurements that need not agree with anything."""
    machines, pods, manifests = draw(fleets()), draw(pod_lists()), []
    homes = [draw(st.sampled_from([None, *(each["metadata"]["name"] for each in machines)])) for _ in pods]
    for pod, home in zip(pods, homes, strict=True):
        failed = {"phase": "Failed", "reason": "TopologyAffinityError"}
        status = draw(st.sampled_from([{"phase": "Running"}] * 3 + [failed])) if home else {}
        owners = [{"kind": "ReplicaSet", "name": "set", "controller": True}] * draw(st.booleans())
        parts = {"spec": pod["spec"] | {"nodeName": home}, "metadata": pod["metadata"] | {"ownerReferences": owners}}
        manifests.append(pod | parts | {"status": status})
    for machine in machines:
        name, held, seen = machine["metadata"]["name"], {}, []
        for pod in (pod for pod, home in zip(pods, homes, strict=True) if home == name):
            names = [each["name"] for each in pod["spec"]["containers"]]
            cpus = {each: {"cpus": draw(CPUS), "exclusive": draw(st.booleans())} for each in names}
            held[f"default/{pod['metadata']['name']}"] = {"containers": cpus}
            use = st.fixed_dictionaries({"cpus": CPUS}, optional={"memory": BY_CELL, "cpuSeconds": st.integers(0, 99)})
            ran = st.fixed_dictionaries(
                {}, optional={"ranOn": st.dictionaries(st.sampled_from("017"), st.integers(0, 50))}
            )
            containers = [{"name": each} | draw(use) | draw(ran) for each in names]
            throttled = dict.fromkeys(("throttledSeconds", "throttledShare"), draw(st.sampled_from([0, 0.5])))
            seen.append({"name": pod["metadata"]["name"], "containers": containers, **throttled})
        manifests += [machine | {"status": {"pods": held}}, measurement(*seen, node=name)]
    return manifests


@settings(max_examples=settings().max_examples // 4)
@given(clusters())
def test_an_audit_changes_nothing_and_its_sums_add_up(manifests):
    cluster, files = planner_with(*manifests).cluster, FileEvidence()
    for manifest in manifests:
        files.notice(manifest)
    before = fleet_view(cluster.ledger)
    found = audit(files.beside(cluster), "")
    assert fleet_view(cluster.ledger) == before
    assert audit(files.beside(cluster), "") == found
    assert all(each.amount > 0 and each.remedy for each in found.findings)
    assert sum(each.findings for workload in found.workloads for each in workload.complaints) == len(found.findings)
    assert audit_page(found, None)
