"""Orders are carried out whatever the order of events, and whenever the scheduler restarts."""

import copy
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec import structs

from numafit.cycle.decisions import Evict, Repin
from numafit.cycle.defrag.proposal import propose_moves
from numafit.cycle.defrag.review import review
from numafit.cycle.defrag.unasked import next_relief
from numafit.formats.annotations.moves import MOVED
from numafit.formats.annotations.placement import write_containers
from numafit.kube.client import timestamp
from numafit.model.moves import MoveOrder, OrderPhase
from numafit.model.repin import settled
from tests.support.fragmented import Fragmented, machines, running
from tests.support.live import PLACEMENT, STATIC, given_twice, pod
from tests.support.manifests import budget
from tests.support.simulated import Live

A0, A1 = ("a", 0), ("a", 1)
START = 1_000_000.0


class Moving:
    """Plays the shell, the controllers and the kubelets. Nothing happens until one of `chores` is called."""

    def __init__(self, *manifests, config=None):
        self.fixed, self.config = [each for each in manifests if each["kind"] != "Pod"], config
        self.live, self.chores, self.moved = Live(*manifests, config=config), [], []
        self.live.now = START
        self.report()
        self.step()

    @property
    def order(self):
        return self.live.cluster.moves.orders["o"]

    def ask(self, name="p"):
        cluster = self.live.cluster
        (relief,) = propose_moves(cluster, [cluster.pods[f"default/{name}"]])
        cluster.apply(MoveOrder(name="o", pod_key=f"default/{name}", pod_uid=f"default/{name}", ordered=relief.plan))
        return relief.plan.moves

    def rule(self, ruling=None):
        ruling = ruling or review(self.live.cluster, self.order)
        changes = {"phase": ruling.phase, "plan": ruling.plan, "message": ruling.message, "started": START}
        self.live.cluster.apply(structs.replace(self.order, **changes))
        return ruling

    def step(self, *manifests, after=1.0):
        live = self.live
        for decision in live.run(*manifests, after=after):
            if isinstance(decision, Evict):
                self._evict(decision.pod.name)
            elif isinstance(decision, Repin) and decision.moved:
                self._repinned(decision.pod.name)
        for uid in live.cluster.moves.replacements.keys() & live.cluster.ledger.node_of.keys():
            (manifest := live.pods[uid.removeprefix("default/")])["metadata"]["annotations"][MOVED] = timestamp(START)
            live.apply(manifest)
        if live.cycle.moving.ruling and self.order.phase is OrderPhase.MOVING:
            self.rule(live.cycle.moving.ruling)
        assert given_twice(live.pods.values()) == []

    def restart(self):
        order, old = self.order, self.live
        self.live = Live(*self.fixed, *old.pods.values(), config=self.config)
        self.live.now = old.now
        self.live.cluster.apply(order)

    def finish(self):
        for _ in range(20):
            self.step()
            while self.chores:
                self.chores.pop(0)()
        return self.order.phase

    def node_of(self, name):
        return self.live.pods[name]["spec"].get("nodeName")

    def _repinned(self, name):
        (manifest := self.live.pods[name])["metadata"]["annotations"][MOVED] = timestamp(START)
        self.live.change(name, manifest)
        self.moved.append(name)
        self.chores.append(self.report)

    def report(self):
        """The agents apply every placement, and say so."""
        for at, each in enumerate(self.fixed):
            if each["kind"] == "NodeTopology" and "cpuManagerPolicy" not in each["spec"]["kubelet"]:
                here = (it for it in self.live.cluster.pods.values() if it.node == each["metadata"]["name"])
                pods = {
                    it.uid: write_containers(settled(it.placement).containers) | {"revision": it.placement.revision}
                    for it in here
                }
                self.fixed[at] = each | {"status": {"agent": {"features": ["repin"]}, "pods": pods}}
                self.live.apply(self.fixed[at])

    def _evict(self, name):
        new = copy.deepcopy(self.live.pods[name])
        new["metadata"]["name"] += "-new"
        del new["metadata"]["annotations"][PLACEMENT], new["spec"]["nodeName"]
        self.moved.append(name)
        self.live.terminate(name)
        self.chores += [
            lambda: self.live.apply(new | {"status": {}}),
            lambda: (self.live.end(name), self.chores.append(self.report)),
        ]


def blocked(*more, **details):
    return Moving(
        *machines("a"), running("small", 2, A0, **details), running("big", 5, A1, how="never"), *more, pod("p", 7)
    )


def on_predict_nodes(case, rng):
    """The kubelets choose the cells, so fillers that leave again make the gaps."""
    live = Live(*machines(*case.nodes, kubelet=STATIC))
    for tenant in case.tenants:
        manifest = running(tenant.name, tenant.cpus, tenant.place)
        del manifest["metadata"]["annotations"][PLACEMENT], manifest["spec"]["nodeName"], manifest["status"]
        live.run(manifest, pod(f"gap-{tenant.name}", rng.randint(1, 2)))
    placed = [each for name, each in live.pods.items() if name[0] == "t" and "nodeName" in each["spec"]]
    return [*machines(*case.nodes, kubelet=STATIC), *placed]


