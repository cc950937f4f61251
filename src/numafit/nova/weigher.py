"""Ranks hosts so that the cells beside free PCI devices stay free for the guests that need them."""

from collections.abc import Iterable, Sequence
from typing import Any

from nova.scheduler import weights

from numafit.engine.guests.fit import fit_guest
from numafit.engine.guests.rank import cost_of
from numafit.engine.guests.values import Guest
from numafit.nova.settings import multiplier
from numafit.nova.translate import device_requests, guest_of, host_of, pci_requests_of


class NumaFitWeigher(weights.BaseHostWeigher):  # type: ignore[misc]
    """Weighs a host by the cells that its compute node will take, not by the best that it could."""

    def weight_multiplier(self, host_state: Any) -> float:
        return multiplier(host_state)

    def weigh_objects(self, weighed_obj_list: Iterable[Any], weight_properties: Any) -> list[float]:
        guest, pci_requests = guest_of(weight_properties), pci_requests_of(weight_properties)
        return [_weigh(weighed.obj, guest, pci_requests) for weighed in weighed_obj_list]

    def _weigh_object(self, host_state: Any, weight_properties: Any) -> float:
        return _weigh(host_state, guest_of(weight_properties), pci_requests_of(weight_properties))


def _weigh(host_state: Any, guest: Guest, pci_requests: Sequence[Any]) -> float:
    host = host_of(host_state, guest)
    candidates = host_state.allocation_candidates  # the scheduler claims the first
    requests = device_requests(pci_requests, host_state, candidates[0]["mappings"] if candidates else {})
    return -cost_of(host, fit_guest(host, guest, requests), wants_devices=bool(pci_requests))
