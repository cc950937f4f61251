"""The searching model against one that tries everything, on random machines of up to 6 cells."""

from collections import Counter
from random import Random

from hypothesis import event, given
from hypothesis import strategies as st

from numafit.engine.kubelet import Kubelet
from numafit.engine.kubelet.packing import Packer
from numafit.engine.kubelet.spreading import take_spread
from numafit.model.cpuset import ids_of, mask_of, union
from numafit.model.kubelet import KubeletSettings
from numafit.model.refusal import Refusal
from numafit.model.request import Container, Policy, Qos, Request, Role
from numafit.model.resources import amounts
from numafit.model.topology import Cell, Device, Topology
from tests.support.exhaustive_kubelet import ExhaustiveKubelet, Rejected, spread

PAGE = 2 << 20
RELEASES = [(1, 36), (1, 37), (1, 38)]

# Hypothesis's own strategies favour extremes, which leaves most machines empty and most pods refused.
dice = st.randoms(use_true_random=True)


def random_machine(random):
    ids = sorted(random.sample(range(70), random.choice([1, 2, 3, 4, 4, 5, 6, 6])))
    threads, per_socket, even = random.choice([1, 2]), random.choice([1, 2, 3]), random.random() < 0.6
    distances = {(a, b): 10 if a == b else random.choice([12, 20, 32]) for a in ids for b in ids}
    cells, first = [], 0
    for id_ in ids:
        count = threads * (3 if even else random.randint(0 if cells else 1, 4))
        pages = random.choice([0, 2, 4])
        memory = random.choice([0, 8, 8, 8, 12]) + pages
        row = tuple((other, distances[id_, other]) for other in ids)
        cells.append(Cell(id_, (1 << count) - 1 << first, memory * PAGE, ((PAGE, pages),), row))
        first += count
    with_cpus = [cell.cpus for cell in cells if cell.cpus]
    devices = [
        (resource, tuple(sorted(random.sample(ids, min(len(ids), random.choice([0, 1, 1, 1, 1, 1, 2, 3]))))))
        for resource in ("a.io/gpu", "a.io/nic")
        for _ in range(random.randint(0, 10))
    ]
    devices.sort(key=lambda device: (device[1][:1] or (99,), mask_of(device[1])))
    return Topology(
        tuple(cells),
        cores=tuple((1 << threads) - 1 << cpu for cpu in range(0, first, threads)),
        sockets=tuple(union(with_cpus[at : at + per_socket]) for at in range(0, len(with_cpus), per_socket)),
        devices=tuple(Device(name, f"{n:02}", homes, random.random() < 0.9) for n, (name, homes) in enumerate(devices)),
    )


def random_settings(random, topology):
    policy = random.choice([*Policy, Policy.BEST_EFFORT, Policy.BEST_EFFORT, Policy.RESTRICTED])
    return KubeletSettings(
        static_cpus=random.random() < 0.9,
        static_memory=random.random() < 0.6,
        policy=policy,
        pod_scope=random.random() < 0.4,
        full_pcpus_only=random.random() < 0.15,
        distribute_cpus_across_numa=random.random() < 0.25,
        align_by_socket=policy is not Policy.SINGLE_NUMA_NODE and random.random() < 0.3,
        prefer_closest_numa_nodes=random.random() < 0.4,
        reserved_cpus=mask_of(random.choices(ids_of(topology.online), k=2)),
        release=random.choice(RELEASES),
    )


def random_request(random):
    roles = random.choices([Role.INIT, Role.SIDECAR], k=random.choice([0, 0, 1, 2])) + [Role.APP] * random.randint(1, 2)
    containers = []
    for index, role in enumerate(roles):
        cpu = random.choice([500, 1000, 1000, 2000, 2000, 3000, 4000, 6000, 8000, 11000])
        memory = {"memory": random.choice([1, 1, 1, 2, 5, 9, 17]), "hugepages-2Mi": random.choice([0, 0, 0, 0, 1, 5])}
        memory = amounts({name: pages * PAGE for name, pages in memory.items()})
        devices = amounts({name: random.choice([0, 0, 0, 0, 1, 1, 2, 3]) for name in ("a.io/gpu", "a.io/nic")})
        containers.append(Container(f"c{index}", role, cpu, cpu, memory, devices, guaranteed=True))
    return Request(tuple(containers), Qos.GUARANTEED if random.random() < 0.9 else Qos.BURSTABLE, ())


@given(dice)
def test_the_search_agrees_with_trying_every_set_of_cells(random):
    topology = random_machine(random)
    config = random_settings(random, topology)
    kubelet = Kubelet(topology, config)
    slow = ExhaustiveKubelet(topology, config, kubelet.allocatable_memory)
    cpus, books, devices = 0, kubelet.empty_books, frozenset()
    for _ in range(8):
        request = random_request(random)
        outcome = kubelet.admit(request, cpus, books, devices)
        trial = slow.copy()
        try:
            expected = trial.admit(request)
        except Rejected as rejection:
            event(str(rejection))
            assert isinstance(outcome, Refusal)
            assert outcome.reason == str(rejection)
            assert outcome.reason in str(outcome) or "would hang" in str(outcome)
            continue
        if isinstance(outcome, Refusal):  # only because another choice of devices would be rejected
            assert "depending on which devices" in str(outcome)
            continue
        event("admitted")
        given_out = {each.name: (each.cpus, each.mems, sorted(each.devices)) for each in outcome.containers}
        assert {name: given_out.get(name, (0, (), [])) for name in expected} == expected
        slow, books = trial, books.hold(outcome.containers)
        cpus |= union(each.cpus for each in outcome.containers)
        devices = devices.union(*(each.devices for each in outcome.containers))
        for resource in kubelet.allocatable_memory:
            assert list(books.free(resource)) == [slow.free_memory[cell.id, resource] for cell in topology.cells]


def random_spread(random, count):
    """The model's answer and the slow one. None is a kubelet that hangs."""
    size, threads = random.choice([4, 8, 12]), random.choice([2, 2, 4])
    cells = tuple(Cell(id_, (1 << size) - 1 << id_ * size) for id_ in range(count))
    cores = tuple((1 << threads) - 1 << cpu for cpu in range(0, count * size, threads))
    per_socket = random.choice([2, 3, 4])
    sockets = tuple(union(cell.cpus for cell in cells[at : at + per_socket]) for at in range(0, count, per_socket))
    settings = KubeletSettings(
        full_pcpus_only=random.random() < 0.7, align_by_socket=random.random() < 0.4, release=random.choice(RELEASES)
    )
    packer = Packer(Topology(cells, cores, sockets), settings)
    free = mask_of(random.sample(range(count * size), random.randint(count * size // 2, count * size)))
    wanted = random.randint(1, free.bit_count())
    if random.random() < 0.8:
        wanted -= wanted % threads
    arguments = packer, settings, free, wanted or 1, random.randint(0, count)
    try:
        return take_spread(*arguments), spread(*arguments)
    except Rejected:
        return take_spread(*arguments), None


def test_spreading_agrees_with_trying_every_combination():
    random, hangs = Random(0), Counter()
    for _ in range(1500):
        ours, slow = random_spread(random, random.randint(2, 6))
        assert ours == slow
        hangs[slow is None] += 1
    assert hangs[True] >= 5


def test_above_eight_cells_no_hang_is_missed():
    random = Random(0)
    answers = [ours for ours, slow in (random_spread(random, 9) for _ in range(60)) if slow is None]
    assert answers and set(answers) == {None}
