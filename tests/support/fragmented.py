"""Small clusters whose free CPUs are scattered, and the fewest moves for them by a search that shares no code."""

import json
import random
from itertools import combinations
from typing import NamedTuple

from tests.support.live import PLACEMENT, STRICT, node, pod, topology

CELL = 7  # CPUs, beside the reserved one
MOVE = "numafit.io/move"


def running(name, cpus, place, first=0, *, how="evict", owner=None, annotations=None, **more):
    """In the cell `place`, a node and an id, from its free CPU `first` on. `how` "bare" is a pod with no controller."""
    start = 8 * place[1] + 1 + first
    held = {
        "version": 1,
        "mode": "pin",
        "containers": {"app": {"cpus": f"{start}-{start + cpus - 1}", "exclusive": True}},
    }
    marks = STRICT | {PLACEMENT: json.dumps(held)} | ({MOVE: how} if how in ("repin", "never") else {})
    manifest = pod(name, cpus, annotations=marks | (annotations or {}), nodeName=place[0], **more)
    if how != "bare":
        kind, _, owner_name = (owner or f"ReplicaSet/{name}").partition("/")
        manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner_name, "controller": True}]
    return manifest | {"status": {"phase": "Running"}}


def machines(*names, **details):
    return [each for name in names for each in (node(name), topology(name, **details))]


class Tenant(NamedTuple):
    name: str
    cpus: int
    place: tuple
    first: int
    how: str


class Fragmented:
    def __init__(self, seed, hows=("evict",) * 5 + ("repin", "never"), members=1):
        rng = random.Random(seed)
        self.nodes = [f"n{number}" for number in range(rng.randint(2, 3))]
        self.cells, self.tenants = [(name, cell) for name in self.nodes for cell in (0, 1)], []
        for place in self.cells:
            used, full = 0, rng.randint(3, CELL - members + 1)
            while used < full:
                cpus = min(rng.choice((1, 2, 2, 3, 4, 5)), full - used)
                self.tenants.append(Tenant(f"t{len(self.tenants)}", cpus, place, used, rng.choice(hows)))
                used += cpus
        largest = max(self._free().values())
        self.waiting = [min(CELL, largest + rng.randint(1, 3)) for _ in range(members)]

    def manifests(self):
        pods = (running(it.name, it.cpus, it.place, it.first, how=it.how) for it in self.tenants)
        return [*machines(*self.nodes), *pods]

    def fewest_moves(self, most=4):
        movable = [each for each in self.tenants if each.how != "never"]
        for count in range(most + 1):
            for moved in combinations(movable, count):
                if self._fit([*self.waiting, *moved], self._free(moved), {}):
                    return count
        return None

    def works(self, moves):
        """`moves` are the command's."""
        by_name = {each.name: each for each in self.tenants}
        moved = {by_name[move["name"]]: (move["to"]["node"], *move["to"]["cells"]) for move in moves}
        free = self._free(moved)
        for tenant, place in moved.items():
            free[place] -= tenant.cpus
        allowed = all(by_name[move["name"]].how == move["how"] for move in moves)
        at_home = all(place[0] == tenant.place[0] for tenant, place in moved.items() if tenant.how == "repin")
        return allowed and at_home and min(free.values()) >= 0 and self._fit(self.waiting, free, moved)

    def _free(self, without=()):
        free = dict.fromkeys(self.cells, CELL)
        for each in self.tenants:
            free[each.place] -= each.cpus * (each not in without)
        return free

    def _fit(self, pods, free, moved):
        if not pods:
            return self._in_some_order({it: place for it, place in moved.items() if it.how == "repin"}, moved)
        first, cpus = pods[0], getattr(pods[0], "cpus", pods[0])
        for place in self.cells:
            if free[place] >= cpus and (getattr(first, "how", "") != "repin" or place[0] == first.place[0]):
                now = moved | ({first: place} if isinstance(first, Tenant) else {})
                if self._fit(pods[1:], free | {place: free[place] - cpus}, now):
                    return True
        return False

    def _in_some_order(self, repins, moved):
        """A repinned pod needs its new CPUs before it gives up the old ones."""
        free = self._free([each for each in moved if each not in repins])
        while ready := next((it for it, place in repins.items() if free[place] >= it.cpus), None):
            free[repins.pop(ready)] -= ready.cpus
            free[ready.place] += ready.cpus
        return not repins
