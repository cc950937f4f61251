import copy
from itertools import combinations
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.engine.fit.cell_cover import Cover
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.state import NodeState
from numafit.engine.plugins.fragmentation import plugin as fragmentation
from numafit.engine.search import search as search_module
from numafit.engine.search import shortlist
from numafit.engine.search.diagnosis import diagnose
from numafit.engine.search.filters import Filters
from numafit.engine.search.index.sites import sites_on
from numafit.engine.search.search import Search
from numafit.formats.core.pod import read_pod
from numafit.model.cpuset import ids_of, parse_list
from numafit.model.placement import Mode
from numafit.model.resources import parse_quantity
from tests.support.manifests import cpus_of, machine, plan, planner_with, pod, schedule
from tests.support.strategies import POLICIES, fleets, machines, pod_lists

CONFIGS = (
    None,
    {"tiers": [{"plugins": [{"name": "nodeorder"}, {"name": "numa-aware", "arguments": {"weight": 2}}]}]},
    {"tiers": [{"plugins": [{"name": "binpack"}, {"name": "pci", "arguments": {"weight": 0}}]}]},
)


def check_books(planner):
    for entry in planner.cluster.ledger.entries.values():
        state, shape = entry.state, entry.state.machine
        owners = [placement.exclusive_cpus for placement in entry.holdings.values()]
        assert sum(owners) == state.exclusive, "an exclusive CPU has two owners"
        assert not state.exclusive & shape.reserved
        assert all(used <= dict(entry.node.allocatable).get(name, 0) for name, used in entry.requested.items())
        if shape.mode is Mode.PIN:
            assert state.pool, "the shared pool is empty"
            assert not any(layer & (state.exclusive | shape.reserved | shape.isolated) for layer in state.bound)
            assert all(room >= 0 for room in state.pool_room())
            assert all(state.pool & shape.cpus[position] for position, _ in state.pool_load)


def fingerprint(planner):
    arrays = planner.cluster.ledger.arrays
    grids = {key: grid.tolist() for key, grid in arrays.grids.items() if (grid > 0).any()}
    return grids, [(entry.state, entry.requested.copy(), dict(entry.holdings)) for entry in arrays.entries]


@given(fleets(), pod_lists(14), st.data())
def test_no_cpu_has_two_owners_and_freeing_everything_restores_the_empty_state(fleet, pods, data):
    planner, placed = planner_with(*fleet), []
    empty = fingerprint(planner)
    for manifest in pods:
        if schedule(planner, manifest)[manifest["metadata"]["name"]]["node"]:
            placed.append(manifest)
        else:
            planner.delete(manifest)
        if placed and data.draw(st.integers(0, 3)) == 3:
            planner.delete(placed.pop(data.draw(st.integers(0, len(placed) - 1))))
        check_books(planner)
    for manifest in placed:
        planner.delete(manifest)
    assert fingerprint(planner) == empty
    assert all(entry.state == NodeState.empty(entry.state.machine) for entry in planner.cluster.ledger.arrays.entries)


@given(fleets(), pod_lists(8))
def test_an_overlay_leaves_no_trace(fleet, pods):
    planner = planner_with(*fleet)
    schedule(planner, *pods[::2])
    cluster, before = planner.cluster, fingerprint(planner)
    with cluster.ledger.overlay():
        for uid in list(cluster.ledger.node_of)[::2]:
            cluster.ledger.remove(uid)
        for each in map(read_pod, pods[1::2]):
            with cluster.ledger.overlay() as inner:
                if choice := Search(Filters(cluster.ledger, cluster.config, each)).best():
                    cluster.ledger.place(each, choice.entry.name, choice.fit.placement)
                    inner.keep()
    assert fingerprint(planner) == before


@settings(max_examples=settings().max_examples * 2)
@given(fleets(5), pod_lists(12), st.sampled_from(CONFIGS))
def test_the_index_picks_what_an_exact_fit_of_every_node_would(fleet, pods, config):
    check_index(fleet, pods, config)


@given(
    fleets(3, static=False),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 2), st.sampled_from(POLICIES)), min_size=1, max_size=5),
    st.sampled_from(CONFIGS),
    st.sampled_from(("none", "none", "best-effort")),
)
def test_the_index_misses_no_pod_that_follows_its_devices(fleet, asks, config, kubelet_policy):
    for node in fleet:
        cells = [cell["id"] for cell in node["spec"]["cells"]]
        node["spec"] = node["spec"] | {
            "devices": machine(devices=cells * 2)["spec"]["devices"],
            "kubelet": node["spec"]["kubelet"] | {"topologyManagerPolicy": kubelet_policy},
        }
    pods = [pod(f"pod-{n}", cpu, policy=policy, bind="cores", gpus=gpus) for n, (cpu, gpus, policy) in enumerate(asks)]
    check_index(fleet, pods, config)


