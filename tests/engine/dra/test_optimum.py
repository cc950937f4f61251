"""On small machines, the plan's devices cost what the best of all subsets costs."""

import os
import random
from itertools import combinations, product

import pytest

from tests.support import dra
from tests.support.manifests import cpus_of, machine, plan, pod

CASES = int(os.environ.get("NUMAFIT_CLAIM_CASES", "300"))
CELL_CPUS = 8


class Server:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.cells = rng.randint(1, 4)
        self.devices = {}
        for number in range(rng.randint(4, 12)):
            cell, root, switch = rng.randrange(self.cells), rng.randrange(2), rng.randrange(2)
            bridges = [f"0000:{cell}{root}:0{switch}.0", f"0000:{cell}{root}:1{switch}.0", f"0000:f{number:x}:00.0"]
            path = (f"pci0000:{cell}{root}", *bridges[: rng.choice((1, 2, 3, 3))])
            name = f"{rng.choice(('gpu', 'gpu', 'nic'))}-{number}"
            self.devices[name] = {"address": f"0000:a{number:x}:00.0", "cell": cell, "path": path}
        gpus = self.named("gpu")
        self.links = [set(rng.sample(gpus, min(len(gpus), rng.randint(2, 4)))) for _ in range(rng.randint(0, 3))]
        self.links = [group for group in self.links if len(group) > 1]
        self.taken = {name for name in self.devices if rng.random() < 0.15}
        self.counts = {"gpu": rng.randint(1, 4), "nic": rng.randint(0, 2)}
        self.same_root = rng.random() < 0.15
        self.free_cpus = [rng.choice((1, 3, 7, 7)) for _ in range(self.cells)]
        self.cpus = rng.choice((2, 2, 4, 9))
        self.policy = rng.choice(("best-effort", "best-effort", "restricted", "single-numa-node"))

    def named(self, kind):
        return [name for name in self.devices if name.startswith(kind)]

    def manifests(self):
        pci = [each | {"path": list(each["path"])} for each in self.devices.values()]
        links = [{"kind": "nvlink", "addresses": [self.devices[n]["address"] for n in each]} for each in self.links]
        ends = ((cell * CELL_CPUS, (cell + 1) * CELL_CPUS - free) for cell, free in enumerate(self.free_cpus))
        reserved = ",".join(f"{first}-{last - 1}" for first, last in ends)
        yield machine(cells=self.cells, spec={"pci": pci, "links": links}, reservedSystemCPUs=reserved)
        yield from dra.CLASSES
        for kind, driver in (("gpu", dra.GPU_DRIVER), ("nic", dra.NIC_DRIVER)):
            own = {name: self.devices[name] for name in self.named(kind)}
            listed = [dra.device(n, {dra.ADDRESS: d["address"], dra.ROOT: d["path"][0]}) for n, d in own.items()]
            yield dra.resource_slice("node", listed, driver)
            yield dra.claim(kind, status=dra.allocated("node", *self.taken & own.keys(), driver=driver))
        requests = {kind: dra.ask(kind, count) for kind, count in self.counts.items() if count}
        yield dra.template(constraints=[{"matchAttribute": dra.ROOT}] * self.same_root, **requests)
        yield pod(cpu=self.cpus, policy=self.policy, resourceClaims=dra.from_template())

    def sets(self, taken):
        each_kind = (combinations(set(self.named(kind)) - taken, count) for kind, count in self.counts.items())
        for gpus, nics in product(*each_kind):
            if not self.same_root or len({self.devices[name]["path"][0] for name in gpus + nics}) == 1:
                yield gpus + nics

    def width(self, names):
        needed = {self.devices[name]["cell"] for name in names}
        subsets = (cells for size in range(self.cells + 1) for cells in combinations(range(self.cells), size))
        roomy = (
            len(each) for each in subsets if needed <= set(each) and sum(self.free_cpus[c] for c in each) >= self.cpus
        )
        return next(roomy, None)

    def way(self, one, other):
        a, b = self.devices[one], self.devices[other]
        if a["path"][0] != b["path"][0]:
            return 32 if a["cell"] == b["cell"] else 48
        return len(set(a["path"]) ^ set(b["path"]))

    def cost(self, names):
        gpus, nics = ([name for name in names if name.startswith(kind)] for kind in ("gpu", "nic"))
        parts = {part for each in self.devices.values() for part in (each["cell"], *each["path"])}
        trees = ({name for name, d in self.devices.items() if part in (d["cell"], *d["path"])} for part in parts)

        def broken(groups):
            return sum(len(g) > 1 and not g & self.taken and bool(g & set(names)) for g in set(map(frozenset, groups)))

        return (
            self.width(names),
            sum(not any({a, b} <= group for group in self.links) for a, b in combinations(gpus, 2)),
            sum(min((self.way(gpu, nic) for nic in nics), default=0) for gpu in gpus),
            sum(min(self.way(gpu, nic) for gpu in gpus) for nic in nics),
            sum(self.way(a, b) for a, b in combinations(names, 2)),
            broken(self.links),
            broken(trees),
        )

    def best(self):
        when_empty = min(filter(None, map(self.width, self.sets(set()))), default=0)
        limit = {"single-numa-node": 1, "restricted": when_empty}.get(self.policy, self.cells)
        return min(
            (self.cost(each) for each in self.sets(self.taken) if (self.width(each) or 99) <= limit), default=None
        )


@pytest.mark.timeout(300 + CASES)
def test_the_choice_is_the_best_of_all_subsets():
    placed = 0
    for seed in range(CASES):
        server = Server(seed)
        entry, best = plan(*server.manifests())["pod"], server.best()
        assert bool(entry["node"]) == bool(best), (seed, entry)
        if best:
            names = [each["device"] for each in entry["claims"]["accel"]]
            assert (server.cost(names), len(entry["cells"])) == (best, best[0]), seed
            used = {server.devices[name]["cell"] for name in names} | {cpu // CELL_CPUS for cpu in cpus_of(entry)}
            assert used == set(entry["cells"]), seed
            placed += 1
    print(f"\n{CASES} machines; {placed} can take their pod")
    assert CASES // 3 < placed < CASES
