"""A default kubelet gives a device from any cell, and the pod's CPUs follow it."""

import os
import re

import pytest

from numafit.model.cpuset import parse_list
from tests.support.live import STRICT, placement_of
from tests.support.site import evidence, sleeper
from tools.testbed.workload import NIC

pytestmark = pytest.mark.e2e

CELLS = 0, 2, 3
PODS = int(os.environ.get("NUMAFIT_E2E_FOLLOWERS", "3"))


@pytest.mark.parametrize("enforcement", ["nri", "cgroup"])
def test_each_pod_starts_on_the_cell_of_the_device_that_it_was_given(site, enforcement):
    site.start_both(**({} if enforcement == "nri" else {"paths": {"nri": "/run/no-nri"}}))
    site.offer_devices(*CELLS)
    follow(site, enforcement)


def follow(site, enforcement):
    site.wait_for(lambda: site.enforcement() == enforcement, f"the agent to enforce through {enforcement}")
    cpus_in = {cell["id"]: parse_list(cell["cpus"]) for cell in site.report()["spec"]["cells"]}
    on_its_cell = not_the_first = 0
    for number in range(PODS):  # one at a time: emulation is far slower when several start at once
        [pod] = site.run(sleeper(f"{enforcement}-{number}", annotations=STRICT, more={NIC: "1"}))
        device, born, placement = site.devices_of(pod), site.born_with(pod), placement_of(pod)
        cell = int(re.fullmatch(r"nic(\d+).", device)[1])
        [way] = [way for way in placement["alternatives"] if way["cells"] == [cell]]
        [container] = way["containers"].values()
        if enforcement == "nri":
            assert born == (container["cpus"], str(cell))
        else:
            site.settles(pod, cpus=container["cpus"], mems=str(cell))
        on_its_cell += not parse_list(born.cpus) & ~cpus_in[cell]
        not_the_first += placement["cells"] != [cell]
        print(f"{device}: first instruction on CPUs {born.cpus}, planned {container['cpus']}", flush=True)
        site.remove(pod)
    evidence(
        f"one-device pods on a default kubelet, enforced through {enforcement}",
        f"{on_its_cell} of {PODS} started on their device's cell",
        f"{not_the_first} were given a device that their first alternative was not for",
    )
    assert on_its_cell == PODS
    assert site.agent.metric("numafit_agent_followed_total", outcome="unplanned") == 0
