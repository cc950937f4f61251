"""A device plugin's cell on a pin node."""

import pytest

from tests.support.live import STRICT
from tests.support.site import cpus_of, evidence, sleeper
from tools.testbed.workload import NIC

pytestmark = pytest.mark.e2e

DEVICE_CELL = 1


def test_only_the_pod_that_asks_for_a_device_gets_the_cpus_beside_it(site):
    site.start_both()
    site.offer_devices(DEVICE_CELL)
    # By tightest fit alone, the second pod would join the first, and the last would fill the devices' cell exactly.
    pods = [
        sleeper("plain-first", 3, annotations=STRICT),
        sleeper("with-nic", 1, annotations=STRICT, more={NIC: "1"}),
        sleeper("plain-last", 3, annotations=STRICT),
    ]
    cells, lines = {}, []
    for pod in site.run(*pods):
        name = pod["metadata"]["name"]
        site.settles(pod, cpus=cpus_of(pod))
        cells[name] = site.cell_of(site.status_of(pod).cpus)
        lines.append(f"{name}: CPUs {cpus_of(pod)}, cell {cells[name]}, devices: {site.devices_of(pod) or 'none'}")
    evidence(f"two NICs on cell {DEVICE_CELL}", *lines)
    assert site.devices_of(site.pod("with-nic")) in ("nic1a", "nic1b")
    assert cells.pop("with-nic") == DEVICE_CELL
    assert not {DEVICE_CELL, None} & set(cells.values())
