"""Turn amounts per cell into CPU ids, device ids and memory blocks, which is what the kubelet's model works on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from numafit.engine.counts.tenant import CountedPod, Use, cpu_use, exclusive_cpus, fill, totals
from numafit.engine.kubelet import Kubelet
from numafit.model.cpuset import CpuSet, lowest
from numafit.model.placement import Charge, ContainerPlacement, MemoryBlock, Mode, Placement
from numafit.model.refusal import Refusal
from numafit.model.report import NodeReport
from numafit.model.request import Role
from numafit.model.resources import CPU, is_memory


def make_up_ids(
    kubelet: Kubelet, report: NodeReport, tenants: Sequence[CountedPod], seen: Mapping[str, Use], unexplained: Use
) -> tuple[dict[str, Placement], Placement]:
    """Disjoint placements for the live tenants and for the rest. `seen` has the tenants that the report counts."""
    node = _MadeUpIds(kubelet, report)
    counted = [tenant for tenant in tenants if tenant.pod.uid in seen]
    # Those whose own ids still stand go first, and are not given to anybody else.
    counted.sort(key=lambda tenant: not node.has_ids(tenant, seen[tenant.pod.uid]))
    held = {}
    for tenant in counted:
        if not tenant.gone:
            held[tenant.pod.uid] = node.hold(tenant, seen[tenant.pod.uid], counted=True)
        elif tenant.placement and node.has_ids(tenant, seen[tenant.pod.uid]):
            node.in_use &= ~tenant.placement.exclusive_cpus
    rest = node.hold_for_strangers(unexplained)
    waiting = [tenant for tenant in tenants if not tenant.gone and tenant.pod.uid not in held]
    for tenant in sorted(waiting, key=lambda tenant: tenant.use is None):
        held[tenant.pod.uid] = node.expect(tenant)
    return held, rest


def _lasting(tenant: CountedPod) -> list[str]:
    return [container.name for container in tenant.pod.request.containers if container.role is not Role.INIT]


class _MadeUpIds:
    def __init__(self, kubelet: Kubelet, report: NodeReport) -> None:
        self.kubelet = kubelet
        self.topology = report.topology
        self.mode = Mode.PREDICT if report.kubelet.static_cpus else Mode.PIN
        self.free_cpus = self.topology.online & ~kubelet.reserved_cpus
        self.in_use = report.counts.cpus if report.counts else 0  # where the report has real ids
        self.devices: frozenset[tuple[str, str]] = frozenset()
        self.books = kubelet.empty_books
        self.groups: dict[int, tuple[int, ...]] = {}

    def has_ids(self, tenant: CountedPod, use: Use, counted: bool = True) -> bool:
        """Whether its placement is complete, lies where `use` says, and is still free."""
        containers = tenant.placement.containers if tenant.placement else ()
        cpus, running = exclusive_cpus(containers), exclusive_cpus(each for each in containers if not each.init)
        return (
            any(each.cpus or each.blocks or each.devices for each in containers)
            and not cpus & ~self.free_cpus
            and self._use_of(containers) == use
            and not (counted and self.in_use and running & ~self.in_use)
            and all(self.devices.isdisjoint(container.devices) for container in containers)
        )

    def hold(self, tenant: CountedPod, use: Use, *, counted: bool) -> Placement:
        placement = tenant.placement or Placement()
        if self.has_ids(tenant, use, counted):
            return self._placed(tenant, placement.containers)
        use = tenant.once_started(use)
        names = _lasting(tenant)
        # One container's memory on several cells ties them into a group.
        groups = [container.mems for container in placement.containers] if use == tenant.use else []
        if not groups and len(tenant.parts) == 1:
            groups = [tuple(sorted({cell for cell, resource in use if is_memory(resource)}))]
        self.groups |= {cell: group for group in groups for cell in group if len(group) > 1}
        first = self._container(names[0], use, self.in_use if counted else 0)
        return self._placed(tenant, (first, *map(ContainerPlacement, names[1:])))

    def expect(self, tenant: CountedPod) -> Placement:
        """A pod that the report does not count stays in its predicted cells, if they still have room."""
        if not tenant.peak:
            return Placement(self.mode, containers=tuple(map(ContainerPlacement, _lasting(tenant))))
        room = self._room()
        if tenant.use is not None and tenant.once_started(tenant.use) <= room:
            return self.hold(tenant, tenant.use, counted=False)
        admission = self.kubelet.admit(tenant.pod.request, ~self.free_cpus, self.books, self.devices)
        if isinstance(admission, Refusal):  # then our picture is wrong, and the pod may be anywhere
            use = (tenant.use or Counter()) & room
            return self.hold(tenant, use + fill(tenant.peak - totals(use), room - use), counted=False)
        return structs.replace(self._placed(tenant, admission.containers), guessed=admission.guessed)

    def hold_for_strangers(self, use: Use) -> Placement:
        return self._taken((self._container("", use, self.in_use),)) if use else Placement(self.mode)

    def _placed(self, tenant: CountedPod, containers: tuple[ContainerPlacement, ...]) -> Placement:
        if tenant.started:
            containers = tuple(structs.replace(each, blocks=()) if each.init else each for each in containers)
        placement = self._taken(containers)
        planned = tenant.placement or Placement()
        return structs.replace(placement, warnings=planned.warnings, guessed=() if tenant.covered else planned.guessed)

    def _taken(self, containers: tuple[ContainerPlacement, ...]) -> Placement:
        use = self._use_of(containers)
        self.free_cpus &= ~exclusive_cpus(containers)
        self.devices = self.devices.union(*(container.devices for container in containers))
        self.books = self.books.hold(containers)
        self.groups |= {cell: b.cells for c in containers for b in c.blocks for cell in b.cells if len(b.cells) > 1}
        charges = tuple(Charge(cell, resource, amount) for (cell, resource), amount in sorted(use.items()))
        return Placement(self.mode, tuple(sorted({charge.cell for charge in charges})), containers, charges)

    def _container(self, name: str, use: Use, likely: CpuSet) -> ContainerPlacement:
        cpus, blocks, devices = 0, [], []
        for cell in self.topology.cells:
            free, count = cell.cpus & self.free_cpus, use[cell.id, CPU] // 1000
            chosen = lowest(free & likely, count)
            cpus |= chosen | lowest(free & ~chosen, count - chosen.bit_count())
        for (cell_id, resource), amount in sorted(use.items()):
            if is_memory(resource):
                blocks.append(MemoryBlock(resource, amount, self.groups.get(cell_id, (cell_id,))))
            elif resource != CPU:
                devices += [key for cell, key in self._free_devices() if (cell, key[0]) == (cell_id, resource)][:amount]
        mems = tuple(sorted({cell for block in blocks for cell in block.cells}))
        return ContainerPlacement(name, cpus, cpus != 0, mems, blocks=tuple(blocks), devices=tuple(devices))

    def _free_devices(self) -> Iterable[tuple[int, tuple[str, str]]]:
        for device in self.topology.devices:
            if device.healthy and (key := (device.resource, device.id)) not in self.devices:
                yield device.cells[0], key

    def _room(self) -> Use:
        room = cpu_use(self.topology, self.free_cpus)
        room.update((cell, key[0]) for cell, key in self._free_devices())
        for resource in self.kubelet.allocatable_memory:
            free = zip(self.topology.cells, self.books.free(resource), strict=True)
            room.update({(cell.id, resource): amount for cell, amount in free if amount})
        return room

    def _use_of(self, containers: Sequence[ContainerPlacement]) -> Use:
        use = cpu_use(self.topology, exclusive_cpus(containers))
        if devices := {device for container in containers for device in container.devices}:
            use.update((d.cells[0], d.resource) for d in self.topology.devices if (d.resource, d.id) in devices)
        after = self.books.hold(containers)
        use.update({(charge.cell, charge.resource): charge.amount for charge in after.taken_since(self.books)})
        return use
