"""The kubelet's hints, merge and memory rules the slow and plain way: every subset, every combination.

It shares only the packed choice of CPU ids with the model, which the recordings check. Sets of cells are frozensets
of ids.
"""

from collections import Counter
from copy import copy
from functools import reduce
from itertools import combinations
from math import ceil
from statistics import pstdev

from numafit.engine.kubelet.packing import Packer
from numafit.model.cpuset import union
from numafit.model.request import Policy, Qos, Role

ANY = None


class Rejected(Exception):
    pass


def subsets(cells):
    return [frozenset(chosen) for size in range(1, len(cells) + 1) for chosen in combinations(cells, size)]


def value(cells):
    return sum(1 << cell for cell in cells)


class ExhaustiveKubelet:
    """One node with its state. Of equally good devices it takes the first, in the order of the topology."""

    def __init__(self, topology, settings, allocatable_memory):
        self.topology, self.settings = topology, settings
        self.packer = Packer(topology, settings)
        self.cells = {cell.id: cell for cell in topology.cells}
        self.allocatable = {
            (cell, resource): amount
            for resource, amounts in allocatable_memory.items()
            for cell, amount in zip(self.cells, amounts, strict=True)
        }
        self.free_cpus = topology.online & ~settings.reserved_cpus
        self.free_memory = Counter(self.allocatable)
        self.groups = {}
        self.taken_devices = set()

    def copy(self):
        other = copy(self)
        other.free_memory, other.groups = self.free_memory.copy(), self.groups.copy()
        other.taken_devices = self.taken_devices.copy()
        return other

    def admit(self, request):
        """(CPUs, memory cells, devices) by container. Raises Rejected, after which the state is spoilt."""
        self.reusable_cpus, self.reusable_memory, self.reusable_devices = 0, Counter(), []
        asks = [self.ask(request, container) for container in request.containers]
        pod_hint = self.settings.pod_scope and self.align(self.pod_ask(request, asks))
        given = {}
        for container, ask in zip(request.containers, asks, strict=True):
            cells, preferred = pod_hint or self.align(ask)
            init = container.role is Role.INIT
            devices = [d for name in ask if "/" in name for d in self.take_devices(name, ask[name], cells, init)]
            cpus = self.take_cpus(ask["cpu"], cells, init) if "cpu" in ask else 0
            mems = self.take_memory(memory_of(ask), cells, preferred, init) if memory_of(ask) else ()
            given[container.name] = cpus, tuple(sorted(mems)), sorted((d.resource, d.id) for d in devices)
        return given

    def ask(self, request, container):
        ask = Counter({name: n for name, n in container.devices if self.devices(name)})
        if request.qos is Qos.GUARANTEED:
            if self.settings.static_cpus and container.cpu % 1000 == 0:
                ask["cpu"] = container.cpu // 1000
            if self.settings.static_memory:
                ask.update(dict(container.memory))
        return ask

    def pod_ask(self, request, asks):
        sidecars, apps, inits = Counter(), Counter(), Counter()
        for container, ask in zip(request.containers, asks, strict=True):
            if container.role is Role.INIT:
                inits |= sidecars + ask
            else:
                (apps if container.role is Role.APP else sidecars).update(ask)
        total = (apps + sidecars) | inits
        return Counter({name: n for name, n in total.items() if name in apps or name not in memory_of(total)})

    def align(self, ask):
        policy, everything = self.settings.policy, frozenset(self.cells)
        if policy is Policy.NONE:
            return ANY, False
        lists = [self.device_hints(name, count) for name, count in ask.items() if "/" in name]
        if "cpu" in ask:
            lists.append(self.cpu_hints(ask["cpu"]))
        if memory_of(ask) and (hints := self.memory_hints(memory_of(ask))):
            lists += [hints] * len(memory_of(ask))
        lists = [hints or [(ANY, False)] for hints in lists]
        if policy is Policy.SINGLE_NUMA_NODE:
            lists = [[(c, True) for c, good in hints if good and (c is ANY or len(c) == 1)] for hints in lists]
        cells, preferred = self.merge(lists)
        if not preferred and policy is not Policy.BEST_EFFORT:
            raise Rejected("TopologyAffinityError")
        return (ANY if policy is Policy.SINGLE_NUMA_NODE and cells == everything else cells), preferred

    def merge(self, lists):
        """Every combination, folded one list at a time so that equal partial results are kept once."""
        merged = {(ANY, True)}
        for hints in lists:
            merged = {
                (b if a is ANY else a if b is ANY else a & b, good and fine and (ANY in (a, b) or a == b))
                for a, good in merged
                for b, fine in hints
            }
        everything = frozenset(self.cells)
        merged = [(everything if cells is ANY else cells, good) for cells, good in merged if cells != frozenset()]
        target = max((min((len(c) for c, _ in hints if c), default=0) for hints in lists), default=0)

        def rank(hint):
            cells, preferred = hint
            size = (0, len(cells)) if preferred else (1 + (len(cells) > target), abs(len(cells) - target))
            closest = self.settings.prefer_closest_numa_nodes and self.settings.policy is not Policy.SINGLE_NUMA_NODE
            distance = sum(dict(self.cells[a].distances)[b] for a in cells for b in cells) if closest else 0
            return size, distance, value(cells)

        return min(merged, key=rank, default=(everything, False))

    def cpus_in(self, cells):
        return union(self.cells[cell].cpus for cell in cells)

    def sockets_of(self, cells):
        return [socket for socket in self.topology.sockets if socket & self.cpus_in(cells)]

    def cpu_hints(self, count):
        cells = [cell.id for cell in self.topology.cells if cell.cpus]
        width = min((len(c) for c in subsets(cells) if self.cpus_in(c).bit_count() >= count), default=len(cells))
        per_socket = len(cells) // len(self.topology.sockets) if self.settings.align_by_socket else 0
        return [
            (c, len(c) == width or (per_socket > 0 and len(self.sockets_of(c)) == ceil(width / per_socket)))
            for c in subsets(cells)
            if not self.reusable_cpus & ~self.cpus_in(c)
            and (self.cpus_in(c) & (self.free_cpus | self.reusable_cpus)).bit_count() >= count
        ]

    def take_cpus(self, count, cells, init):
        if self.settings.full_pcpus_only:
            whole = union(core for core in self.topology.cores if not core & self.settings.reserved_cpus)
            if count % self.packer.threads or count > (self.free_cpus & whole).bit_count():
                raise Rejected("SMTAlignmentError")
        pool = self.free_cpus | self.reusable_cpus
        if pool.bit_count() < count:
            raise Rejected("UnexpectedAdmissionError")
        near = union(self.sockets_of(cells or ())) if self.settings.align_by_socket else self.cpus_in(cells or ())
        cpus = self.pick(pool & near, min(count, (pool & near).bit_count()), len(cells or ()))
        cpus |= self.pick(pool & ~cpus, count - cpus.bit_count())
        self.free_cpus &= ~cpus
        self.reusable_cpus = self.reusable_cpus | cpus if init else self.reusable_cpus & ~cpus
        return cpus

    def pick(self, free, count, hinted=0):
        if count <= 0:
            return 0
        if not self.settings.distribute_cpus_across_numa:
            return self.packer.take(free, count)
        return spread(self.packer, self.settings, free, count, hinted)

    def devices(self, resource):
        return [device for device in self.topology.devices if device.resource == resource]

    def free_devices(self, resource):
        return [device for device in self.devices(resource) if device.healthy and device not in self.taken_devices]

    def device_hints(self, resource, count):
        if not any(device.cells for device in self.devices(resource)):
            return [(ANY, True)]

        def touching(devices, cells):
            return sum(not cells.isdisjoint(device.cells) for device in devices)

        reusable = [device for device in self.reusable_devices if device.resource == resource and device.cells]
        masks, every, free = subsets(self.cells), self.devices(resource), self.free_devices(resource)
        width = min((len(c) for c in masks if touching(every, c) >= count), default=len(self.cells))
        return [
            (c, len(c) == width)
            for c in masks
            if touching(reusable, c) == len(reusable) and touching(free + reusable, c) >= count
        ]

    def take_devices(self, resource, count, cells, init):
        def tier(device):
            return 0 if cells is ANY or cells & set(device.cells) else 1 if device.cells else 2

        reusable = [device for device in self.devices(resource) if device in self.reusable_devices]
        taken = (reusable + sorted(self.free_devices(resource), key=tier))[:count]
        if len(taken) < count:
            raise Rejected("UnexpectedAdmissionError")
        self.taken_devices.update(taken)
        self.reusable_devices = [device for device in self.reusable_devices if device not in taken] + taken * init
        return taken

    def breaks_groups(self, cells):
        return any(self.groups.get(cell, cells) != cells for cell in cells)

    def memory_hints(self, wanted):
        def covers(amounts, cells, reusable):
            return all(
                sum(amounts.get((cell, name), 0) for cell in cells) + reusable.get((cells, name), 0) >= size
                for name, size in wanted.items()
            )

        possible = [cells for cells in subsets(self.cells) if covers(self.allocatable, cells, {})]
        return [
            (cells, len(cells) == len(possible[0]))
            for cells in possible
            if not self.breaks_groups(cells) and covers(self.free_memory, cells, self.reusable_memory)
        ]

    def take_memory(self, wanted, cells, preferred, init):
        if cells is ANY or any(sum(self.free_memory[c, name] for c in cells) < size for name, size in wanted.items()):
            hints = [hint for hint in self.memory_hints(wanted) if hint[0] >= (cells or frozenset())]
            cells, good = min(hints, key=lambda hint: (not hint[1], len(hint[0]), value(hint[0])), default=(ANY, False))
            if cells is ANY or (preferred and not good):
                raise Rejected("UnexpectedAdmissionError")
        if len(cells) > 1 and self.breaks_groups(cells):
            raise Rejected("UnexpectedAdmissionError")
        self.groups |= dict.fromkeys(cells, cells)
        for name, size in wanted.items():
            reusable = self.reusable_memory[cells, name]
            self.reusable_memory[cells, name] = max(reusable, size) if init else max(0, reusable - size)
            missing = max(0, size - reusable)
            for cell in sorted(cells):
                part = min(missing, self.free_memory[cell, name])
                self.free_memory[cell, name] -= part
                missing -= part
        return cells


