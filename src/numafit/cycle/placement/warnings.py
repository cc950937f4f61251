"""What a pod is told with its Binding: where it gets less than it seems to ask for."""

from collections.abc import Iterator

from numafit.cycle.cache.cluster import DEFAULT_QUEUE, Cluster
from numafit.engine.nodes.state import NodeState
from numafit.model.placement import Mode, Placement
from numafit.model.pod import Pod
from numafit.model.request import CpuBindPolicy, Request, Role
from numafit.model.resources import CPU, describe_amount


def placement_warnings(cluster: Cluster, pod: Pod, state: NodeState | None, placement: Placement) -> Iterator[str]:
    yield from pod.notes
    if pod.queue and pod.queue != DEFAULT_QUEUE and pod.queue not in cluster.quota.queues:
        yield f"its Queue {pod.queue} is missing, and in a cluster no Volcano Job of it would start; create the Queue"
    if pod.group:
        yield from _no_domains(cluster, pod)
    if pod.request.alignment.bind and state:
        yield from _lost_cores(pod.request, placement)
        yield from _below_limit(pod.request, state, placement)


def _no_domains(cluster: Cluster, pod: Pod) -> Iterator[str]:
    group, network = cluster.groups.get(pod.group_key), cluster.ledger.constraints.network
    shared = (group.network, *(policy.network for policy in group.subgroups)) if group else ()
    for limit in dict.fromkeys((*shared, *pod.network)):
        if limit and not limit.hard and not network.domains(limit).layers:
            lack = f"has the label {limit.label}" if limit.label else "is in a HyperNode"
            yield f"its gang is not kept close on the network, since no node {lack}"


def _lost_cores(request: Request, placement: Placement) -> Iterator[str]:
    alignment = request.alignment
    if alignment.bind is not CpuBindPolicy.CELL:
        if alignment.bind_explicit and not any(each.bound_cpus for each in request.containers):
            yield (
                "it gets no CPUs of its own, since no container has a whole-number CPU limit; "
                "give one a whole number of CPUs as both request and limit"
            )
    elif not alignment.bind_explicit and (whole := [each.name for each in request.containers if each.exclusive]):
        loose = [each.name for each in request.containers if not each.guaranteed]
        culprit = "spec.resources" if request.pod_level or not loose else ", ".join(loose)
        remedy = f"give {culprit} CPU and memory limits equal to the requests"
        remedy += ", or add numafit.io/bind: cores" * (placement.mode is Mode.PIN)
        yield f"{whole[0]} gets no CPUs of its own, since the pod is not Guaranteed; {remedy}"


def _below_limit(request: Request, state: NodeState, placement: Placement) -> Iterator[str]:
    cpus = next((each.cpus.bit_count() for each in placement.containers if each.follows_pool), 0)
    limit = sum(each.cpu_limit for each in request.containers if each.role is not Role.INIT)
    if 0 < cpus * 1000 < limit and cpus < state.pool.bit_count():
        yield (
            f"its limit is {describe_amount(CPU, limit)} CPUs, but its cells share only {cpus}; "
            "remove its policy and its binding to let it use the whole node"
        )
