import copy
import logging

import pytest

from numafit.nova import NumaFitFilter
from tests.support.nova_objects import (
    DEDICATED,
    GPU,
    STOCK,
    cell,
    claimed_cells,
    devices,
    guest,
    host,
    packing,
    passing,
    pool,
    stock_fit,
)

FULL = cell(pinned=range(8))
ISOLATE = {"cpu_thread_policy": "isolate", "emulator_threads_policy": "isolate"}
GIB = 1048576


def far_device(policy, where):
    return host([cell(), FULL, FULL], [pool(where)]), guest(pci=[devices(1, policy)], **DEDICATED)


# Each has a host, a guest, and words from the refusal, or None where the host passes.
AS_STOCK = {
    "a guest without cells needs no topology": (host(), guest(numa=False), None),
    "a guest with cells needs one": (host(), guest(), "no NUMA topology"),
    "a host needs a candidate": (host([cell(shared=4)], mappings=[]), guest(), "no allocation candidate"),
    "cells are not pooled": (
        host([cell(2), cell(3)]),
        guest([4], **DEDICATED),
        "4 CPUs in one cell; the best cell has 3",
    ),
    "shared CPUs up to the ratio": (host([cell(shared=2, cpu_usage=6)]), guest(), None),
    "shared CPUs past the ratio": (host([cell(shared=2, cpu_usage=7)]), guest(), "1 within the allocation ratio"),
    "the emulator needs a CPU": (host([cell(2)]), guest(emulator_threads_policy="isolate", **DEDICATED), "3 CPUs"),
    "require needs SMT": (host([cell()]), guest(cpu_thread_policy="require", **DEDICATED), "no SMT"),
    "hugepages in use": (host([cell(huge={GIB: (2, 2)})]), guest(mem_page_size="1GB", **DEDICATED), "1Gi memory"),
    "required stays in the cell": (*far_device("required", None), "near the PCI devices"),
    "legacy takes a device with no cell": (*far_device("legacy", None), None),
    "legacy takes none from another cell": (*far_device("legacy", 1), "near the PCI devices"),
    "socket reaches its socket": (*far_device("socket", 1), None),
    "socket reaches no further": (*far_device("socket", 2), "near the PCI devices"),
    "preferred reaches anywhere": (*far_device("preferred", 2), None),
    "a network on a full cell": (
        host([cell(), cell(0, networks=["red"])]),
        guest(networks=["red"], **DEDICATED),
        "networks",
    ),
    "a network tied to no cell": (host([cell()]), guest(networks=["red", "tunnel"], **DEDICATED), None),
    "unequal cells that the compute node misses": (
        host([cell(0), cell(6), cell(2)]),
        guest([2, 6], **DEDICATED),
        "would miss it",
    ),
    "a page size that the compute node settles on too early": (
        host([cell(huge={GIB: (1, 0)}, networks=[]), cell(4, huge={2048: (512, 0)}, networks=["red"])]),
        guest(mem_page_size="large", networks=["red"], **DEDICATED),
        "would miss it",
    ),
}


@pytest.mark.parametrize(("state", "spec", "words"), AS_STOCK.values(), ids=list(AS_STOCK))
def test_answers_as_the_stock_filter_and_logs_why(state, spec, words, caplog):
    assert bool(passing([copy.deepcopy(state)], spec, STOCK)) == (words is None)
    assert NumaFitFilter().host_passes(copy.deepcopy(state), spec) == (words is None)
    with caplog.at_level(logging.DEBUG, "numafit"):
        assert bool(passing([state], spec)) == (words is None)
    logged = [each for each in caplog.records if each.name.startswith("numafit")]
    assert [(each.levelname, words in each.getMessage()) for each in logged] == ([("DEBUG", True)] if words else [])


