"""Builders of Nova's own objects, and Nova's own answers about them. Importing this imports Nova."""

import uuid
from contextlib import contextmanager

import nova.conf
from nova import exception, objects
from nova.pci.stats import PciDeviceStats
from nova.scheduler import filters, weights
from nova.scheduler.host_manager import HostState
from nova.virt import hardware

objects.register_all()
CONF = nova.conf.CONF
CONF([], project="nova", default_config_files=[], default_config_dirs=[])

OURS = "numafit.nova.NumaFitFilter"
STOCK = "nova.scheduler.filters.numa_topology_filter.NUMATopologyFilter"
NIC, GPU = "154d", "20b0"
DEDICATED = {"cpu_policy": "dedicated"}
CPUS_APART = 64  # cell n has its CPUs from 64n


def cell(dedicated=8, *, shared=0, threads=1, pinned=(), one_set=False, mib=8192, huge=None, networks=None, **fields):
    """A function of the cell's id. `pinned` counts from its first CPU; `huge` maps KiB to (total, used) pages."""

    def build(id_):
        first = id_ * CPUS_APART
        cpus = range(first, first + dedicated)
        used_mib = fields.get("memory_usage", 0)
        sizes = {4: (mib * 256, used_mib * 256), **(huge or {})}
        values = {
            "id": id_,
            "pcpuset": set(cpus),
            "cpuset": set(cpus if one_set else range(cpus.stop, cpus.stop + shared)),
            "pinned_cpus": {first + cpu for cpu in pinned},
            "siblings": [set(cpus[start : start + threads]) for start in range(0, dedicated, threads)] or [set()],
            "memory": mib + sum(size * total for size, (total, _) in (huge or {}).items()) // 1024,
            "memory_usage": 0,
            "cpu_usage": 0,
            "socket": id_ // 2,
            "mempages": [objects.NUMAPagesTopology(size_kb=k, total=n, used=u) for k, (n, u) in sizes.items()],
        }
        if networks is not None:
            values["network_metadata"] = network_metadata(networks)
        return objects.NUMACell(**values | fields)

    return build


def network_metadata(names):
    return objects.NetworkMetadata(physnets=set(names) - {"tunnel"}, tunneled="tunnel" in names)


def pool(cell_id, count=1, product=NIC, **tags):
    tags = {"dev_type": "type-VF"} | tags
    return objects.PciDevicePool(vendor_id="8086", product_id=product, numa_node=cell_id, count=count, tags=tags)


def host(cells=(), pools=(), *, name="host", ids=None, cpu_ratio=4.0, ram_ratio=1.0, mappings=({},), aggregates=()):
    state = HostState(name, name, None)
    if cells:
        state.numa_topology = objects.NUMATopology(
            cells=[build(id_) for build, id_ in zip(cells, ids or range(len(cells)), strict=True)]
        )
    state.pci_stats = PciDeviceStats(state.numa_topology, stats=list(pools))
    state.cpu_allocation_ratio, state.ram_allocation_ratio = cpu_ratio, ram_ratio
    state.allocation_candidates = [{"mappings": each} for each in mappings]
    state.aggregates = [objects.Aggregate(metadata=metadata) for metadata in aggregates]
    return state


def devices(count=1, policy=None, product=NIC, *, alias="device", number=0, **tags):
    return objects.InstancePCIRequest(
        count=count,
        spec=[{"vendor_id": "8086", "product_id": product} | tags],
        alias_name=alias,
        numa_policy=policy,
        request_id=str(uuid.UUID(int=number)),
    )


