"""Resource claims with the real kubelet, and drivers for devices that do not exist."""

import pytest

from tests.support import dra
from tests.support.live import STRICT
from tests.support.live_claims import claim_of, devices_of
from tests.support.site import NODE, cpus_of, evidence, sleeper

pytestmark = pytest.mark.e2e

PAIRS = {"a": 2, "b": 1}  # the cell of each GPU and its NIC; by tightest fit alone a pod would go to cell 0


def devices(kind):
    return [dra.device(f"{kind}-{n}", {dra.CELL: cell, dra.ROOT: f"pci0000:{cell}0"}) for n, cell in PAIRS.items()]


@pytest.fixture
def drivers(site):
    site.guest.start_service("dra-driver", "python3", "/testbed/dra_driver.py", dra.GPU_DRIVER, dra.NIC_DRIVER)
    site.wait_for(lambda: site.guest.exec("ls", "/var/lib/kubelet/plugins_registry").count(".example.com") == 2)
    objects = (
        *dra.CLASSES,
        dra.template(gpu=dra.ask(), nic=dra.ask("nic")),
        dra.resource_slice(NODE, devices("gpu")),
        dra.resource_slice(NODE, devices("nic")[::-1], dra.NIC_DRIVER),
    )

    def publish():
        """The kubelet deletes a driver's slices when the driver has not registered in time."""
        for each in objects:
            site.ensure(each)

    yield publish
    site.remove(*site.pods())  # while their driver can still unprepare them
    site.guest.remove_service("dra-driver")
    site.api.delete_all(dra.API, "ResourceSlice")


def test_a_pod_s_claim_is_prepared_and_its_cpus_lie_in_the_cell_of_its_devices(site, drivers):
    site.start_both()
    drivers()
    pods = [sleeper(name, 2, annotations=STRICT) for name in ("first", "second")]
    for each in pods:
        each["spec"]["resourceClaims"] = dra.from_template()
        each["spec"]["containers"][0]["resources"]["claims"] = [{"name": "accel"}]
    running, lines = site.run(*pods), []
    prepared = site.guest.exec("ls", "/run/dra-prepared").split()
    assert sorted(prepared) == sorted(claim_of(site, pod)["metadata"]["uid"] for pod in running)
    for pod in running:
        site.settles(pod, cpus=cpus_of(pod))
        (gpu, nic), status = devices_of(site, pod), site.status_of(pod)
        lines.append(f"{pod['metadata']['name']}: {gpu} and {nic}, {status}")
        assert site.cell_of(status.cpus) == int(status.mems) == PAIRS[gpu[-1]] == PAIRS[nic[-1]]
    evidence(f"a GPU and a NIC in each of the cells {sorted(PAIRS.values())}", *lines)
    site.remove(*running)
    site.wait_for(lambda: not site.api.list(dra.API, "ResourceClaim"), "the claims to be freed")
    assert site.guest.exec("ls", "/run/dra-prepared") == ""
