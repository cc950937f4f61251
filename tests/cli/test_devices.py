"""Devices and alternatives in `nodes` and `explain`."""

from tests.support import dra
from tests.support.commands import data, prose
from tests.support.following import TWO_AND_TWO, applied, bound, one, reporting
from tests.support.manifests import GPU, machine, pod


def test_claimed_devices_stand_under_their_switch_with_their_holder():
    pci, slices = dra.gpu_server()
    wants = dra.template(gpu=dra.ask(), nic=dra.ask("nic"))
    job = pod("job", policy="single-numa-node", resourceClaims=dra.from_template())
    manifests = [*dra.CLASSES, machine(spec={"pci": pci}), *slices, wants, job]
    gpu, nic = devices = data("explain", "job", manifests=manifests)["devices"]
    assert data("nodes", manifests=manifests)["nodes"][0]["pods"][0]["devices"] == devices
    assert (gpu["source"], nic["source"], gpu["cell"]) == (dra.GPU_DRIVER, dra.NIC_DRIVER, nic["cell"])
    assert f"{gpu['address']} {dra.GPU_DRIVER} job" in prose("nodes", "node", manifests=manifests)
    branches = f"├─ device {gpu['address']} {dra.GPU_DRIVER} └─ device {nic['address']} {dra.NIC_DRIVER}"
    assert branches in prose("explain", "job", manifests=manifests)


def test_explain_shows_all_alternatives_and_then_the_one_that_runs():
    job = bound(TWO_AND_TWO, one(4))
    before = data("explain", "job", manifests=[reporting(TWO_AND_TWO), job])
    assert (before["confirmation"]["state"], len(before["alternatives"]), "devices" in before) == ("awaited", 2, False)
    after = data("explain", "job", manifests=[reporting(TWO_AND_TWO, job=applied("8-11", "gpu2")), job])
    assert (after["confirmation"]["state"], after["cells"], "alternatives" in after) == ("confirmed", [1], False)
    assert after["devices"] == [{"source": GPU, "id": "gpu2", "address": None, "cell": 1}]
    elsewhere = data("explain", "job", manifests=[reporting(TWO_AND_TWO, job=applied("4-7", "gpu0")), job])
    assert elsewhere["confirmation"]["state"] == "differs"
