"""The ordinary constraints that a waiting pod could do without. Each is tried as the edit that the remedy names."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import structs

from numafit.cycle.explain.remedies import Case, Change, Remedy, remedy
from numafit.model.constraints import EVERYTHING, Constraints, Toleration
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_CORDON = Toleration("node.kubernetes.io/unschedulable", "Exists")  # a cordoned node has this taint too

_Edit = Callable[[Constraints], Constraints]


def lifting_rules(case: Case, reasons: Sequence[Reason]) -> Iterator[Remedy]:
    for reason in dict.fromkeys(reasons):
        for text, edited in _ways(case, reason):
            if placed := edited.attempt(case.pod.request):
                yield remedy(Change.CONSTRAINT, text, placed.choice)
                break


def _ways(case: Case, reason: Reason) -> Iterator[tuple[str, Case]]:
    def edited(edit: _Edit) -> Case:
        def edit_pod(pod: Pod) -> Pod:
            return structs.replace(pod, constraints=edit(pod.constraints))

        return case.edited(edit_pod)

    match reason:
        case Reason.UNSCHEDULABLE:
            yield "Uncordon the node", edited(_tolerating(_CORDON))
        case Reason.TAINT:
            nodes = (entry.node for entry in case.cluster.ledger.arrays.entries if entry.node)
            keys = sorted({taint.key for node in nodes for taint in node.taints} - {_CORDON.key})
            yield "Tolerate the node's taints", edited(_tolerating(*(Toleration(key, "Exists") for key in keys)))
        case Reason.NODE_AFFINITY:
            yield "Drop its node selector and node affinity", edited(_on_any_node)
        case Reason.HOST_PORT:
            yield "Use a free host port", edited(lambda own: structs.replace(own, ports=()))
        case Reason.POD_AFFINITY:
            yield "Drop its pod affinity", edited(lambda own: structs.replace(own, affinity=()))
        case Reason.TOPOLOGY_SPREAD:
            yield "Drop its topology spread constraints", edited(lambda own: structs.replace(own, hard_spread=()))
        case Reason.POD_ANTI_AFFINITY:
            yield "Drop its pod anti-affinity", edited(lambda own: structs.replace(own, anti_affinity=()))
            whose = "its own and the running pods'" if case.pod.constraints.anti_affinity else "the running pods'"
            yield f"Drop {whose} anti-affinity", structs.replace(case, config=case.config.ignoring(reason))


def _tolerating(*tolerations: Toleration) -> _Edit:
    def edit(own: Constraints) -> Constraints:
        return structs.replace(own, nodes=structs.replace(own.nodes, tolerations=own.nodes.tolerations + tolerations))

    return edit


def _on_any_node(own: Constraints) -> Constraints:
    return structs.replace(own, nodes=structs.replace(own.nodes, selector=EVERYTHING, required=None))
