"""Sets a workload's running pods against those that its manifest stands for."""

from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from operator import attrgetter

from msgspec import Struct

from numafit.formats.annotations.dialects import volcano
from numafit.formats.workloads import job_set, kubeflow, ray, virt_launcher
from numafit.formats.workloads.builtin import JOB_INDEX
from numafit.formats.workloads.strategy import ALL_PODS, Identity, UpdateStrategy
from numafit.model.pod import Pod
from numafit.planner.controllers.daemons import home_of
from numafit.planner.controllers.drift import drift
from numafit.planner.controllers.launchers import instance_of

_ROLE_LABELS = (
    *(volcano.TASK, ray.GROUP_LABEL, kubeflow.TYPE_LABEL, kubeflow.ROLE_LABEL),
    *(f"{job_set.PREFIX}replicatedjob-name", f"{job_set.PREFIX}job-index"),
)


class Replica(Struct):
    """Pods that are replaced together: one pod, or a whole group."""

    old: list[Pod] = []  # they exist, with an earlier template
    new: list[Pod] = []  # expanded pods
    current: list[Pod] = []  # they exist, with today's template


class Matching(Struct):
    replicas: list[Replica] = []
    stand_ins: dict[str, Pod] = {}  # by the UID of an expanded pod, the real one that makes it needless
    excess: list[Pod] = []  # real pods beyond the count
    changes: dict[str, None] = {}

    def differs(self, running: Pod, fresh: Pod) -> bool:
        self.changes.update(dict.fromkeys(found := drift(running, fresh)))
        return bool(found)


def match(strategy: UpdateStrategy, expanded: Sequence[Pod], real: Sequence[Pod], placed: Container[str]) -> Matching:
    """`real` has first the pods that a controller would keep longest. `placed` has UIDs."""
    if strategy.identity is Identity.NONE and strategy.replica_label != ALL_PODS:
        return _by_count(expanded, real, placed)
    if strategy.replica_label == ALL_PODS:
        found = _by_count(expanded, real, placed)
        return Matching([Replica(list(real), list(expanded))], changes=found.changes) if found.changes else found
    name: Callable[[Pod], str] = home_of if strategy.identity is Identity.NODE else attrgetter("name")
    return _by_identity(expanded, real, name, strategy.replica_label)


def _by_identity(expanded: Sequence[Pod], real: Sequence[Pod], name: Callable[[Pod], str], label: str) -> Matching:
    def group(pod: Pod) -> str:
        return pod.labels.get(label, "") if label else name(pod)

    found, running = Matching(), _grouped(real, group)
    for key, fresh in _grouped(expanded, group).items():
        own, by_name = list(running.pop(key, ())), {name(pod): pod for pod in fresh}
        if not label:  # a surge leaves two on a node
            own.sort(key=lambda pod: bool(drift(pod, fresh[0])))
            own, found.excess = own[:1], found.excess + own[1:] if own[1:] else found.excess
        if any(name(pod) not in by_name for pod in own):
            found.changes["size"] = None
        if [pod for pod in own if name(pod) not in by_name or found.differs(pod, by_name[name(pod)])]:
            found.replicas.append(Replica(own, list(fresh)))
            continue
        found.stand_ins |= {by_name[name(pod)].uid: pod for pod in own}
        found.replicas.append(Replica([], [pod for pod in fresh if pod.uid not in found.stand_ins], own))
    found.excess += [pod for pods in running.values() for pod in pods]
    return found


def _by_count(expanded: Sequence[Pod], real: Sequence[Pod], placed: Container[str]) -> Matching:
    found, by_name, by_role = Matching(), {pod.name: pod for pod in expanded}, _grouped(expanded, _role)
    free = deque(pod for pod in expanded if pod.uid not in placed)
    free_by_role, old = _grouped(free, _role), []

    def take(pod: Pod) -> bool:
        for choices in (deque([by_name.get(_name(pod))]), free_by_role.get(_role(pod)), free):
            while choices:
                if (fresh := choices.popleft()) and fresh.uid not in found.stand_ins and fresh.uid not in placed:
                    found.stand_ins[fresh.uid] = pod
                    return True
        return False

    for pod in sorted(real, key=lambda pod: _name(pod) not in by_name):
        models = by_role.get(_role(pod), expanded)
        if models and found.differs(pod, by_name.get(_name(pod), models[0])):
            old.append(pod)
        elif take(pod):
            found.replicas.append(Replica(current=[pod]))
        else:
            found.excess.append(pod)
    wanted = len(expanded) - len(found.stand_ins)
    found.replicas += [Replica(new=[pod]) for pod in expanded if pod.uid not in found.stand_ins]
    found.replicas += [Replica([pod]) for pod in old[:wanted]]
    found.excess += old[wanted:]
    return found


def left_as_they_are(found: Matching, placed: Container[str]) -> dict[str, Pod]:
    """By a running pod's UID, the expanded pod that it stands for while its controller replaces none."""
    pairs: dict[str, Pod] = {}
    lone = [each for each in found.replicas if not (each.old and each.new)]
    for replica in (each for each in found.replicas if each.old and each.new):
        pairs |= _paired(sorted(replica.old, key=attrgetter("name")), replica.new)
    free = [pod for each in lone if not each.current for pod in each.new if pod.uid not in placed]
    return pairs | _paired([pod for each in lone for pod in each.old], free)


def _paired(running: Sequence[Pod], expanded: Sequence[Pod]) -> dict[str, Pod]:
    """By name, then by role, then in order."""
    left = {pod.name: pod for pod in expanded}
    pairs = {pod.uid: left.pop(_name(pod)) for pod in running if _name(pod) in left}
    by_role, rest = _grouped(left.values(), _role), []
    for pod in (pod for pod in running if pod.uid not in pairs):
        if alike := by_role.get(_role(pod)):
            pairs[pod.uid] = alike.popleft()
        else:
            rest.append(pod.uid)
    return pairs | dict(zip(rest, (pod for pods in by_role.values() for pod in pods), strict=False))


def _name(running: Pod) -> str:
    """The name that it has in an expansion. A random ending follows a Job's index, and a virtual machine's name."""
    if instance := instance_of(running):
        return virt_launcher.POD_PREFIX + instance
    index = running.labels.get(JOB_INDEX)
    return f"{running.owner.removeprefix('Job/')}-{index}" if index else running.name


def _role(pod: Pod) -> Hashable:
    return pod.request.containers[-1].name, *map(pod.labels.get, _ROLE_LABELS)


def _grouped(pods: Iterable[Pod], key: Callable[[Pod], Hashable]) -> dict[Hashable, deque[Pod]]:
    groups: dict[Hashable, deque[Pod]] = {}
    for pod in pods:
        groups.setdefault(key(pod), deque()).append(pod)
    return groups
