"""How a running pod differs from one that its workload's template would make now."""

from collections.abc import Iterable

from msgspec import structs

from numafit.formats.workloads.virt_launcher import INSTANCE_ID, RESERVATION
from numafit.model.constraints import Constraints, PodSelector, PodTerm, Selector, Spread, Toleration
from numafit.model.owners import TEMPLATE_HASH
from numafit.model.pod import Pod
from numafit.planner.controllers.additions import claims_of, helpers_of, in_the_same_domain
from numafit.planner.controllers.launchers import as_launched

# Controllers set these, with values that differ from pod to pod or from one revision to the next.
_OWN_LABELS = (
    *(TEMPLATE_HASH, "controller-revision-hash", "job-name", "batch.kubernetes.io/", "apps.kubernetes.io/"),
    *("statefulset.kubernetes.io/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/", "volcano.sh/", "ray.io/"),
    *("training.kubeflow.org/", "kubevirt.io", "vm.kubevirt.io/", "controller-uid", "pod-template-generation"),
    *(RESERVATION, INSTANCE_ID),
)


def drift(running: Pod, fresh: Pod) -> list[str]:
    """The names of what differs. What a cluster adds to a pod by itself is no difference."""
    fresh, helpers = as_launched(running, in_the_same_domain(running, fresh)), helpers_of(fresh)
    old, new = _compared(running, helpers), _compared(fresh, helpers)
    if running.request.containers == fresh.request.containers and running.request.total != fresh.request.total:
        old["resources"] = None  # the totals include the helpers, so they tell only while those are alike
    if running.owner.startswith("DaemonSet/"):  # the controller overwrites it with the node's name
        new["node affinity"] = old["node affinity"]
    for name, unset in (("priority class", ""), ("scheduler", "default-scheduler"), ("image", ())):
        if new[name] == unset:
            new[name] = old[name]
    found = [name for name in new if old[name] != new[name]]
    relabelled = (key for key, value in fresh.labels.items() if running.labels.get(key) != value)
    return found + ["labels"] * any(not key.startswith(_OWN_LABELS) for key in relabelled)


def _compared(pod: Pod, helpers: set[str]) -> dict[str, object]:
    request, rules = pod.request, pod.constraints
    images = rules.images
    if helpers and len(images) == len(request.containers):
        images = tuple(
            image for image, each in zip(images, request.containers, strict=True) if each.name not in helpers
        )
    containers = [each for each in request.containers if each.name not in helpers]
    return {
        "resources": (containers, request.pod_level, request.overhead),
        "alignment": (request.alignment, pod.network),
        "image": images,
        "node selector": (set(rules.nodes.selector.requirements), rules.nodes.os, rules.nodes.features),
        "node affinity": rules.nodes.required,
        "preferred nodes": rules.nodes.preferred,
        "tolerations": _written_tolerations(rules.nodes.tolerations, dict(request.total)),
        "pod affinity": _pod_rules(rules),
        "topology spread": [list(map(_general, each)) for each in (rules.hard_spread, rules.soft_spread)],
        "host ports": rules.ports,
        "volumes": (claims_of(pod), rules.disks, rules.inline_volumes),
        "resource claims": [(each.name, each.template or each.claim, each.users) for each in pod.claims],
        "priority class": pod.priority_class,
        "scheduler": pod.scheduler,
    }


def _written_tolerations(tolerations: Iterable[Toleration], resources: dict[str, int]) -> set[Toleration]:
    """Admission adds those for a node's conditions, and for each extended resource."""
    return {each for each in tolerations if not (each.key.startswith("node.kubernetes.io/") or each.key in resources)}


def _pod_rules(rules: Constraints) -> object:
    preferred = [(weight, _general(term)) for weight, term in rules.preferred_pods]
    return list(map(_general, rules.affinity)), list(map(_general, rules.anti_affinity)), preferred


def _general(term: PodTerm | Spread) -> object:
    """The API server merges `matchLabelKeys` into the selector, so repeats do not count either."""
    kept = frozenset(each for each in term.pods.labels.requirements if not each.key.startswith(_OWN_LABELS))
    rest = structs.replace(term, pods=PodSelector(Selector(), term.pods.namespaces, term.pods.namespace_labels))
    return kept, rest
