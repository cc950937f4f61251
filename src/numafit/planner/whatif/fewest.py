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
from numafit.model.refusal import Reason
from numafit.planner.plan import PlannedPod
from numafit.planner.scenario import Scenario
from numafit.planner.whatif.new_nodes import NodeModel


def fewest_copies(cluster: Cluster, model: NodeModel, begin: Callable[[], Scenario]) -> tuple[Scenario, Added]:
    """The cluster is left with the copies and their plan. With no number that does, it is left with none."""

    def trial(count: int) -> Scenario:
        model.add(cluster, names := model.names(count))
        model.start_daemons((scenario := begin()).run, names)
        scenario.play()
        return scenario

    too_few, enough, count, stride = -1, math.inf, 0, 1
    while True:
        with cluster.overlay() as overlay:
            scenario = trial(count)
            if not scenario.run.waiting:
                if count == too_few + 1:
                    overlay.keep()
                    return scenario, Added(model.node.name, count, tuple(model.names(count)))
                enough = count
                count, stride = (
                    max(min(count - stride, _used(scenario, model, count) - 1), (too_few + count) // 2),
                    stride * 2,
                )
            elif enough < math.inf:
                too_few, count = count, math.ceil((count + enough) / 2)
            else:
                too_few, (needed, hopeless) = count, _topped_up(scenario, model, count)
                if hopeless:
                    break
                count = max(count + 1, needed - 1)
    return trial(0), Added(model.node.name, None, message=_why_not(hopeless, needed, model.node.name))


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
        more = max(lacking, count - first, min(len(waiting), _by_totals(waiting, model)))
        model.add(run.cluster, names := model.names(count + more)[count:])
        model.start_daemons(run, names)
        scenario.play()
        count += more
    return _used(scenario, model, count), waiting


def _used(scenario: Scenario, model: NodeModel, count: int) -> int:
    nodes = {each.node for each in scenario.run.planned if not each.pod.owner.startswith(("DaemonSet/", "Node/"))}
    return len(nodes.intersection(model.names(count)))


def _by_totals(waiting: list[PlannedPod], model: NodeModel) -> int:
    needed: Counter[str] = Counter()
    for each in waiting:
        needed.update(charge_of(each.pod))
    return max((math.ceil(needed[name] / size) for name, size in model.node.allocatable), default=1)


def _why_not(hopeless: list[PlannedPod], used: int, like: str) -> str:
    others = f" and {len(hopeless) - 1} more" * (len(hopeless) > 1)
    rest = f" The other pods use {used} {'copy' if used == 1 else 'copies'}." * bool(used)
    return f"No number of copies of {like} would do: {hopeless[0].pod.key}{others} would still wait.{rest}"
