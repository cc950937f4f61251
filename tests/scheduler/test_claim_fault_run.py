"""Pods with claims under churn, while the leader is killed between each pair of writes. The history is the judge.

NUMAFIT_FAULT_ROUNDS and NUMAFIT_FAULT_SEED choose a longer or another run.
"""

import os
import random
from collections import Counter

import pytest

from tests.support import dra
from tests.support.controlplane import kubernetes_from
from tests.support.live import given_twice, placement_of, pod

ROUNDS = int(os.environ.get("NUMAFIT_FAULT_ROUNDS", "1"))
SEED = int(os.environ.get("NUMAFIT_FAULT_SEED", "1"))
NODES, GPUS = 3, 8  # too few for all the pods, so that freed devices are given out again at once
WAITING = 20  # pods at most
FIRST, SECOND = ("PATCH /apis/resource.k8s.io/v1/namespaces/default/resourceclaims/target-" + each for each in "ab")
# What the leader is killed at: the write, and how many like it go through before. It lands late, or just in time.
WRITES = ((FIRST, 0), (FIRST, 1), (SECOND, 0), (SECOND, 1), ("/pods/target/binding", 0), (FIRST, 2))
UNDOING = WRITES[-1]

pytestmark = pytest.mark.skipif(not kubernetes_from("1.34"), reason="resource.k8s.io/v1 came with 1.34")