@settings(max_examples=settings().max_examples // 2)
@given(fleets(6), pod_lists(3), st.sampled_from(CONFIGS), st.integers(0, 2), st.randoms(use_true_random=False))
def test_a_shortlist_never_leaves_the_best_node_out(fleet, pods, config, most_changed, rng):
    replicas = [copy.deepcopy(rng.choice(pods)) for _ in range(16 * bool(pods))]
    for number, each in enumerate(replicas):
        each["metadata"]["name"] = f"replica-{number}"
    with (
        patch.object(search_module, "MANY_NODES", 0),
        patch.object(shortlist, "_MOST_CHANGED", most_changed),
        patch.object(shortlist, "_LEADERS", rng.randint(1, 3)),
        patch.object(fragmentation, "is_small", lambda _: False),
    ):
        check_index(fleet, replicas, config, away=lambda: rng.choice((0, 0, 0, rng.getrandbits(len(fleet)))))


def check_index(fleet, pods, config, away=int):
    """`away` gives a bit for each node that is missing when the next pod comes."""
    cluster = planner_with(*fleet, config=config).cluster
    nodes = [entry.node for entry in cluster.ledger.arrays.entries]
    for each in map(read_pod, pods):
        missing = away()
        for number, one in enumerate(nodes):
            cluster.ledger.set_node(one.name, None if missing >> number & 1 else one)
        search, ranked = Search(Filters(cluster.ledger, cluster.config, each)), []
        for column, entry in enumerate(search.arrays.entries):
            if isinstance(search.filters.check(entry), Fit):
                fit = search.fit(column, search.cell_order(column))
                ranked.append((search.rank(column, fit), entry.name, fit))
                sites = sites_on(search.context, np.array([column]))
                real = search.site_of(column, fit)
                assert ((sites.row == real.row) & (sites.width <= real.width)).any(), "the index misses an outcome"
        search = Search(Filters(cluster.ledger, cluster.config, each))
        if choice := search.best():
            assert (choice.entry.name, choice.fit) == min(ranked, key=lambda one: one[0])[1:]
            cluster.ledger.place(each, choice.entry.name, choice.fit.placement)
        else:
            assert not ranked
            assert sum(group.count for group in diagnose(search)) == len(fleet) - missing.bit_count()


def test_a_very_wide_node_beside_many_narrow_ones_changes_no_outcome():
    narrow = [machine(f"node-{index:03}", memory=f"{100 + index}Gi") for index in range(100)]
    wide = machine("wide", cpus=[4] * 255 + [12])
    planned = plan(*narrow, wide, *(pod(f"of-{cpus}", cpus, policy="single-numa-node") for cpus in (4, 7, 12)))
    assert [entry["node"] == "wide" for entry in planned.values()] == [True, False, True]
    assert planned["of-12"]["cells"] == [255]


def best_sets(cells, free_cpus, free_memory, cpus, memory):
    """Every valid set that is as small and as close as any, by trying them all."""
    valid = [index for index, cell in enumerate(cells) if cell["cpus"] and cell["memory"]]
    for size in range(1, len(valid) + 1):
        fitting = {
            chosen: sum(cells[a]["distances"][b] for a in chosen for b in chosen)
            for chosen in combinations(valid, size)
            if sum(free_cpus[i] for i in chosen) >= cpus and sum(free_memory[i] for i in chosen) >= memory
        }
        if fitting:
            return [list(chosen) for chosen, spread in fitting.items() if spread == min(fitting.values())]
    return []


@settings(max_examples=settings().max_examples * 2)
@given(
    machines(static=False, devices=False, odd=False, most_cells=6),
    st.lists(st.tuples(st.integers(1, 12), st.sampled_from((1, 1, 3, 6, 9)), st.sampled_from(POLICIES)), max_size=8),
)
def test_the_chosen_cells_equal_an_exhaustive_search(node, asks):
    planner, cells = planner_with(node), node["spec"]["cells"]
    reserved = set(ids_of(parse_list(node["spec"]["kubelet"]["reservedSystemCPUs"])))
    free = [set(ids_of(parse_list(cell["cpus"]))) - reserved for cell in cells]
    empty = [len(cpus) for cpus in free], [parse_quantity(cell["memory"]) for cell in cells]
    for index, (cpus, gib, policy) in enumerate(asks):
        manifest = pod(f"pod-{index}", cpus, f"{gib}Gi", policy=policy, bind="cores")
        counts = [len(cpus) for cpus in free]
        memory = planner.cluster.ledger.entries["node"].state.free_memory("memory")
        expected = best_sets(cells, counts, memory, cpus, gib << 30) if reserved or cpus < sum(counts) else []
        if expected and policy == "restricted":
            expected *= len(expected[0]) <= len(best_sets(cells, *empty, cpus, gib << 30)[0])
        if expected and policy == "single-numa-node":
            expected *= len(expected[0]) == 1

        entry = schedule(planner, manifest)[f"pod-{index}"]
        if entry["node"] is None:
            assert not expected
            planner.delete(manifest)
            continue
        if "warnings" in entry:
            assert not expected
            assert policy in ("none", "best-effort")
        else:
            assert entry["cells"] in expected
        assert len(cpus_of(entry)) == cpus
        assert cpus_of(entry) <= set().union(*(free[cell] for cell in entry["cells"]))
        free = [own - cpus_of(entry) for own in free]


@given(st.integers(1, 3).flatmap(lambda axes: st.lists(st.tuples(*[st.integers(0, 9)] * axes), min_size=2, max_size=9)))
def test_the_cover_search_finds_every_cover(vectors):
    need, rooms = tuple(2 * amount for amount in vectors[0]), vectors[1:]
    covers = [
        [
            chosen
            for chosen in combinations(range(len(rooms)), size)
            if all(sum(rooms[index][axis] for index in chosen) >= amount for axis, amount in enumerate(need))
        ]
        for size in range(len(rooms) + 1)
    ]
    cover = Cover(rooms, need)
    assert [list(cover.of_size(size)) for size in range(len(rooms) + 1)] == covers
    assert cover.fewest() == next((found[0] for found in covers if found), None)
