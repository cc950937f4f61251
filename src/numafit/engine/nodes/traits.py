"""The traits by which whole kinds of node treat a request alike. A fleet has few, however many nodes it has."""

from functools import lru_cache

from msgspec import Struct

from numafit.engine.kubelet import Managers
from numafit.engine.nodes.machine import LOCAL, Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.placement import Mode
from numafit.model.refusal import Refusal
from numafit.model.report import Feature
from numafit.model.request import Policy
from numafit.model.resources import MEMORY


class NodeTraits(Struct, frozen=True, cache_hash=True):
    mode: Mode | None = None  # None for a node without a report
    no_binding: Refusal | None = None
    unknown_setting: str = ""
    small_caches: bool = False
    has_isolated: bool = False
    memory_kinds: frozenset[str] = frozenset()
    device_kinds: frozenset[str] = frozenset()
    simple_devices: bool = True  # each is on exactly one cell, which has CPUs
    follows: bool = False  # it has devices, and plans a pod for each cell that they may come from
    lacks: frozenset[Feature] = frozenset()
    managers: Managers = Managers(cpus=False, memory=False, pod_level=False, pod_scope=False)
    cpu_step: int = 1
    policy: Policy = Policy.NONE
    lowest_cell_first: bool = False  # the kubelet takes the lowest cell that holds a request, if one does
    largest_cell: int = 0  # in CPUs, reserved ones included, as the kubelet counts
    roomiest: tuple[int, int] = (0, 0)  # CPUs and bytes that one cell of the empty machine surely holds


_NO_REPORT = NodeTraits()


def traits_of(state: NodeState | None) -> NodeTraits:
    return (
        _traits(state.machine, state.no_binding, state.books.grouped, state.follows, state.lacks)
        if state
        else _NO_REPORT
    )


@lru_cache(maxsize=2048)
def _traits(
    machine: Machine, no_binding: Refusal | None, grouped_memory: bool, follows: bool, lacks: frozenset[Feature]
) -> NodeTraits:
    settings = machine.settings
    simple_devices = all(
        len(device.cells) == 1 and machine.cpus[machine.position[device.cells[0]]]
        for device in machine.topology.devices
    )
    equal_self_distances = len({dict(cell.distances).get(cell.id, LOCAL) for cell in machine.topology.cells}) == 1
    usable = NodeState.empty(machine).bindable & machine.cpus_with_memory
    return NodeTraits(
        mode=machine.mode,
        no_binding=no_binding,
        unknown_setting=", ".join(settings.unknown),
        small_caches=machine.has_small_caches,
        has_isolated=bool(machine.topology.isolated),
        memory_kinds=frozenset(machine.memory),
        device_kinds=frozenset(machine.devices),
        simple_devices=simple_devices,
        follows=follows and bool(machine.devices) and machine.mode is Mode.PIN,
        lacks=lacks,
        managers=machine.kubelet.managers,
        cpu_step=machine.kubelet.cpu_step,
        policy=settings.policy,
        lowest_cell_first=equal_self_distances and not (settings.align_by_socket or grouped_memory),
        largest_cell=max(cpus.bit_count() for cpus in machine.cpus),
        # Whole GiB, since like machines differ by a few pages.
        roomiest=max(
            ((cpus & usable).bit_count(), memory >> 30 << 30)
            for cpus, memory in zip(machine.cpus, machine.memory[MEMORY], strict=True)
        ),
    )