@settings(max_examples=settings().max_examples // 3)
@given(st.integers(0, 10_000), st.booleans())
def test_everyone_ends_up_with_a_node(seed, predicted):
    rng, case = random.Random(seed), Fragmented(seed, hows=("evict",) if predicted else ("evict", "repin"))
    run = Moving(*(on_predict_nodes(case, rng) if predicted else case.manifests()), pod("p", case.waiting[0]))
    assume(not run.node_of("p") and (case.fewest_moves(3) or predicted) and (moves := run.ask()))
    assert run.rule().plan.moves == moves
    for turn in range(30):
        # With neither a pod nor its replacement there, a new leader cannot know what room to keep.
        if rng.random() < 0.2 and all({name, f"{name}-new"} & run.live.pods.keys() for name in run.moved):
            run.restart()
        run.step()
        run.step(*[pod(f"late-{turn}", rng.randint(1, 3))] * (rng.random() < 0.3))
        if run.chores:
            run.chores.pop(rng.randrange(len(run.chores)))()
    assert (run.finish(), sorted(run.moved)) == (OrderPhase.DONE, sorted(move.name for move in moves))
    assert [name for name in run.live.pods if not (run.node_of(name) or name.startswith("late"))] == []
    assert run.live.nominated() == {}


def test_room_is_kept_for_the_waiting_pod_and_for_the_replacement():
    run = blocked()
    run.ask()
    run.rule()
    run.step()
    create, end = run.chores
    end()
    run.step(pod("rival", 2, priority=0))
    assert run.node_of("p") and not run.node_of("rival")
    create()
    run.step()
    assert run.live.binds["small-new"].placement.cells == (1,)
    assert not run.node_of("rival")


def test_a_replacement_is_not_moved_again_soon():
    run = blocked()
    run.ask()
    run.rule()
    assert run.finish() is OrderPhase.DONE
    run.live.end("p")
    run.step(running("other", 4, A0, how="never"))
    run.live.end("big")
    run.step(pod("q", 7))
    assert run.ask("q") == ()
    run.step(after=3600)
    assert [move.name for move in run.ask("q")] == ["small-new"]


@pytest.mark.parametrize(
    ("change", "phase", "words"),
    [
        (lambda live: live.end("p"), OrderPhase.DROPPED, "is gone"),
        (lambda live: live.end("small"), OrderPhase.DONE, "nothing was moved"),
        (lambda live: live.apply(budget("db", allowed=0)), OrderPhase.DROPPED, "no longer work"),
        (lambda live: live.apply(running("more", 1, A1, 5)), OrderPhase.DROPPED, "no longer work"),
        (lambda live: (live.end("small"), live.apply(running("next", 1, A0))), OrderPhase.MOVING, "planned again"),
    ],
)
def test_a_stale_order_is_planned_again_or_dropped(change, phase, words):
    run = blocked(labels={"app": "db"})
    run.ask()
    change(run.live)
    assert words in run.rule().message
    assert run.order.phase is phase
    run.finish()
    assert run.moved == ["next"] * (phase is OrderPhase.MOVING)


@pytest.mark.parametrize("change", [budget("db", allowed=0), running("more", 1, A1, 5)], ids=["budget", "room"])
def test_nobody_is_evicted_for_an_order_that_went_stale_after_its_review(change):
    run = blocked(labels={"app": "db"})
    run.ask()
    run.rule()
    run.step(change)
    run.step(after=61)
    assert (run.order.phase, run.moved, run.live.nominated()) == (OrderPhase.DROPPED, [], {})


def test_an_order_that_cannot_finish_gives_its_room_up():
    run = blocked()
    run.ask()
    run.rule()
    run.step()
    assert run.live.message("p") == "waiting for other pods to move"
    run.step(after=901)
    assert (run.order.phase, "small again" in run.live.nominated()) == (OrderPhase.DROPPED, False)


def unasked(actions="allocate, defrag", **arguments):
    config = {"actions": actions, "configurations": [{"name": "defrag", "arguments": arguments}]}
    waiting = pod("p", 7)
    waiting["metadata"]["creationTimestamp"] = timestamp(START)
    return Moving(*machines("a"), running("small", 2, A0), running("big", 5, A1, how="never"), waiting, config=config)


def test_the_action_waits_and_keeps_to_its_rate():
    assert next_relief(unasked("allocate", afterSeconds=0).live.cluster) is None
    run = unasked(afterSeconds=30, movesPerHour=1)
    cluster = run.live.cluster
    assert next_relief(cluster) is None
    run.step(after=30)
    plan = next_relief(cluster).plan
    earlier = {"unasked": True, "phase": OrderPhase.DONE, "started": START}
    cluster.apply(MoveOrder(name="o", pod_key="", pod_uid="", ordered=plan, plan=plan, **earlier))
    assert next_relief(cluster) is None
    run.step(after=3600)
    assert next_relief(cluster).plan == plan
