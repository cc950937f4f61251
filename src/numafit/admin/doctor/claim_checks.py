"""Checks of the devices that DRA drivers publish, and of the claims that hold them."""

from collections.abc import Iterator

from numafit.admin.doctor.evidence import Evidence
from numafit.admin.doctor.findings import Finding, Severity
from numafit.model.cpuset import ids_of
from numafit.render.text import some_of


def check_claims(evidence: Evidence) -> Iterator[Finding]:
    books = evidence.devices
    for device, claims in books.double_owners():
        text = f"the device {device} is allocated to {' and '.join(claims)}"
        yield Finding(Severity.PROBLEM, "two-owners", text, "delete one claim's pods, and give the pool one scheduler")
    if faults := sorted(f"{'/'.join(key)} {pool.fault}" for key, pool in books.pools.items() if pool.fault):
        text = f"no device is given out of a pool that is not whole: {some_of(faults)}"
        yield Finding(Severity.WARNING, "device-pools", text, "if it lasts, restart the driver on that node")
    unplaced: set[str] = set()
    for entry in evidence.entries:
        if entry.node and entry.state and len(entry.state.machine.ids) > 1:
            own = books.devices_of(entry)
            unplaced.update(own.devices[index].id.driver for index in ids_of(own.layout.unplaced & own.hardware))
    if unplaced:
        text = f"devices of {some_of(sorted(unplaced))} have no known cell, so CPUs cannot be put beside them"
        remedy = "use a release of the driver that publishes numaNode, pciBusID or pcieRoot"
        yield Finding(Severity.WARNING, "claimed-device-affinity", text, remedy)
