"""A node whose reports and pod events reach the scheduler late and in any order."""

from collections import Counter, deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from numafit.engine.counts import explain_counts
from numafit.engine.kubelet import Kubelet
from numafit.formats.reports.nrt import read_nrt
from numafit.formats.reports.numatopology import read_numatopology
from numafit.model.cpuset import union
from numafit.model.placement import Charge, ContainerPlacement, Mode, Placement
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Refusal
from numafit.model.request import Container, Qos, Request, Role
from tests.support.foreign_reports import nrt, numatopology, zone

GI = 1 << 30
GPU = "example.com/gpu"


def pod(name, *cpus, init=0, memory=GI, gpus=0, phase=Phase.PENDING):
    sizes = [(Role.INIT, init)] * bool(init) + [(Role.APP, count) for count in cpus]
    containers = tuple(
        Container(f"c{n}", role, count * 1000, count * 1000, (("memory", memory),), ((GPU, gpus),) * bool(gpus), True)
        for n, (role, count) in enumerate(sizes)
    )
    return Pod(uid=name, namespace="default", name=name, request=Request(containers, Qos.GUARANTEED, ()), phase=phase)


def running(name, *cpus, **more):
    return pod(name, *cpus, phase=Phase.RUNNING, **more)


def annotated(cell, cpus, **more):
    """A placement as it is read back on a node with no ids."""
    charges = [Charge(cell, "cpu", cpus * 1000), *(Charge(cell, name, amount) for name, amount in more.items())]
    return Placement(Mode.PREDICT, (cell,), (ContainerPlacement("c0"),), tuple(charges))


def counted(*used, pods=None):
    return read_nrt(nrt(*(zone(cell, cpu=(8, 7, 7 - count)) for cell, count in enumerate(used)), pods=pods))