class ClaimRun:
    def __init__(self, live, proxy):
        self.live, self.proxy, self.rng, self.created = live, proxy, random.Random(SEED), 0
        for name in (f"m{number}" for number in range(NODES)):
            live.add_machine(name, cell_cpus=16)
            live.create(dra.resource_slice(name, [dra.device(f"gpu-{n}", {dra.CELL: n % 2}) for n in range(GPUS)]))
        live.create(*(dra.template(f"t{count}", gpu=dra.ask(count=count)) for count in (1, 2)))
        live.create(dra.claim("shared", gpu=dra.ask()))
        self.replica = self.start()

    def start(self):
        return self.live.start(kubeconfig=self.proxy.kubeconfig(), wait=False)

    def churn(self, count):
        bound = [each for each in self.live.pods(fieldSelector="spec.nodeName!=") if each["metadata"]["name"][0] == "p"]
        for victim in self.rng.sample(bound, min(len(bound), count * 3 // 4)):
            self.live.api.delete(victim)
        for _ in range(min(count, WAITING - len(self.live.pending()))):
            self.created += 1
            claims = self.rng.choice((dra.from_template("t1"), dra.from_template("t2"), dra.naming("shared")))
            self.live.create(pod(f"p{self.created}", resourceClaims=claims))

    def kill_at(self, write, *, late):
        """`late`: the write arrives only after the next leader has been at work, and its pod may be gone by then."""
        live, (text, before) = self.live, write
        live.create(dra.claim("target-a", gpu=dra.ask()), dra.claim("target-b", gpu=dra.ask()))
        self.proxy.inject("pass", text, times=before)
        fault = self.proxy.inject("hold", text)
        if write == UNDOING:
            self.proxy.inject("refuse", "/pods/target/binding", code=403)
        names = dra.naming("target-a", "target-b")
        live.create(pod("target", resourceClaims=names, priorityClassName="urgent", preemptionPolicy="Never"))
        live.wait_for(lambda: fault.hit.is_set() or self.churn(4), f"the write {write}")
        self.replica.process.stop()
        if not late:
            fault.release.set()
            live.wait_for(fault.done.is_set)
        elif self.rng.random() < 0.5:
            live.api.delete(pod("target"))
        self.churn(8)
        self.replica = self.start()
        live.wait_for(self.replica.ready)
        live.wait_for(lambda: self.replica.metric("numafit_claim_writes_total") or self.churn(4), "the next leader")
        fault.release.set()
        live.wait_for(fault.done.is_set)
        if live.pod("target"):
            live.wait_for(lambda: "nodeName" in live.pod("target")["spec"] or self.churn(4), "the target's Binding")
            live.api.delete(pod("target"))
        for name in ("target-a", "target-b"):
            live.api.delete(dra.claim(name))
        live.wait_for(lambda: not any(live.api.find(dra.claim(name)) for name in ("target-a", "target-b")))

    def disturb_replies(self):
        for kind, code in (("lose-reply", 0), ("lose-request", 0), ("refuse", 500), ("refuse", 403)):
            fault = self.proxy.inject(kind, "PATCH /apis/resource.k8s.io", times=6, code=code)
            self.live.wait_for(lambda fault=fault: not fault.times or self.churn(4), kind)
        self.proxy.break_watches("expire", "/resourceclaims?")

    def fill_every_free_device(self):
        """A leaked device would keep one of these pods out."""
        live = self.live
        for waiting in live.pending():
            live.api.delete(waiting)
        live.wait_for(lambda: not self.replica.metric("numafit_bindings_in_flight"))
        claims = [each for each in live.api.list(dra.API, "ResourceClaim") if each.get("status", {}).get("allocation")]
        running = {each["metadata"]["uid"] for each in live.pods()}
        kept = (each for each in claims if running & {user["uid"] for user in each["status"].get("reservedFor", ())})
        free = NODES * GPUS - sum(len(_devices(each)) for each in kept)
        live.create(*(pod(f"fill{n}", annotations={}, resourceClaims=dra.from_template("t1")) for n in range(free)))
        live.wait_for(lambda: not live.pending(), "the last free devices to be given out")


def _devices(claim):
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return {(each["pool"], each["device"]) for each in results}


def history(live, since):
    events = []
    for last in (pod("end"), dra.claim("end")):
        live.create(last)
        for event in live.api.watch(live.api.path(last["apiVersion"], last["kind"]), since):
            if event["object"]["metadata"]["name"] == "end":
                break
            events.append(event)
    return sorted(events, key=lambda event: int(event["object"]["metadata"]["resourceVersion"]))


def audit(events):
    """How many pods were bound, and each moment at which something was wrong."""
    claims, running, bound, faults = {}, {}, set(), []
    for event in events:
        stored, meta = event["object"], event["object"]["metadata"]
        table, key = (claims, meta["name"]) if stored["kind"] == "ResourceClaim" else (running, meta["uid"])
        table.pop(key, None)
        if event["type"] != "DELETED" and (table is claims or "nodeName" in stored["spec"]):
            table[key] = stored
        owners = Counter(device for claim in claims.values() for device in _devices(claim))
        faults += [f"{device} has two owners" for device, count in owners.items() if count > 1]
        faults += [f"{clash} has another's CPUs" for clash in given_twice(running.values())]
        bound |= running.keys()
        for uid, user in running.items():
            for entry in user["status"].get("resourceClaimStatuses") or user["spec"]["resourceClaims"]:
                claim = claims.get(entry["resourceClaimName"], {})
                places = {(pool, int(name[-1]) % 2) for pool, name in _devices(claim)}
                own = {(user["spec"]["nodeName"], cell) for cell in placement_of(user)["cells"]}
                if uid not in str(claim.get("status", {}).get("reservedFor")) or not places or places != own:
                    faults.append(f"{user['metadata']['name']} runs in {own}, and its claim has {places}")
    return len(bound), list(dict.fromkeys(faults))


@pytest.mark.timeout(300 * ROUNDS)
def test_no_kill_gives_a_device_twice_or_leaks_one(claims):
    urgent = {"metadata": {"name": "urgent"}, "value": 9, "preemptionPolicy": "Never"}
    (first,) = claims.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", **urgent})
    run = ClaimRun(claims, claims.proxy)
    run.churn(20)
    for number in range(ROUNDS):
        for turn, write in enumerate(WRITES):
            run.kill_at(write, late=(number + turn + SEED) % 2 == 0)
        run.disturb_replies()
    run.fill_every_free_device()
    run.replica.process.stop()
    events = history(claims, first["metadata"]["resourceVersion"])
    bound, faults = audit(events)
    print(f"\n{run.created} pods, {ROUNDS * len(WRITES)} kills, {bound} bindings, {len(events)} changes audited,")
    print(f"{len(faults)} violations; requests disturbed: {dict(claims.proxy.injected)}")
    assert faults == []
    assert bound > 2 * NODES * GPUS