def guest(cpus=(2,), *, mib=1024, pci=(), networks=None, numa=True, **extra):
    """A request as Nova derives it from a flavor. `cpus` and `mib` are per cell; `extra` are `hw:` extra specs."""
    memory = [mib] * len(cpus) if isinstance(mib, int) else mib
    specs = {f"hw:{key}": str(value) for key, value in extra.items()}
    if numa:
        specs["hw:numa_nodes"] = str(len(cpus))
        for index, count in enumerate(cpus):
            first = sum(cpus[:index])
            specs[f"hw:numa_cpus.{index}"] = f"{first}-{first + count - 1}"
            specs[f"hw:numa_mem.{index}"] = str(memory[index])
    flavor = objects.Flavor(vcpus=sum(cpus), memory_mb=sum(memory), root_gb=0, ephemeral_gb=0, extra_specs=specs)
    image = objects.ImageMeta(properties=objects.ImageMetaProps())
    spec = objects.RequestSpec(
        instance_uuid=str(uuid.UUID(int=1)),
        flavor=flavor,
        image=image,
        numa_topology=hardware.numa_get_constraints(flavor, image),
        pci_requests=objects.InstancePCIRequests(requests=list(pci)) if pci else None,
        requested_resources=[],
    )
    if networks is not None:
        spec.network_metadata = network_metadata(networks)
    return spec


def passing(hosts, spec, path=OURS):
    handler = filters.HostFilterHandler()
    return handler.get_filtered_objects([cls() for cls in handler.get_matching_classes([path])], hosts, spec)


def weighed(hosts, spec):
    """Each host's name and weight, best first."""
    handler = weights.HostWeightHandler()
    weighers = [cls() for cls in handler.get_matching_classes(["numafit.nova.NumaFitWeigher"])]
    return {each.obj.host: each.weight for each in handler.get_weighed_objects(weighers, hosts, spec)}


@contextmanager
def configured(group, name, value):
    CONF.set_override(name, value, group)
    try:
        yield
    finally:
        CONF.clear_override(name, group)


def packing(packs):
    return configured("compute", "packing_host_numa_cells_allocation_strategy", packs)


def _limits(state):
    return objects.NUMATopologyLimits(
        cpu_allocation_ratio=state.cpu_allocation_ratio, ram_allocation_ratio=state.ram_allocation_ratio
    )


def stock_fit(state, spec, mappings=None):
    limits = _limits(state)
    if "network_metadata" in spec:
        limits.network_metadata = spec.network_metadata
    requests = spec.pci_requests.requests if spec.pci_requests else None
    wanted = spec.numa_topology.obj_clone()
    return hardware.numa_fit_instance_to_host(state.numa_topology, wanted, mappings, limits, requests, state.pci_stats)


def claimed_cells(state, spec, mappings=None):
    """The cells that a compute node gives the guest, or None if the claim fails or leaves a guest that cannot run."""
    fitted = stock_fit(state, spec, mappings)
    if not fitted or (spec.pci_requests and not state.pci_stats.support_requests(spec.pci_requests.requests, mappings)):
        return None
    books = state.numa_topology
    if not all(each.mempages for each in books.cells):  # Nova fits such a cell, but cannot keep books on it
        books = books.obj_clone()
        for each in books.cells:
            each.mempages = [objects.NUMAPagesTopology(size_kb=4, total=0, used=0)]
    try:
        hardware.numa_usage_from_instance_numa(books, fitted)
    except (exception.CPUPinningUnknown, exception.CPUPinningInvalid):
        return None
    sound = all(_is_sound(state, fitted, index) for index in range(len(fitted)))
    return tuple(each.id for each in fitted.cells) if sound else None


def _is_sound(state, fitted, index):
    """Whether a guest cell is pinned, has a real page size, and by Nova fits its host cell alone."""
    placed = fitted.cells[index]
    if set(placed.cpu_pinning or ()) != placed.pcpuset or (placed.pagesize or 0) < 0:
        return False
    alone = objects.InstanceNUMATopology(
        cells=[placed.obj_clone()], emulator_threads_policy=None if index else fitted.emulator_threads_policy
    )
    home = objects.NUMATopology(cells=[each for each in state.numa_topology.cells if each.id == placed.id])
    return bool(hardware.numa_fit_instance_to_host(home, alone, None, _limits(state)))
