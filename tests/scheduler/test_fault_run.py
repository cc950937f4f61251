"""Two replicas under churn, resizes and random faults, judged by the API server's own history.

NUMAFIT_FAULT_PODS and NUMAFIT_FAULT_SEED choose a larger or another run. The seed fixes the pods and the order of the
faults, but not how the processes interleave.
"""

import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from numafit.model.cpuset import format_list, parse_list
from numafit.model.resources import parse_quantity
from tests.support.controlplane import kubernetes_from, wait_for
from tests.support.live import PLACEMENT, exclusive_cpus, heartbeat, node, placement_of, pod, reported, resize, topology
from tests.support.proxy import Proxy

PODS = int(os.environ.get("NUMAFIT_FAULT_PODS", "330"))
SEED = int(os.environ.get("NUMAFIT_FAULT_SEED", "1"))
ROUNDS = max(1, PODS // 1000)  # of every fault
NODES = max(5, PODS // 40)  # too few for all the pods, so that freed CPUs are given out again at once
CELL_CPUS = 24
CELLS = [((1 << CELL_CPUS) - 2) << (cell * CELL_CPUS) for cell in (0, 1)]  # without the reserved CPUs
CELL_MEMORY = 64 << 30
RESIZES = 6 * kubernetes_from("1.33")  # at each fault
AGENT_SECONDS = 10
PATIENCE = 180  # seconds; a takeover touches thousands of waiting pods
LEASE_SECONDS = min(15, 4 * ROUNDS)  # the default, but for a run that has to be short


def cpus_asked(stored):
    return int(stored["spec"]["containers"][0]["resources"]["limits"]["cpu"])


def memory_asked(stored):
    return parse_quantity(stored["spec"]["containers"][0]["resources"]["limits"]["memory"])


def memory_held(stored):
    """By cell. A pod that has shrunk has given memory back before its placement says so."""
    charges = Counter({cell: each.get("memory", 0) for cell, each in placement_of(stored).get("charges", {}).items()})
    kept = min(1, memory_asked(stored) / (charges.total() or 1))
    return Counter({cell: int(amount * kept) for cell, amount in charges.items()})


class Run:
    def __init__(self, live, proxies, token_file):
        self.live, self.proxies, self.token_file = live, proxies, token_file
        self.rng, self.created = random.Random(SEED), 0
        self.listed, self.lagging, self.resized = [], [], set()
        self.nodes = [f"m{number}" for number in range(NODES)]
        for name in self.nodes:
            live.add_machine(name, cell_cpus=CELL_CPUS)
        self.ghosts = [self._reported_pod(name) for name in self.nodes[:ROUNDS]]
        live.add_machine("dying", cell_cpus=CELL_CPUS, status={"agent": {"enforcement": "nri"}})
        live.create(heartbeat("dying", AGENT_SECONDS))
        self.rotated_token()
        user = {"tokenFile": str(token_file)}
        self.replicas = [
            live.start(f"--lease-duration={LEASE_SECONDS}", elect=True, kubeconfig=proxy.kubeconfig(user))
            for proxy in proxies
        ]
        self.agent_dead_at = time.monotonic() + AGENT_SECONDS + 1

    def _reported_pod(self, node_name):
        placement = {"version": 1, "mode": "pin", "containers": {"app": {"cpus": "1-4", "exclusive": True}}}
        ghost = pod(f"ghost-{node_name}", 4, nodeName=node_name, annotations={PLACEMENT: json.dumps(placement)})
        (stored,) = self.live.create(ghost)
        self.live.api.patch(topology(node_name), {"status": {"pods": reported(stored)}})
        return stored

    def leader(self):
        def find():
            return next(([n] for n, each in enumerate(self.replicas) if each.metric("numafit_leader")), None)

        (index,) = self.live.wait_for(find, "a leader", PATIENCE)
        return self.replicas[index], self.proxies[index]

    def new_pod(self, name=None, **spec):
        self.created += 1
        labels = {"agent-dead": "yes"} if time.monotonic() > self.agent_dead_at else {}
        return pod(name or f"p{self.created}", self.rng.randint(1, 4), labels=labels, **spec)

    def churn(self, count):
        bound = [each for each in self.live.pods(fieldSelector="spec.nodeName!=") if each["metadata"]["name"][0] == "p"]
        for victim in random.Random(SEED + self.created).sample(bound, min(len(bound), count // 3)):
            self.live.api.delete(victim)
        self.live.create(*(self.new_pod() for _ in range(count)))

    def resize_some(self):
        """A report lists each pod with its old CPUs from the call before its resize until the call after it."""
        for stored in self.lagging:
            self._report(stored, {stored["metadata"]["uid"]: None})
        bound = [
            each
            for each in self.live.pods()
            if each["spec"].get("nodeName") in self.nodes and each["metadata"]["name"][0] == "p"
        ]
        used, listed = Counter(), {each["metadata"]["uid"] for each in self.listed}
        for stored in bound:
            used[stored["spec"]["nodeName"]] += memory_asked(stored)
        again = [each for each in bound if each["metadata"]["uid"] in self.resized][: RESIZES // 2]
        for stored in (*(each for each in bound if each["metadata"]["uid"] in listed), *again):
            name, gib = stored["spec"]["nodeName"], self.rng.choice((1, 30, 50))
            gib = gib if used[name] + (gib << 30) < 1.8 * CELL_MEMORY else 1  # as a kubelet would allow
            used[name] += gib << 30
            resize(self.live.api, stored, self.rng.randint(1, 8), f"{gib}Gi")
            self.resized.add(stored["metadata"]["uid"])
        fresh = [each for each in bound if each["metadata"]["uid"] not in self.resized]
        self.lagging, self.listed = self.listed, self.rng.sample(fresh, min(len(fresh), RESIZES))
        for stored in self.listed:
            self._report(stored, reported(stored))

    def _report(self, stored, pods):
        if stored["spec"]["nodeName"] in self.nodes:
            self.live.api.patch(topology(stored["spec"]["nodeName"]), {"status": {"pods": pods}})

    def end_resizes(self):
        """Each pod must come to have its size, or to say why not."""

        def settled(stored):
            placement = placement_of(stored)
            sized = (exclusive_cpus(stored).bit_count(), memory_held(stored).total())
            return "initContainers" not in placement and (
                "unmet" in placement or sized == (cpus_asked(stored), memory_asked(stored))
            )

        def resized():
            return [
                each
                for each in self.live.pods()
                if each["metadata"]["uid"] in self.resized and each["spec"]["nodeName"] in self.nodes
            ]

        for stored in (*self.lagging, *self.listed):
            self._report(stored, {stored["metadata"]["uid"]: None})
        self.live.wait_for(lambda: all(map(settled, resized())), "every resize to be followed", PATIENCE)
        for stored in resized():
            self.live.api.delete(stored)

    def binding_meets(self, kind, **details):
        """Make sure that a Binding of the leader's runs into the fault, whatever else is waiting."""
        name = f"spare{self.created}"
        faults = [proxy.inject(kind, "/binding", **details) for proxy in self.proxies]
        self.live.add_machine(name, cell_cpus=CELL_CPUS)
        self.nodes.append(name)
        self.live.create(self.new_pod())
        self.live.wait_for(lambda: any(fault.hit.is_set() for fault in faults), f"a Binding to meet {kind}", PATIENCE)
        return faults

    def apiserver_restart(self):
        self.live.plane.restart_apiserver()

    def expired_watch(self):
        self._break_pod_watches("expire")

    def silent_watch(self):
        self._break_pod_watches("silent")

    def _break_pod_watches(self, how):
        self.live.wait_for(lambda: any(proxy.watching("/pods?") for proxy in self.proxies))
        for proxy in self.proxies:
            proxy.break_watches(how, "/pods?")

    def throttling(self):
        self.binding_meets("refuse", code=429, times=10)

    def lost_reply(self):
        self.binding_meets("lose-reply", times=5)

    def rotated_token(self):
        token = f"token-{self.rng.random()}"
        self.token_file.with_suffix(".new").write_text(token)
        self.token_file.with_suffix(".new").replace(self.token_file)
        for proxy in self.proxies:
            proxy.valid_tokens = {token}

    def pod_recreated_mid_binding(self):
        held = self.binding_meets("hold", times=1)
        for name in (fault.line.split("/")[-2] for fault in held if fault.hit.is_set()):
            if self.live.pod(name):
                self.live.api.delete(pod(name))
            self.live.create(self.new_pod(name))
        for fault in held:
            fault.release.set()

    def node_deleted(self):
        name = self.nodes.pop(self.rng.randrange(ROUNDS, len(self.nodes)))
        self.live.api.delete(node(name))
        self.live.api.delete(topology(name))

    def force_deleted_pod(self):
        ghost = self.ghosts.pop()
        self.live.api.delete(ghost)
        self.churn(5)
        report = {"status": {"pods": {ghost["metadata"]["uid"]: None}}}
        self.live.api.patch(topology(ghost["spec"]["nodeName"]), report)

    def paused_leader(self):
        """Its Bindings and new placements stay on the wire until the other replica has led for a while."""
        self.leader()  # or its fence would be held
        repins = [proxy.inject("hold", "/status", times=2 * RESIZES) for proxy in self.proxies]
        self.resize_some()
        held = self.binding_meets("hold", times=1000)
        leader, _ = self.leader()
        leader.process.send_signal(signal.SIGSTOP)
        paused = self.replicas.index(leader)
        for fault in held[1 - paused], repins[1 - paused]:
            fault.times = 0
            fault.release.set()
        self.live.wait_for(lambda: self.replicas[1 - paused].metric("numafit_leader"), "the takeover", PATIENCE)
        self.churn(5)
        for fault in held[paused], repins[paused]:
            fault.times = 0
            fault.release.set()
        leader.process.send_signal(signal.SIGCONT)

    def free_cpus(self, pods):
        """By node and cell."""
        taken = Counter()
        for stored in pods:
            taken[stored["spec"].get("nodeName")] |= exclusive_cpus(stored)
        return {name: [(cell & ~taken[name]).bit_count() for cell in CELLS] for name in self.nodes}

    def nothing_that_fits_waits(self):
        pods = self.live.pods()
        roomiest = max(max(cells) for cells in self.free_cpus(pods).values())
        return all(cpus_asked(each) > roomiest for each in pods if "nodeName" not in each["spec"])

    def fill_every_free_cpu(self):
        """A leaked reservation would keep one of these pods out."""
        for waiting in self.live.pending():
            self.live.api.delete(waiting)
        for name in self.nodes:  # free something on each node, so that none passes by being full already
            for stored in self.live.pods(fieldSelector=f"spec.nodeName={name}")[:1]:
                self.live.api.delete(stored)
        for name, cells in self.free_cpus(self.live.pods()).items():
            here = {"kubernetes.io/hostname": name}
            self.live.create(
                pod(f"fill-{name}", sum(cells), annotations={"numafit.io/bind": "cores"}, nodeSelector=here)
            )
        self.live.wait_for(lambda: not self.live.pending(), "the last free CPUs to be given out", PATIENCE)


FAULTS = (
    Run.apiserver_restart,
    Run.expired_watch,
    Run.silent_watch,
    Run.throttling,
    Run.lost_reply,
    Run.rotated_token,
    Run.pod_recreated_mid_binding,
    Run.node_deleted,
    Run.force_deleted_pod,
    Run.paused_leader,
)


def history(plane, since):
    """Every change to a pod or a report, in order. Without its cache, the server replays them from etcd."""
    plane.restart_apiserver("--watch-cache=false")
    events = []
    for last in (pod("end"), topology("end")):
        plane.api.create(last)
        for event in plane.api.watch(plane.api.path(last["apiVersion"], last["kind"]), since):
            if event["object"]["metadata"]["name"] == "end":
                break
            events.append(event)
    return sorted(events, key=lambda event: int(event["object"]["metadata"]["resourceVersion"]))


def audit(events):
    """The UIDs of the pods that were bound, and each moment at which something was wrong."""
    holders, running, memory, bound, faults = {}, {}, {}, set(), []
    for event in events:
        stored, meta = event["object"], event["object"]["metadata"]
        if stored["kind"] == "NodeTopology":
            listed = stored.get("status", {}).get("pods", {})
            running[meta["name"]] = {uid: parse_list(each["containers"]["app"]["cpus"]) for uid, each in listed.items()}
        elif name := stored["spec"].get("nodeName"):
            on_node = holders.setdefault(name, {})
            on_node.pop(meta["uid"], None)
            memory.setdefault(name, {}).pop(meta["uid"], None)
            if event["type"] == "DELETED":
                continue
            cpus = exclusive_cpus(stored)
            for uid, theirs in (*running.get(name, {}).items(), *on_node.items()):
                if uid != meta["uid"] and cpus & theirs:
                    faults.append(f"{meta['name']} shares {format_list(cpus & theirs)} on {name} with {uid}")
            memory[name][meta["uid"]] = memory_held(stored)
            if max(sum(memory[name].values(), Counter()).values(), default=0) > CELL_MEMORY:
                faults.append(f"{meta['name']} overdraws the memory of a cell of {name}")
            if meta["uid"] not in bound and cpus.bit_count() != cpus_asked(stored):
                faults.append(f"{meta['name']} got {format_list(cpus)}")
            if name == "dying" and "agent-dead" in meta.get("labels", {}):
                faults.append(f"{meta['name']} went to a node whose agent was dead")
            on_node[meta["uid"]] = cpus
            bound.add(meta["uid"])
    return bound, faults


@pytest.mark.timeout(300 + PODS // 3)
def test_no_fault_gives_a_cpu_twice_leaks_one_or_leaves_a_pod_behind(live, tmp_path):
    since = live.api.create(topology("start"))["metadata"]["resourceVersion"]
    with ExitStack() as stack:
        run = Run(live, [stack.enter_context(Proxy(live.plane)) for _ in range(2)], tmp_path / "token")
        plan = run.rng.sample(FAULTS * ROUNDS, len(FAULTS) * ROUNDS)
        for done, fault in enumerate(plan):
            run.churn((PODS - run.created) // (len(plan) + 1 - done))
            run.resize_some()
            fault(run)
        run.end_resizes()
        wait_for(lambda: time.monotonic() > run.agent_dead_at)
        for stored in live.pods(fieldSelector="spec.nodeName=dying"):
            live.api.delete(stored)
        run.churn(PODS - run.created)
        live.wait_for(run.nothing_that_fits_waits, "every pod that fits to be bound", PATIENCE)
        left = len(live.pending())
        run.fill_every_free_cpu()
        live.wait_for(lambda: not any(each.metric("numafit_bindings_in_flight") for each in run.replicas))
        for replica in run.replicas:
            replica.process.check_running()
            replica.process.stop()
        injected = sum((proxy.injected for proxy in run.proxies), Counter())

    events = history(live.plane, since)
    bound, faults = audit(events)
    print(f"\n{run.created} pods, {len(plan)} faults, {len(bound)} bindings, {left} pods fitted nowhere,")
    print(f"{len(events)} changes audited, {len(faults)} violations; requests disturbed: {dict(injected)}")
    revised = {
        (each["metadata"]["uid"], placement["revision"]): "unmet" in placement
        for each in (event["object"] for event in events)
        if "revision" in (placement := placement_of(each))
    }
    print(f"{len(run.resized)} pods resized, {len(revised)} placements changed, {sum(revised.values())} of them unmet")
    assert faults == []
    assert not RESIZES or 0 < sum(revised.values()) < len(revised)
    assert len(bound) > PODS // 2
    assert {"429", "401", "expire", "silent", "lose-reply", "hold"} <= injected.keys()
