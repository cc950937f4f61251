"""What a pod's claims ask for, with every name looked up."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from numafit.model.dra import EXTENDED_CLAIM, Allocation, ClaimRequest, DeviceClaimSpec, DeviceClass
from numafit.model.request import Container, Role


class AskedClaim(Struct, frozen=True):
    name: str  # as the pod calls it
    spec: DeviceClaimSpec = DeviceClaimSpec()  # empty once it is allocated
    allocation: Allocation | None = None
    mappings: tuple[tuple[str, str, str], ...] = ()  # for extended resources: (container, resource, request)


class DeviceDemand(Struct, frozen=True, cache_hash=True):
    """Pods whose claims come from the same templates have the same demand."""

    claims: tuple[AskedClaim, ...]
    classes: tuple[DeviceClass, ...]
    extended: tuple[tuple[str, str], ...] = ()  # (resource, the class that serves it where no device plugin does)
    containers: tuple[Container, ...] = ()  # given only with `extended`

    def claims_where(self, offered: Mapping[str, int]) -> tuple[AskedClaim, ...]:
        """On a node with this allocatable."""
        served = tuple(pair for pair in self.extended if not offered.get(pair[0]))
        return (*self.claims, _extended_claim(served, self.containers)) if served else self.claims


@lru_cache(maxsize=256)
def _extended_claim(served: tuple[tuple[str, str], ...], containers: tuple[Container, ...]) -> AskedClaim:
    """A plain init container borrows the devices of the containers that start after it has ended."""
    requests: list[ClaimRequest] = []
    mappings: list[tuple[str, str, str]] = []
    for number, (resource, device_class) in enumerate(served):
        idle: list[ClaimRequest] = []
        for index, container in reversed(list(enumerate(containers))):
            count, own = dict(container.devices).get(resource, 0), []
            for request in idle if container.role is Role.INIT else ():
                if count > 0:
                    own.append(request)
                    count -= request.count or 0
            if count > 0:
                own.append(ClaimRequest(f"container-{index}-request-{number}", device_class, count=count))
                idle.append(own[-1])
            mappings += ((container.name, resource, request.name) for request in own)
        requests += reversed(idle)
    spec = DeviceClaimSpec(tuple((request,) for request in requests))
    return AskedClaim(EXTENDED_CLAIM, spec, mappings=tuple(mappings))
