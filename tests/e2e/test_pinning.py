"""The scheduler and the agent on a pin node, judged by what the guest's kernel says."""

import pytest

from numafit.model.cpuset import parse_list
from tests.support.live import STRICT, placement_of
from tests.support.site import ALL_CPUS, MACHINES, ack_nginx, cpus_of, evidence, neighbour, pool_without, sleeper

pytestmark = [pytest.mark.e2e, pytest.mark.parametrize("site", MACHINES, indirect=True)]

DRIFT = "numafit_agent_drift_repaired_total"


def test_pods_are_pinned_and_stay_so(site):
    """One test, because starting an agent takes longer than either half."""
    [other] = site.run(neighbour())
    before = site.limits(other)
    site.start_both()
    if site.has_nri:
        site.wait_for(lambda: site.enforcement() == "nri", "the agent to report NRI")
    assert site.limits(other) == before
    the_ack_deployment_gets_four_cpus_of_one_cell_to_itself(site, other, before)
    a_strict_pod_keeps_its_cell_through_drift_and_a_container_restart(site)


def the_ack_deployment_gets_four_cpus_of_one_cell_to_itself(site, other, before):
    site.create(deployment := ack_nginx(schedulerName="numafit"))
    nginx = site.running_with("app=nginx")
    cpus, [cell] = cpus_of(nginx), placement_of(nginx)["cells"]
    assert parse_list(cpus).bit_count() == 4
    assert site.cell_of(cpus) == cell
    assert cell in site.cells_with_memory()
    site.settles(nginx, cpus=cpus, quota="max")
    site.wait_for(lambda: site.limits(nginx)[1].quota == "max", "the pod's own quota to be lifted")
    site.settles(other, cpus=pool_without(cpus), quota=before[0].quota)
    inside, beside = site.status_of(nginx), site.status_of(other)
    assert (inside.cpus, beside.cpus) == (cpus, pool_without(cpus))
    assert site.enforcement() == ("nri" if site.has_nri else "cgroup")

    site.api.delete(deployment)
    site.settles(other, **before[0]._asdict())
    assert site.status_of(other).cpus == ALL_CPUS
    evidence(
        f"ack-nginx on {site.machine}, enforced through {site.enforcement()}",
        f"placement: cell {cell}, CPUs {cpus}; cells with memory: {site.cells_with_memory()}",
        f"nginx /proc/1/status: {inside}; its quota and its pod's are lifted",
        f"neighbour: CPUs {before[0].cpus} before, {beside.cpus} beside it, {ALL_CPUS} after",
    )


def a_strict_pod_keeps_its_cell_through_drift_and_a_container_restart(site):
    [pod] = site.run(sleeper("strict", 3, annotations=STRICT))
    wanted = {"cpus": cpus_of(pod), "mems": str(site.cell_of(cpus_of(pod))), "quota": "max"}
    assert int(wanted["mems"]) in site.cells_with_memory()
    site.settles(pod, **wanted)
    born = site.born_with(pod)
    if site.has_nri:
        assert born == (wanted["cpus"], wanted["mems"])
        assert site.agent.metric("numafit_agent_started_unpinned_total") == 0

    repairs = site.agent.metric(DRIFT)
    site.write_cpus(pod, "0")
    site.settles(pod, **wanted)
    site.wait_for(lambda: site.agent.metric(DRIFT) > repairs, "the repair to be counted")

    pod = site.restart_container(pod)
    site.settles(pod, **wanted)
    assert site.status_of(pod) == (wanted["cpus"], wanted["mems"])
    status = site.report()["status"]
    assert not (status.get("conflicts") or status["agent"].get("halted") or status["agent"].get("warnings"))
    evidence(
        f"a strict pod on {site.machine}",
        f"at its first instruction: {born}",
        f"after drift and a container restart: {site.status_of(pod)}",
    )
