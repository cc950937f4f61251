"""A pod of a plan, explained against the cluster as it was at that pod's turn."""

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import FitError
from numafit.cycle.explain.placed import Placed
from numafit.cycle.explain.pods import explain, find_pod
from numafit.cycle.explain.waiting import Waiting
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.model.errors import InputError
from numafit.model.refusal import Reason
from numafit.planner.plan import Plan


def explain_planned(cluster: Cluster, plan: Plan, name: str, namespace: str | None) -> Placed | Waiting:
    for each in plan.pods:
        if {name, f"{namespace or DEFAULT_NAMESPACE}/{name}"}.intersection(each.preempts):
            raise InputError(f"the plan preempts {name} to make room for {each.pod.key}; explain that pod")
    pod = find_pod(
        (*(each.pod for each in plan.pods), *cluster.pods.values()),
        name,
        namespace,
        DEFAULT_NAMESPACE,
        cluster.ledger.node_of,
    )
    planned = next((each for each in plan.pods if each.pod.uid == pod.uid), None)
    if planned and planned.reason is Reason.PREEMPTING:
        return Waiting(pod, FitError(planned.reason, planned.message))
    if planned and planned.completes:
        raise InputError(f"{pod.key} completes on {planned.node} before the plan's end; explain a pod of a later stage")
    turn = planned.turn if planned else 0
    found = explain(
        cluster, pod, [each.pod.uid for each in plan.pods if each.node and each.turn > turn and not each.completes]
    )
    return structs.replace(found, preempts=planned.preempts) if planned and isinstance(found, Placed) else found
