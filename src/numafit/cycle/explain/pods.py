"""From a pod's name to its explanation."""

import difflib
from collections.abc import Container, Iterable

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain.placed import Placed, explain_placed
from numafit.cycle.explain.waiting import Waiting, explain_waiting
from numafit.model.errors import InputError, shown
from numafit.model.owners import workload_of
from numafit.model.pod import Pod

_SHORT_NAMES = {
    "Deployment": "deploy",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "Job": "vcjob",
    "PodGroup": "pg",
    "LeaderWorkerSet": "lws",
    "CronJob": "cj",
    "JobSet": "js",
    "JobFlow": "jf",
    "VirtualMachine": "vm",
    "VirtualMachineInstance": "vmi",
}
_KINDS = {word: kind for kind, short in _SHORT_NAMES.items() for word in (kind.lower(), short)}


def explain(cluster: Cluster, pod: Pod, placed_later: Iterable[str] = ()) -> Placed | Waiting:
    """Judged without the pods, by UID, that were `placed_later`."""
    ledger = cluster.ledger
    if pod.ended:
        raise InputError(f"pod {pod.key} has ended ({pod.phase}) and holds nothing; name one that waits or runs")
    with ledger.overlay():
        for uid in placed_later:
            ledger.remove(uid)
        return explain_placed(cluster, pod) if pod.uid in ledger.node_of else explain_waiting(cluster, pod)


def find_pod(
    pods: Iterable[Pod], text: str, namespace: str | None, usual_namespace: str, placed: Container[str] = ()
) -> Pod:
    """`text` is NAME, KIND/NAME or NAMESPACE/NAME. With no namespace, a name that only one namespace has is enough.

    A workload stands for the first of its pods that is not among the `placed` UIDs, or else for its first.
    """
    by_key = {pod.key: pod for pod in pods}
    prefix, _, name = text.rpartition("/")
    owners = {kind.lower(): kind for kind in {pod.owner.partition("/")[0] for pod in by_key.values()}}
    if text not in by_key and (kind := workload_kind(prefix) or owners.get(prefix.lower())):
        own = [pod for pod in by_key.values() if not pod.ended and (kind, name) in _workloads(pod)]
        here = [pod for pod in own if pod.namespace == (namespace or usual_namespace)]
        if found := here or own * (not namespace and len({pod.namespace for pod in own}) == 1):
            return min(found, key=lambda pod: (pod.terminating, pod.uid in placed))
        remedy = "check its name and namespace, and that it has made pods"
        raise InputError(
            f"the {kind} {shown(name)} has no pod in the namespace {shown(namespace or usual_namespace)}; {remedy}"
        )
    if prefix not in ("", "po", "pod", "pods") or text in by_key:
        namespace = prefix
    if pod := by_key.get(f"{namespace or usual_namespace}/{name}"):
        return pod
    namesakes = [pod for pod in by_key.values() if pod.name == name]
    if len(namesakes) == 1 and not namespace:
        return namesakes[0]
    keys = {pod.name: pod.key for pod in by_key.values()}
    close = [pod.key for pod in namesakes] or [keys[each] for each in closest(name, keys)]
    remedy = f"did you mean {' or '.join(close[:3])}?" if close else "check its name and namespace"
    raise InputError(f"there is no pod {shown(name)} in the namespace {shown(namespace or usual_namespace)}; {remedy}")


def workload_kind(word: str) -> str:
    """The kind that kubectl takes the word for, as in `deploy` or `deployments.apps`; empty if it is no workload's."""
    word = word.lower().partition(".")[0]
    return _KINDS.get(word) or _KINDS.get(word.removesuffix("s"), "")


def _workloads(pod: Pod) -> set[tuple[str, str]]:
    (kind, _, name), (top, _, top_name) = pod.owner.partition("/"), workload_of(pod).partition("/")
    found = {(kind, name), (top, top_name), ("PodGroup", pod.group)}
    return {each for each in found if each[1]}


def closest(word: str, names: Iterable[str]) -> list[str]:
    """Names that begin with the word, as a workload's pods do, or else are spelt nearly like it."""
    word, names = word[:253].lower(), list(names)
    return [name for name in names if name.startswith(f"{word}-")][:3] or difflib.get_close_matches(word, names, 1)