STOCK_IS_WRONG = {
    "a guest cell that fits nowhere": (host([cell(2)] * 3), guest([2, 2, 6], **DEDICATED)),
    "equal cells left with another cell's pins": (
        host([cell(), cell(networks=["red"]), cell(), cell(networks=["blue"])]),
        guest([2, 2], networks=["red", "blue"], **DEDICATED),
    ),
    "an emulator isolated on a busy core": (
        host([cell(threads=2, one_set=True, pinned=[0])]),
        guest(**ISOLATE, **DEDICATED),
    ),
    "devices that pass beside the cells and fail the claim's own test": (
        host([cell(0), cell()], [pool(0, port="a"), pool(1, port="b")]),
        guest(pci=[devices(), devices(1, "preferred", port="a")], **DEDICATED),
    ),
}


@pytest.mark.parametrize(("state", "spec"), STOCK_IS_WRONG.values(), ids=list(STOCK_IS_WRONG))
def test_refuses_what_the_stock_filter_passes_and_the_compute_node_cannot_run(state, spec):
    assert passing([copy.deepcopy(state)], spec, STOCK)
    assert claimed_cells(state, spec) is None
    assert not passing([state], spec)


def test_keeps_only_the_candidates_whose_devices_are_in_reach():
    request = devices(1, "required")
    far, near = ({f"{request.request_id}-0": [provider]} for provider in ("far", "near"))
    state = host([FULL, cell()], [pool(0, rp_uuid="far"), pool(1, rp_uuid="near")], mappings=[far, near])
    assert passing([state], guest(pci=[request], **DEDICATED))
    assert state.allocation_candidates == [{"mappings": near}]


def test_a_rebuild_is_not_filtered():
    spec = guest(**DEDICATED)
    spec.scheduler_hints = {"_nova_check_type": ["rebuild"]}
    assert passing([host([FULL])], spec)


@pytest.mark.parametrize("roomy", [7, 8])
def test_sixteen_cells_take_eight_only_if_eight_have_room(roomy):  # LP#1978372
    state, spec = host([FULL] * (16 - roomy) + [cell()] * roomy), guest([4] * 8, **DEDICATED)
    assert bool(passing([state], spec)) == (roomy == 8)
    if roomy == 8:
        assert claimed_cells(state, spec) == tuple(range(8, 16))


def boot(state, spec):
    """Filter, then take the guest as the scheduler does. Returns its cells."""
    assert passing([state], spec)
    state.consume_from_request(spec)
    return [each.id for each in spec.numa_topology.cells]


@pytest.mark.parametrize(("packs", "second_cell"), [(False, 1), (True, 0)], ids=["spread", "pack"])
def test_small_guests_leave_room_for_a_wide_one_if_spread(packs, second_cell):  # LP#1940668
    state = host([cell(), cell()])
    with packing(packs):
        assert [boot(state, guest([4], **DEDICATED)) for _ in range(2)] == [[0], [second_cell]]
        assert bool(passing([state], guest([4, 4], **DEDICATED))) == (not packs)


@pytest.mark.parametrize("packs", [False, True], ids=["spread", "pack"])
def test_a_guest_without_devices_leaves_the_cell_of_the_nic(packs):  # LP#1940668
    state = host([cell(), cell()], [pool(0)])
    with packing(packs):
        assert boot(state, guest([8], **DEDICATED)) == [1]
        assert boot(state, guest([8], pci=[devices()], **DEDICATED)) == [0]


def test_a_moving_guest_is_fitted_afresh_and_nothing_is_changed():  # LP#1953359
    source, target = (host([cell(4), cell(4)], [pool(None, product=GPU)]) for _ in range(2))
    moving = guest([4], pci=[devices(product=GPU)], **DEDICATED)
    assert boot(source, moving) == boot(target, guest([4], **DEDICATED)) == [0]

    def everything():
        state = {name: value for name, value in vars(target).items() if name != "limits"}
        state |= {"numa_topology": target.numa_topology.obj_to_primitive(), "pci_stats": target.pci_stats.pools}
        return copy.deepcopy((moving.obj_to_primitive(), state))

    before = everything()
    assert passing([target], moving)
    assert everything() == before
    assert set(stock_fit(target, moving).cells[0].cpu_pinning.values()) == target.numa_topology.cells[1].pcpuset
    assert boot(target, guest([4], **DEDICATED)) == [1]
    assert not passing([target], moving)