class Scheduler:
    def __init__(self, report, *residents):
        self.kubelet = Kubelet(report.topology, report.kubelet)
        self.report, self.pods, self.found = report, {each.uid: (each, at) for each, at in residents}, None
        self.settle()

    def settle(self):
        self.found = explain_counts(self.kubelet, self.report, list(self.pods.values()), self.found)
        sets = [placement.exclusive_cpus for placement in self.placements]
        assert sum(sets) == union(sets)

    @property
    def placements(self):
        return [*self.found.held.values(), self.found.unexplained]

    def used(self, resource="cpu", unit=1000):
        charges = [charge for each in self.placements for charge in each.charges if charge.resource == resource]
        return [sum(c.amount for c in charges if c.cell == cell.id) // unit for cell in self.report.topology.cells]

    def hear(self, report):
        self.report = report
        self.settle()

    def see(self, each, placement=None):
        self.pods[each.uid] = each, self.pods.get(each.uid, (None, placement))[1]
        self.settle()

    def lose(self, uid):
        del self.pods[uid]
        self.settle()

    def place(self, each):
        taken = union(placement.exclusive_cpus for placement in self.placements)
        admission = self.kubelet.admit(each.request, taken, self.kubelet.empty_books, frozenset())
        if not isinstance(admission, Refusal):
            self.see(each, Placement(Mode.PREDICT, containers=admission.containers))
        return not isinstance(admission, Refusal)


def test_a_pod_in_flight_is_charged_to_its_cell_alone_and_beside_unknown_use():
    scheduler = Scheduler(counted(3, 0))
    scheduler.place(pod("a", 3))
    assert scheduler.used() == [6, 0]
    scheduler.see(running("a", 3))
    assert scheduler.used() == [6, 0]
    scheduler.hear(counted(6, 0))
    assert scheduler.used() == [6, 0]
    scheduler.lose("a")
    assert scheduler.used() == [3, 0]


@pytest.mark.parametrize("known_by", ["its fingerprint", "its status"])
def test_a_report_corrects_a_wrong_cell(known_by):
    scheduler = Scheduler(counted(0, 0))
    scheduler.place(pod("a", 4))
    if known_by == "its status":
        scheduler.see(running("a", 4))
    scheduler.hear(counted(0, 4, pods=["a"] if known_by == "its fingerprint" else None))
    assert (scheduler.used(), scheduler.found.held["a"].cells) == ([0, 4], (1,))


AFTER_A_RESTART = {
    "a running pod is in the counts": (running("a", 4), None, [4, 0]),
    "a pod in flight may not be": (pod("a", 3), None, [7, 0]),
    "unless the fingerprint says so": (pod("a", 4), ["a"], [4, 0]),
    "or says otherwise": (running("a", 3), ["daemon"], [7, 0]),
}


@pytest.mark.parametrize(("resident", "listed", "used"), AFTER_A_RESTART.values(), ids=AFTER_A_RESTART)
def test_placements_without_ids_after_a_restart(resident, listed, used):
    daemon = structs.replace(running("daemon", 1), request=Request((Container("c"),), Qos.BEST_EFFORT, ()))
    count = resident.request.containers[0].cpu // 1000
    scheduler = Scheduler(counted(4, 0, pods=listed), (daemon, None), (resident, annotated(0, count)))
    assert scheduler.used() == used
    assert scheduler.found.held["a"].exclusive_cpus.bit_count() == count


def test_memory_and_devices_get_blocks_and_ids_again():
    zones = [
        zone(n, cpu=(8, 7, 7 - n), memory=(8 * GI, 8 * GI, (8 - 3 * n) * GI), gpu=(2, 2, 2 - 2 * n)) for n in (0, 1)
    ]
    scheduler = Scheduler(read_nrt(nrt(*zones)), (running("a", 1, gpus=1), annotated(1, 1, memory=GI, **{GPU: 1})))
    mine, rest = (placement.containers[0] for placement in scheduler.placements)
    assert [(block.bytes, block.cells) for block in mine.blocks + rest.blocks] == [(GI, (1,)), (2 * GI, (1,))]
    assert len({*mine.devices, *rest.devices}) == 2


def test_cpus_left_by_an_init_container_stay_held_though_no_report_shows_them():
    scheduler = Scheduler(counted(0, 0))
    scheduler.place(pod("a", 2, init=5))
    scheduler.hear(counted(2, 0, pods=["a"]))
    assert scheduler.used() == [5, 0]


def test_other_schedulers_pods_are_packed_into_the_counts():
    others = [(running(f"p{n}", size), None) for n, size in enumerate([3, 2, 2, 3, 4])]
    scheduler = Scheduler(counted(6, 6, 0), *others)
    assert scheduler.used() == [6, 6, 2]  # one of them is too new for the report
    scheduler.hear(counted(7, 7, 0))
    assert (scheduler.used(), scheduler.found.unexplained.charges) == ([7, 7, 0], ())


def test_a_pod_that_leaves_an_unknown_cell_frees_nothing_until_the_next_report():
    scheduler = Scheduler(
        counted(7, 4), *((running(name, size), None) for name, size in zip("xyz", (4, 4, 3), strict=True))
    )
    scheduler.lose("x")
    assert scheduler.used() == [7, 4]
    scheduler.hear(counted(7, 0))
    assert scheduler.used() == [7, 0]


def test_a_pod_that_leaves_one_of_two_like_cells_frees_one():
    scheduler = Scheduler(counted(7, 7), (pod("job", 7, phase=Phase.SUCCEEDED), None), (running("web", 7), None))
    assert sorted(scheduler.used()) == [0, 7]


def test_a_replacement_of_the_same_name_is_not_taken_for_the_pod_in_the_fingerprint():
    scheduler = Scheduler(counted(0, 2, pods=["db-0"]), (running("db-0", 2), annotated(1, 2)))
    scheduler.lose("db-0")
    scheduler.place(structs.replace(pod("db-0", 2), uid="second"))
    scheduler.see(running("other", 6))
    scheduler.hear(counted(6, 2, pods=["db-0", "other"]))
    assert sum(scheduler.used()) == 8


class Cluster:
    """A kubelet with 2 cells of 8 CPUs. Its reports and the pods' events travel in two queues."""

    def __init__(self, kind, stranger):
        self.kind, self.stranger = kind, stranger
        self.running = {"stranger": stranger << 8} if stranger else {}
        self.scheduler = Scheduler(self.report())
        self.arriving, self.events, self.reports = deque(), deque(), deque()
        self.count = 0

    def used(self):
        return [(union(self.running.values()) >> first & 0xFF).bit_count() for first in (0, 8)]

    def report(self):
        if self.kind.startswith("nrt"):
            zones = [zone(cell, cpu=(8, 8, 8 - used)) for cell, used in enumerate(self.used())]
            return read_nrt(nrt(*zones, pods=list(self.running) if self.kind.endswith("fingerprint") else None))
        listed = [({"uid": uid}, cpus) for uid, cpus in self.running.items() if self.kind.endswith("pods")]
        return read_numatopology(numatopology(0xFFFF & ~union(self.running.values()), pods=listed))

    def bind(self, random):
        self.count += 1
        new = pod(f"p{self.count}", random.randint(1, 4))
        if random.random() < 0.75:
            self.arriving += [new] * self.scheduler.place(new)
        else:
            self.scheduler.see(new)
            self.arriving.append(new)

    def admit(self, _):
        if self.arriving:
            new, kubelet = self.arriving.popleft(), self.scheduler.kubelet
            outcome = kubelet.admit(new.request, union(self.running.values()), kubelet.empty_books, frozenset())
            if not isinstance(outcome, Refusal):
                self.running[new.uid] = outcome.containers[0].cpus
            self.events.append(structs.replace(new, phase=Phase.RUNNING if new.uid in self.running else Phase.FAILED))

    def delete(self, random):
        if uids := [uid for uid in self.running if uid != "stranger"]:
            self.events.append(uid := random.choice(uids))
            del self.running[uid]

    def scan(self, _):
        self.reports.append(self.report())

    def deliver_event(self, _):
        if self.events:
            event = self.events.popleft()
            (self.scheduler.lose if isinstance(event, str) else self.scheduler.see)(event)

    def deliver_report(self, _):
        if self.reports:
            self.scheduler.hear(self.reports.popleft())

    def asked(self):
        pods = [each for each, _ in self.scheduler.pods.values() if each.uid in self.running]
        pods += self.arriving
        return Counter({each.uid: each.request.containers[0].cpu // 1000 for each in pods})


WORLDS = {
    "counts": ("nrt", 0),
    "counts with a fingerprint": ("nrt with a fingerprint", 0),
    "free ids": ("numatopology", 0),
    "ids by pod": ("numatopology with pods", 0),
    "ids by pod, one of which we never see": ("numatopology with pods", 0b111),
}


@pytest.mark.parametrize(("kind", "stranger"), WORLDS.values(), ids=WORLDS)
@settings(max_examples=settings().max_examples // 2)
@given(st.randoms(use_true_random=True))
def test_no_order_of_events_counts_a_pod_twice_or_loses_it(kind, stranger, random):
    cluster = Cluster(kind, stranger)
    steps = [cluster.bind, cluster.admit, cluster.scan, cluster.deliver_event, cluster.deliver_report] * 2
    for step in random.choices([*steps, cluster.delete], k=40):
        step(random)
        if (asked := cluster.asked().total() + stranger.bit_count()) <= 16:
            assert sum(cluster.scheduler.used()) >= asked

    while cluster.arriving:
        cluster.admit(random)
    cluster.scan(random)
    while cluster.events or cluster.reports:
        random.choice([cluster.deliver_event, cluster.deliver_report])(random)
    assert sum(cluster.scheduler.used()) == sum(cluster.used())
    # Bare counts that did not change cannot show that a pod went elsewhere than predicted.
    if " with " in kind or not any(tenant.late for tenant in cluster.scheduler.found.tenants.values()):
        assert cluster.scheduler.used() == cluster.used()
