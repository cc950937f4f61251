"""What a pod is told with its Binding: where it gets less than it seems to ask for."""

from collections.abc import Iterator

from numafit.cycle.cache.cluster import DEFAULT_QUEUE, Cluster
from numafit.engine.nodes.state import NodeState
from numafit.model.moves import MovePolicy
from numafit.model.owners import move_policy
from numafit.model.placement import Mode, Placement
from numafit.model.pod import Dialect, Pod
from numafit.model.report import Feature
from numafit.model.request import CpuBindPolicy, Request, Role, Smt
from numafit.model.resources import CPU, describe_amount

_NO_IDLE = "the node's kernel cannot run a cgroup at idle priority, which came with Linux 5.15"


def placement_warnings(cluster: Cluster, pod: Pod, state: NodeState | None, placement: Placement) -> Iterator[str]:
    yield from pod.notes
    if pod.queue and pod.queue != DEFAULT_QUEUE and pod.queue not in cluster.quota.queues:
        yield f"its Queue {pod.queue} is missing, and in a cluster no Volcano Job of it would start; create the Queue"
    if pod.move is MovePolicy.EVICT and move_policy(pod) is MovePolicy.NEVER:
        yield "it will never be moved, since no controller would bring it back on another node"
    if pod.move is MovePolicy.REPIN and not (
        pod.request.alignment.bind and placement.mode is Mode.PIN and not pod.claims
    ):
        yield "it will never be moved, since only a pod with a binding and no claim, on a pin node, can be repinned"
    if pod.group:
        yield from _no_domains(cluster, pod)
    if pod.request.alignment.bind and state:
        yield from _lost_cores(pod.request, placement)
        yield from _below_limit(pod.request, state, placement)
    alignment = pod.request.alignment
    if state and (alignment.lends or alignment.borrows or alignment.quiet or alignment.smt):
        yield from _lost_terms(pod, state, placement)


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
            largest = max(
                (each for each in request.containers if each.role is not Role.INIT), key=lambda each: each.cpu
            )
            yield (
                f"{largest.name} gets no CPUs of its own, since no container has a whole-number CPU limit; "
                "give one a whole number of CPUs as both request and limit"
            )
        else:
            yield from (
                f"{name} gets no CPUs of its own, since it has no CPU limit; give it one equal to its request"
                for name in _without_limit(request)
            )
    elif not alignment.bind_explicit and (whole := [each.name for each in request.containers if each.exclusive]):
        loose = [each.name for each in request.containers if not each.guaranteed]
        culprit = "spec.resources" if request.pod_level or not loose else ", ".join(loose)
        remedy = f"give {culprit} CPU and memory limits equal to the requests"
        remedy += ", or add numafit.io/bind: cores" * (placement.mode is Mode.PIN)
        yield f"{whole[0]} gets no CPUs of its own, since the pod is not Guaranteed; {remedy}"
    elif not alignment.bind_explicit and (unlimited := _without_limit(request)):
        yield (
            f"{unlimited[0]} gets no CPUs of its own, since it has no CPU limit; "
            "give every container CPU and memory limits equal to the requests"
        )


def _without_limit(request: Request) -> list[str]:
    """The containers that request whole CPUs, and so seem to want cores."""
    running = (each for each in request.containers if each.role is not Role.INIT)
    return [each.name for each in running if each.cpu and not each.cpu % 1000 and not each.cpu_limit]


def _lost_terms(pod: Pod, state: NodeState, placement: Placement) -> Iterator[str]:
    alignment, machine = pod.request.alignment, state.machine
    own = placement.exclusive_cpus or any(each.exclusive for each in placement.containers)
    if alignment.borrows and alignment.bind_explicit and Feature.LEND in state.lacks:
        yield f"it runs on the shared pool alone, since {_NO_IDLE}"
    if alignment.quiet and not own:
        yield "interrupts still reach it, since it has no exclusive CPUs"
    if alignment.smt is Smt.ISOLATE and any(each.bound_cpus and not each.exclusive for each in pod.request.containers):
        yield "the siblings of its shareable CPUs are not kept idle, since only exclusive CPUs hold theirs"
    # Koordinator's LSR allows lending, and loses nothing without it.
    if alignment.lends and Dialect.KOORDINATOR not in pod.dialect:
        causes = {
            "the static CPU manager keeps other pods off its CPUs": machine.mode is Mode.PREDICT,
            "it has no exclusive CPUs": not own,
            "its cores are to be left idle": alignment.smt is Smt.ISOLATE,
            "its CPUs are isolated": not placement.exclusive_cpus & ~machine.isolated,
            "the node's agent is too old": Feature.BORROW in state.lacks,
            _NO_IDLE: Feature.LEND in state.lacks,
        }
        yield from [f"it lends nothing, since {cause}" for cause, holds in causes.items() if holds][:1]


def _below_limit(request: Request, state: NodeState, placement: Placement) -> Iterator[str]:
    cpus = next((each.cpus.bit_count() for each in placement.containers if each.follows_pool), 0)
    limit = sum(each.cpu_limit for each in request.containers if each.role is not Role.INIT)
    if 0 < cpus * 1000 < limit and cpus < state.pool.bit_count():
        names = " and ".join(each.name for each in request.containers if each.cpu_limit and each.role is not Role.INIT)
        yield (
            f"the limit of {names} is {describe_amount(CPU, limit)} CPUs, but its cells share only {cpus}; "
            "remove its policy and its binding to let it use the whole node"
        )
