"""Nova's objects as the engine's values. Nothing here writes to them."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from nova.pci.utils import pci_device_prop_match
from oslo_utils.strutils import bool_from_string

from numafit.engine.guests.values import (
    CpuPolicy,
    DeviceAffinity,
    DeviceRequest,
    Guest,
    GuestCell,
    Host,
    HostCell,
    Pages,
    PageWish,
    Pool,
    ThreadPolicy,
)
from numafit.model.cpuset import CpuSet, mask_of
from numafit.nova.settings import packs_cells

# These select resource providers in Placement; a pool does not carry them.
_PLACEMENT_KEYS = frozenset({"resource_class", "traits", "rp_uuids"})
_TYPES_ON_REQUEST = ("type-PF", "vdpa")


def field(nova_object: Any, name: str, default: Any = None) -> Any:
    """Reading an unset field of a Nova object raises, or fills it in."""
    value = getattr(nova_object, name) if nova_object is not None and nova_object.obj_attr_is_set(name) else None
    return default if value is None else value


def guest_of(spec: Any) -> Guest:
    topology = field(spec, "numa_topology")
    if not topology:
        return Guest()
    networks = field(spec, "network_metadata")
    emulator = int(topology.emulator_threads_isolated)
    return Guest(
        cells=tuple(_guest_cell(cell, 0 if index else emulator) for index, cell in enumerate(topology.cells)),
        ids=tuple(cell.id for cell in topology.cells),
        physnets=frozenset(field(networks, "physnets", ())),
        tunnel=field(networks, "tunneled", False),
        follows_sockets=any(
            field(request, "numa_policy") == DeviceAffinity.SOCKET for request in pci_requests_of(spec)
        ),
    )


def _guest_cell(cell: Any, emulator: int) -> GuestCell:
    policy = CpuPolicy(field(cell, "cpu_policy", CpuPolicy.SHARED))
    pinned = policy is not CpuPolicy.SHARED
    return GuestCell(
        memory_mib=cell.memory,
        shared=len(field(cell, "cpuset", ())),
        dedicated=len(cell.pcpuset) if pinned else 0,
        emulator=emulator if pinned else 0,
        page_kib=field(cell, "pagesize", PageWish.UNSET),
        cpu_policy=policy,
        thread_policy=ThreadPolicy(field(cell, "cpu_thread_policy", ThreadPolicy.PREFER)),
    )


def host_of(host_state: Any, guest: Guest) -> Host:
    """The host, as far as this guest's fit depends on it: reading Nova's fields is most of the filter's time."""
    pools = tuple(Pool(pool.get("numa_node"), pool["count"], pool.get("rp_uuid")) for pool in _pools(host_state))
    if not guest.cells or not host_state.numa_topology:
        return Host((), pools)
    cells = tuple(_host_cell(cell, guest) for cell in host_state.numa_topology.cells)
    return Host(cells, pools, host_state.cpu_allocation_ratio, host_state.ram_allocation_ratio, packs_cells(host_state))


def _host_cell(cell: Any, guest: Guest) -> HostCell:
    want = guest.cells[0]  # a guest's cells all have the same policies
    pinned = want.is_pinned
    networks = field(cell, "network_metadata") if guest.physnets or guest.tunnel else None
    sizes = sorted(cell.mempages, key=attrgetter("size_kb"))
    return HostCell(
        id=cell.id,
        memory_mib=cell.memory,
        used_mib=cell.memory_usage,
        pages=tuple(map(_pages, sizes if want.page_kib else sizes[:1])),
        shared=mask_of(cell.cpuset),
        shared_vcpus=0 if want.cpu_policy is CpuPolicy.DEDICATED else cell.cpu_usage,
        dedicated=mask_of(cell.pcpuset) if pinned else 0,
        pinned=mask_of(cell.pinned_cpus) if pinned else 0,
        cores=_cores(cell.siblings, want.thread_policy) if pinned else (),
        socket=field(cell, "socket") if guest.follows_sockets else None,
        physnets=frozenset(field(networks, "physnets", ())),
        tunnel=field(networks, "tunneled", False),
    )


def _pages(pages: Any) -> Pages:
    total = pages.total
    return Pages(pages.size_kb, total, total - pages.used - field(pages, "reserved", 0))


def _cores(siblings: Sequence[set[int]], policy: ThreadPolicy) -> tuple[CpuSet, ...]:
    if siblings and policy is ThreadPolicy.PREFER:  # any free threads will do, so they can count as one core
        return (mask_of(chain.from_iterable(siblings)),)
    return tuple(map(mask_of, siblings))


def _pools(host_state: Any) -> Sequence[Mapping[str, Any]]:
    return host_state.pci_stats.pools if host_state.pci_stats else ()


def pci_requests_of(spec: Any) -> Sequence[Any]:
    return list(field(field(spec, "pci_requests"), "requests", ()))


def device_requests(
    pci_requests: Sequence[Any], host_state: Any, mappings: Mapping[str, Sequence[str]]
) -> tuple[DeviceRequest, ...]:
    """The requests under one allocation candidate. Nova leaves a host with no PCI report to PciPassthroughFilter."""
    if not host_state.pci_stats:
        return ()
    return tuple(_device_request(request, _pools(host_state), mappings) for request in pci_requests)


def _device_request(
    request: Any, pools: Sequence[Mapping[str, Any]], mappings: Mapping[str, Sequence[str]]
) -> DeviceRequest:
    choices = [{key: value for key, value in choice.items() if key not in _PLACEMENT_KEYS} for choice in request.spec]
    matching = tuple(index for index, pool in enumerate(pools) if pci_device_prop_match(pool, choices))
    return DeviceRequest(
        count=request.count,
        matching=matching,
        withheld=frozenset(index for index in matching if _is_withheld(pools[index], choices)),
        affinity=DeviceAffinity(field(request, "numa_policy", DeviceAffinity.LEGACY)),
        providers=_providers(request, mappings),
    )


def _is_withheld(pool: Mapping[str, Any], choices: Sequence[Mapping[str, str]]) -> bool:
    kind = pool.get("dev_type")
    if kind in _TYPES_ON_REQUEST and not any(choice.get("dev_type") == kind for choice in choices):
        return True
    if _is_remote_managed(pool) and not any(map(_is_remote_managed, choices)):
        return True
    migratable = {choice.get("live_migratable") for choice in choices}
    return migratable in ({"true"}, {"false"}) and pool.get("live_migratable") not in migratable


def _is_remote_managed(tags: Mapping[str, Any]) -> bool:
    return "remote_managed" in tags and bool(bool_from_string(tags["remote_managed"]))


def _providers(request: Any, mappings: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    if field(request, "alias_name") is None:
        return ()  # Placement does not track the devices of network ports
    if not mappings:
        recorded = request.spec[0].get("rp_uuids")
        return tuple(recorded.split(",")) if recorded else ()
    # Each device has a request group of its own, named after the request.
    prefix = field(request, "request_id")
    return tuple(providers[0] for group, providers in mappings.items() if prefix and group.startswith(prefix))
