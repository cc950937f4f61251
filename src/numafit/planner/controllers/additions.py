"""What operators add to their pods, where an expanded pod has something else in its place."""

import re
from collections import Counter
from collections.abc import Hashable

from msgspec import structs

from numafit.formats.workloads import kubeflow, ray, train_job, volcano, volcano_plugins
from numafit.formats.workloads.builtin import JOB_INDEX
from numafit.formats.workloads.job_set import JOB_KEY
from numafit.formats.workloads.leader_worker_set import GROUP_KEY, WORKER_INDEX
from numafit.model.constraints import PodTerm, Selector
from numafit.model.pod import Pod

# An operator's flags and version decide their images and sizes. By a label that its pods have.
_HELPERS = {
    kubeflow.OPERATOR_LABEL: kubeflow.INIT_CONTAINERS,
    ray.CLUSTER_LABEL: ray.INIT_CONTAINERS,
    volcano.JOB_LABEL: (volcano_plugins.WAITER,),
    JOB_KEY: (train_job.FLUX_INSTALLER,),
}


def helpers_of(fresh: Pod) -> set[str]:
    """The names of the init containers that its operator may add."""
    return {name for label, names in _HELPERS.items() if label in fresh.labels for name in names}


def claims_of(pod: Pod) -> Counter[Hashable]:
    """Its volume claims, without the random parts of the names that operators give them."""

    def general(name: str) -> Hashable:
        if (cluster := pod.labels.get(ray.CLUSTER_LABEL)) and name == ray.state_claim(cluster):
            return (ray.CLUSTER_LABEL,)
        if (job := pod.labels.get(volcano.JOB_LABEL)) and re.fullmatch(rf"{re.escape(job)}-pvc-(\d+|\w{{12}})", name):
            return (volcano.JOB_LABEL,)
        return name

    uses = {use.template or use.name for use in pod.constraints.claims}
    return Counter(general(each) if isinstance(each, str) else each for each in uses)


def in_the_same_domain(running: Pod, fresh: Pod) -> Pod:
    """`fresh`, with exclusive topology in the form that its controller has given to `running`.

    A follower gets a node selector once its leader has a node. A plan has no node yet, so it uses affinity or a gang.
    """
    old, new = running.constraints, fresh.constraints
    selected = {each.key for each in old.nodes.selector.requirements}
    follows = running.labels.get(WORKER_INDEX, running.labels.get(JOB_INDEX)) != "0"
    shown = selected if follows else {term.topology_key for term in old.affinity if _selects_by(term, GROUP_KEY)}
    within = next((each for each in fresh.network if each.hard and each.label), None)
    last = new.affinity[-1] if len(new.affinity) > len(old.affinity) else None
    if follows and last and last.topology_key in selected and _selects_by(last, GROUP_KEY, JOB_KEY):
        domain = last.topology_key
        apart = new.anti_affinity[:-1] if _selects_by(last, JOB_KEY) else new.anti_affinity
        new = structs.replace(new, affinity=new.affinity[:-1], anti_affinity=apart)
    elif GROUP_KEY in fresh.labels and within and within.label in shown:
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
