"""The waiting pods of a plan's page, by workload, each with what `explain` would say."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from numafit.cycle.explain.placed import Placed
from numafit.cycle.explain.waiting import Waiting
from numafit.model.errors import InputError
from numafit.model.owners import workload_of
from numafit.model.pod import Pod
from numafit.render.explanation import remedy_lines
from numafit.render.plan_text import PlanEntry, by_reason
from numafit.render.pods import asks

Explainer: TypeAlias = Callable[[Pod], Placed | Waiting]

# An explanation asks every node, and first takes out the pods that the plan placed later.
_EXPLAINED_WORK, _FEWEST_EXPLAINED, _MOST_EXPLAINED = 20_000, 4, 50


def waiting_data(outcomes: Sequence[PlanEntry], nodes: int, explain: Explainer | None) -> list[dict[str, Any]]:
    """The largest first. Lone pods that ask alike and wait for one reason stand together."""
    groups: dict[Hashable, list[PlanEntry]] = {}
    for each in outcomes:
        if not each.node:
            key = each.pod.namespace, _whole(each.pod) or (each.pod.request, each.message)
            groups.setdefault(key, []).append(each)
    work = 1 + nodes + sum(bool(each.node) for each in outcomes)
    explained = min(_MOST_EXPLAINED, max(_FEWEST_EXPLAINED, _EXPLAINED_WORK // work))
    ranked = sorted(groups.values(), key=len, reverse=True)
    return [_group(group, explain if rank < explained else None) for rank, group in enumerate(ranked)]


def _group(group: Sequence[PlanEntry], explain: Explainer | None) -> dict[str, Any]:
    first = group[0].pod
    data: dict[str, Any] = {
        "namespace": first.namespace,
        "workload": _whole(first),
        "asks": list(dict.fromkeys(map(asks, dict.fromkeys(each.pod.request for each in group)))),
        "reasons": [
            {"message": message, "pods": [{"key": pod.key} for pod in pods]}
            for message, pods in by_reason(group).items()
        ],
    }
    try:
        found = explain(first) if explain else None
    except InputError:
        found = None
    if isinstance(found, Waiting):
        data["remedies"] = [remedy_lines(remedy) for remedy in found.remedies]
        data["nearest"] = found.nearest and (found.nearest.nodes[0], str(found.nearest.refusal))
    return data


def _whole(pod: Pod) -> str:
    return workload_of(pod) or (pod.group and f"PodGroup/{pod.group}")
