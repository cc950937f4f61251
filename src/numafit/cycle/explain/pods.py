"""From a pod's name to its explanation."""

import difflib
from collections.abc import Iterable

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain.placed import Placed, explain_placed
from numafit.cycle.explain.waiting import Waiting, explain_waiting
from numafit.model.errors import InputError, shown
from numafit.model.pod import Pod


def explain(cluster: Cluster, pod: Pod, placed_later: Iterable[str] = ()) -> Placed | Waiting:
    """Judged without the pods, by UID, that were `placed_later`."""
    ledger = cluster.ledger
    if pod.ended:
        raise InputError(f"pod {pod.key} has ended ({pod.phase}) and holds nothing; name one that waits or runs")
    with ledger.overlay():
        for uid in placed_later:
            ledger.remove(uid)
        return explain_placed(cluster, pod) if pod.uid in ledger.node_of else explain_waiting(cluster, pod)


def find_pod(pods: Iterable[Pod], text: str, namespace: str | None, usual_namespace: str) -> Pod:
    """`text` is NAME, pod/NAME or NAMESPACE/NAME. With no namespace, a name that only one namespace has is enough."""
    by_key = {pod.key: pod for pod in pods}
    prefix, _, name = text.rpartition("/")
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


def closest(word: str, names: Iterable[str]) -> list[str]:
    """Names that begin with the word, as a workload's pods do, or else are spelt nearly like it."""
    word, names = word[:253].lower(), list(names)
    return [name for name in names if name.startswith(f"{word}-")][:3] or difflib.get_close_matches(word, names, 1)
