"""Pod-level resources under PodLevelResourceManagers and `pod` scope: one allocation, divided among the containers."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from numafit.engine.kubelet.admission import Admission, AdmissionAttempt
from numafit.engine.kubelet.cpus import CpuManager
from numafit.engine.kubelet.demand import Ask, Demand
from numafit.engine.kubelet.refusals import rejected
from numafit.model.cpuset import CpuSet
from numafit.model.placement import ContainerPlacement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Policy, Role
from numafit.model.resources import CPU, Amounts

POOL = "(pod)"  # holds the CPUs that no container gets; no container can have this name


def admit_pooled(attempt: AdmissionAttempt, demand: Demand) -> Admission | Refusal:
    pod, asks = demand.pod, demand.containers
    cpus_run_out = pod.cpus and _runs_out(
        ((CPU, pod.cpus),), [(a.role, ((CPU, a.cpus),) if a.cpus else ()) for a in asks]
    )
    if cpus_run_out or _runs_out(pod.memory, [(ask.role, ask.memory) for ask in asks]):
        strict = attempt.machine.policy is not Policy.BEST_EFFORT
        why = "its pod-level resources leave nothing for the containers that have none of their own"
        return rejected(Reason.KUBELET_TOPOLOGY if strict else Reason.KUBELET_EMPTY_POD_POOL, why)
    hint = attempt.align(pod)
    if isinstance(hint, Refusal):
        return hint
    for ask in asks:
        if refusal := attempt.place(Ask(ask.name, ask.role, devices=ask.devices), hint, ()):
            return refusal
    taken = attempt.take(pod, hint)
    if isinstance(taken, Refusal):
        return taken
    pool, blocks = taken
    slices = _slices(attempt.machine.cpus, pool, asks) if pool else {}
    if isinstance(slices, Refusal):
        return slices

    mems = blocks[0].cells if blocks else ()
    for index, container in enumerate(attempt.placed):
        cpus = slices.get(container.name, 0)
        attempt.placed[index] = structs.replace(container, cpus=cpus, exclusive=cpus != 0, mems=mems)
    # The pod's blocks last as long as the pod, so an app container carries them.
    attempt.placed[-1] = structs.replace(attempt.placed[-1], blocks=blocks)
    for container in attempt.placed:
        pool &= ~container.cpus
    if pool:
        attempt.placed.insert(0, ContainerPlacement(POOL, pool, exclusive=True, init=True))
    return attempt.admission()


def _runs_out(budget: Amounts, containers: Sequence[tuple[Role, Amounts]]) -> bool:
    """Whether a container with no request of its own would find nothing left."""
    left = Counter(dict(budget))
    shared = False
    for role, own in containers:
        if role is not Role.INIT:
            left.subtract(dict(own))
            shared = shared or not own
        elif not own and any(left[resource] <= 0 for resource, _ in budget):
            return True
    return shared and any(left[resource] <= 0 for resource, _ in budget)


def _slices(manager: CpuManager, pool: CpuSet, asks: Sequence[Ask]) -> dict[str, CpuSet] | Refusal:
    """Each lasting container's CPUs. Those with none of their own share the rest."""
    own = {}
    for ask in asks:
        if ask.cpus:
            cpus = manager.pick(ask.cpus, pool, 0)
            if isinstance(cpus, Refusal):
                return cpus
            if ask.role is not Role.INIT:
                own[ask.name] = cpus
                pool &= ~cpus
    return {ask.name: own.get(ask.name, pool) for ask in asks if ask.role is not Role.INIT}