def memory_of(ask):
    return {name: size for name, size in ask.items() if name != "cpu" and "/" not in name}


def spread(packer, settings, free, count, hinted=0):
    """distribute-cpus-across-numa, over every combination of cells and every subset for the remainder."""
    group = packer.threads if settings.full_pcpus_only else 1
    by_socket = settings.align_by_socket and settings.release >= (1, 37)
    cells = packer.sorted_cells(free)
    sizes = {cell: (cell & free).bit_count() for cell in cells}
    per_cell = ceil(ceil(packer.cpus.bit_count() / group) / len(packer.cells))
    widths = range(ceil(count / group / per_cell), min(count // group, len(cells)) + 1) if count % group == 0 else ()
    if settings.release >= (1, 38) and hinted in widths:
        widths = range(hinted, widths.stop)
    for width in widths:
        plans = []
        for combo in combinations(cells, width):
            if any(rank == (False, 0) for rank, _ in plans):
                break
            share = count // width // group * group
            share = min(share, *(sizes[cell] // group * group for cell in combo)) if by_socket else share
            if sum(sizes[cell] // group for cell in combo) * group < count or any(sizes[c] < share for c in combo):
                continue
            apart = by_socket and not any(not union(combo) & ~socket for socket in packer.sockets)
            left = {cell: sizes[cell] - share for cell in combo}
            for extra in _deals(left, count - share * width, group, settings.release >= (1, 38)):
                plan = [(cell, share) for cell in combo] + [(cell, group) for cell in extra]
                balance = round(pstdev(sizes[c] - sum(n for d, n in plan if d == c) for c in cells), 3)
                plans.append(((apart, balance), plan))
        if plans:
            _, best = min(plans, key=lambda ranked: ranked[0])
            return reduce(lambda taken, turn: taken | packer.take(turn[0] & free & ~taken, turn[1]), best, 0)
    return packer.take(free, count)


def _deals(left, remainder, group, counts_groups):
    if not remainder:
        yield []
        return
    able = [cell for cell in left if left[cell] >= group]
    for size in range(len(able), 0, -1):
        for subset in combinations(able, size):
            if sum(left[cell] // group * group if counts_groups else left[cell] for cell in subset) >= remainder:
                dealt = []
                for cell in subset * remainder:
                    if len(dealt) * group < remainder and left[cell] - group * dealt.count(cell) >= group:
                        dealt.append(cell)
                if len(dealt) * group < remainder:
                    raise Rejected("kubelet-hang")
                yield dealt
