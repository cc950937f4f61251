"""What operators add to their pods, where an expanded pod has something else in its place."""

import re
from collections import Counter
from collections.abc import Hashable

from msgspec import structs

from numafit.formats.workloads import job_set, leader_worker_set
from numafit.model.constraints import PodTerm, Selector
from numafit.model.pod import Pod

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
_GROUP_KEY, _WORKER = f"{leader_worker_set.PREFIX}group-key", f"{leader_worker_set.PREFIX}worker-index"
_JOB_KEY = f"{job_set.PREFIX}job-key"
_RAY_CLUSTER, _VOLCANO_JOB = "ray.io/cluster", "volcano.sh/job-name"

# An operator's flags and version decide their images and sizes. By a label that its pods have.
_HELPERS = {
    "training.kubeflow.org/operator-name": ("init-pytorch", "kubectl-delivery"),
    _RAY_CLUSTER: ("wait-gcs-ready", "wait-for-tls-ip-san"),
    _VOLCANO_JOB: ("wait-for-master",),
    _JOB_KEY: ("flux-installer",),
}


def helpers_of(fresh: Pod) -> set[str]:
    """The names of the init containers that its operator may add."""
    return {name for label, names in _HELPERS.items() if label in fresh.labels for name in names}


def claims_of(pod: Pod) -> Counter[Hashable]:
    """Its volume claims, without the random parts of the names that operators give them."""

    def general(name: str) -> Hashable:
        if (cluster := pod.labels.get(_RAY_CLUSTER)) and name == f"{cluster}-gcs-pvc":
            return (_RAY_CLUSTER,)
        if (job := pod.labels.get(_VOLCANO_JOB)) and re.fullmatch(rf"{re.escape(job)}-pvc-(\d+|\w{{12}})", name):
            return (_VOLCANO_JOB,)
        return name

    uses = {use.template or use.name for use in pod.constraints.claims}
    return Counter(general(each) if isinstance(each, str) else each for each in uses)


def in_the_same_domain(running: Pod, fresh: Pod) -> Pod:
    """`fresh`, with exclusive topology in the form that its controller has given to `running`.

    A follower gets a node selector once its leader has a node. A plan has no node yet, so it uses affinity or a gang.
    """
    old, new = running.constraints, fresh.constraints
    selected = {each.key for each in old.nodes.selector.requirements}
    follows = running.labels.get(_WORKER, running.labels.get(JOB_INDEX)) != "0"
    shown = selected if follows else {term.topology_key for term in old.affinity if _selects_by(term, _GROUP_KEY)}
    within = next((each for each in fresh.network if each.hard and each.label), None)
    last = new.affinity[-1] if len(new.affinity) > len(old.affinity) else None
    if follows and last and last.topology_key in selected and _selects_by(last, _GROUP_KEY, _JOB_KEY):
        domain = last.topology_key
        apart = new.anti_affinity[:-1] if _selects_by(last, _JOB_KEY) else new.anti_affinity
        new = structs.replace(new, affinity=new.affinity[:-1], anti_affinity=apart)
    elif _GROUP_KEY in fresh.labels and within and within.label in shown:
        domain = within.label
        own = [each for each in running.network if each.hard and each.label]
        fresh = structs.replace(fresh, network=(*own, *(each for each in fresh.network if each != within)))
    else:
        return fresh
    if follows:
        kept = [each for each in new.nodes.selector.requirements if each.key != domain]
        kept += [each for each in old.nodes.selector.requirements if each.key == domain]
        new = structs.replace(new, nodes=structs.replace(new.nodes, selector=Selector(tuple(kept))))
    return structs.replace(fresh, constraints=new)


def _selects_by(term: PodTerm, *keys: str) -> bool:
    return any(each.key in keys for each in term.pods.labels.requirements)
