"""The fewest copies of a node with which no pod waits.

Packing is not monotonic, so each count is tried as a whole plan of its own, in an overlay. To need few of them, a
plan that fails goes on with more and more copies, and the number that it uses is the next guess.
"""

import math
from collections import Counter
from collections.abc import Callable

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cache.quota import charge_of
from numafit.model.outcomes import Added
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.planner.plan import PlannedPod
from numafit.planner.scenario import Scenario
from numafit.planner.whatif.new_nodes import NodeModel

_FIRST_STRIDE = 0.03  # down from a count that is enough; a guess is seldom further off


def fewest_copies(cluster: Cluster, model: NodeModel, begin: Callable[[], Scenario]) -> tuple[Scenario, Added]:
    """The cluster is left with the copies and their plan. With no number that does, it is left with none."""

    def trial(count: int) -> Scenario:
        model.add(cluster, names := model.names(count))
        model.start_daemons((scenario := begin()).run, names)
        scenario.play()
        return scenario

    too_few, enough, stride = -1, math.inf, 0
    count = _lacking_in_all(cluster, model)
    while True:
        with cluster.overlay() as overlay:
            scenario = trial(count)
            if not scenario.run.waiting and count == too_few + 1:
                overlay.keep()
                return scenario, Added(model.node.name, count, tuple(model.names(count)))
            if not scenario.run.waiting:
                enough, stride = count, 2 * stride or math.ceil(count * _FIRST_STRIDE)
                guess = max(min(count - stride, _used(scenario, model, count) - 1), (too_few + count) // 2)
            else:
                too_few, (needed, hopeless) = count, _topped_up(scenario, model, count)
                if hopeless and enough == math.inf:
                    break
                guess = needed - 1
        count = int(max(too_few + 1, min(guess, enough - 1)))
    return trial(0), Added(model.node.name, None, message=_why_not(hopeless, needed, model.node.name))


def _lacking_in_all(cluster: Cluster, model: NodeModel) -> int:
    """A first guess: the copies that it would take if pods could be cut up."""
    pending = [cluster.pods[uid] for uid in cluster.queue.pods]
    free: Counter[str] = Counter()
    for entry in cluster.ledger.entries.values() if pending else ():
        if entry.node and not entry.node.unschedulable:
            free.update({name: size - entry.requested.get(name, 0) for name, size in entry.node.allocatable})
    return _by_totals(pending, model, free)


def _topped_up(scenario: Scenario, model: NodeModel, count: int) -> tuple[int, list[PlannedPod]]:
    """How many copies are used in the end, and the pods that still wait although enough of them stand empty."""
    run, first, before = scenario.run, count, scenario.run.waiting
    if count > len(run.planned):
        return _used(scenario, model, count), before
    while waiting := run.waiting:
        largest = max(Counter(each.pod.group_key or each.pod.uid for each in waiting).values())
        # A queue's share grows with the cluster, however many nodes stand empty.
        shared = run.cluster.quota.sharing and any(each.reason is Reason.QUEUE for each in waiting)
        lacking = largest * (8 if shared else 1) - (count - _used(scenario, model, count))
        if lacking <= 0:
            break
        more = max(lacking, count - first, _by_totals([each.pod for each in waiting], model, Counter()))
        model.add(run.cluster, names := model.names(count + more)[count:])
        model.start_daemons(run, names)
        scenario.play()
        count += more
    return _used(scenario, model, count), waiting


def _used(scenario: Scenario, model: NodeModel, count: int) -> int:
    nodes = {each.node for each in scenario.run.planned if not each.pod.owner.startswith(("DaemonSet/", "Node/"))}
    return len(nodes.intersection(model.names(count)))


def _by_totals(pods: list[Pod], model: NodeModel, free: Counter[str]) -> int:
    needed: Counter[str] = Counter()
    for pod in pods:
        needed.update(charge_of(pod))
    counts = (math.ceil((needed[name] - free[name]) / size) for name, size in model.node.allocatable if size)
    return min(len(pods), max(0, *counts, 0))


def _why_not(hopeless: list[PlannedPod], used: int, like: str) -> str:
    others = f" and {len(hopeless) - 1} more" * (len(hopeless) > 1)
    rest = f" The other pods use {used} {'copy' if used == 1 else 'copies'}." * bool(used)
    return f"No number of copies of {like} would do: {hopeless[0].pod.key}{others} would still wait.{rest}"
