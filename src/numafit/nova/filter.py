"""The replacement for Nova's NUMATopologyFilter."""

from collections.abc import Iterable, Iterator
from typing import Any

from nova import objects
from nova.scheduler import filters, utils
from oslo_log import log

from numafit.engine.guests.fit import fit_guest
from numafit.engine.guests.values import DeviceRequest, Landing
from numafit.model.refusal import Reason, Refusal
from numafit.nova.translate import device_requests, field, guest_of, host_of, pci_requests_of

LOG = log.getLogger(__name__)

_NO_CANDIDATES = Refusal(Reason.NODE_RESOURCE, "has no allocation candidate left")
_NO_SMT = Refusal(Reason.SMT, "has no SMT, which the require thread policy needs")


class NumaFitFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Passes the hosts whose compute node would claim the guest's NUMA topology."""

    RUN_ON_REBUILD = False  # a rebuild stays on its host and keeps its topology

    def filter_all(self, filter_obj_list: Iterable[Any], spec_obj: Any) -> Iterator[Any]:
        if utils.request_is_rebuild(spec_obj):
            return iter(filter_obj_list)
        return filter(_Request(spec_obj).passes, filter_obj_list)

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        return _Request(spec_obj).passes(host_state)


class _Request:
    """One request, translated once for all hosts. Nova shares the filter itself between concurrent requests."""

    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._guest = guest_of(spec)
        self._pci_requests = pci_requests_of(spec)
        self._needs_smt = _asks_for(spec, "cpu_policy", "dedicated") and _asks_for(spec, "cpu_thread_policy", "require")

    def passes(self, host_state: Any) -> bool:
        if self._needs_smt and host_state.numa_topology and not host_state.numa_topology.has_threads:
            return self._refuse(host_state, _NO_SMT)
        if not self._guest.cells:
            return True
        if refusal := self._prune_candidates(host_state):
            return self._refuse(host_state, refusal)
        # The claim checks allocation ratios and networks cell by cell only if it is sent these.
        limits = objects.NUMATopologyLimits(
            cpu_allocation_ratio=host_state.cpu_allocation_ratio, ram_allocation_ratio=host_state.ram_allocation_ratio
        )
        if networks := field(self._spec, "network_metadata"):
            limits.network_metadata = networks
        host_state.limits["numa_topology"] = limits
        return True

    def _prune_candidates(self, host_state: Any) -> Refusal | None:
        """Keep the allocation candidates that fit. If there are none, say why the last did not."""
        host = host_of(host_state, self._guest)
        outcomes: dict[tuple[DeviceRequest, ...], Landing | Refusal] = {}  # most candidates differ in no device
        kept, refusal = [], _NO_CANDIDATES
        for candidate in host_state.allocation_candidates:
            requests = device_requests(self._pci_requests, host_state, candidate["mappings"])
            if requests not in outcomes:
                outcomes[requests] = fit_guest(host, self._guest, requests)
            outcome = outcomes[requests]
            if isinstance(outcome, Refusal):
                refusal = outcome
            else:
                kept.append(candidate)
        if host.cells:
            host_state.allocation_candidates = kept
        return None if kept else refusal

    def _refuse(self, host_state: Any, refusal: Refusal) -> bool:
        LOG.debug(
            "%s, %s is refused (%s): %s",
            host_state.host,
            host_state.nodename,
            refusal.reason,
            refusal,
            instance_uuid=field(self._spec, "instance_uuid"),
        )
        return False


def _asks_for(spec: Any, key: str, value: str) -> bool:
    extra_specs = field(field(spec, "flavor"), "extra_specs", {})
    properties = field(field(spec, "image"), "properties")
    return value in (extra_specs.get(f"hw:{key}"), field(properties, f"hw_{key}"))
