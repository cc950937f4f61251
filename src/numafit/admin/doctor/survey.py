"""Gathers the evidence from the API server. It only lists."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from numafit.admin.doctor.evidence import Evidence, Leadership, OwnPod
from numafit.admin.live import LiveCluster, open_cluster
from numafit.formats.config import default_config
from numafit.formats.core.network import tree_faults
from numafit.kube.client import Object
from numafit.kube.inventory import has_run_out
from numafit.kube.leases import SCHEDULER_LABEL, SCHEDULER_NAMES, election_name
from numafit.kube.resources import LEASES, NODE_TOPOLOGIES, PODS, Resource
from numafit.model.batch import Queue
from numafit.model.moves import MoveOrder
from numafit.model.pod import Pod

_ADMISSION = "admissionregistration.k8s.io/v1"
_POLICY_BINDINGS = Resource(_ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
_WEBHOOKS = Resource(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
_CHART = {"labelSelector": "app.kubernetes.io/name=numafit"}
_COMPONENT = "app.kubernetes.io/component"


async def survey(kubeconfig: Path | None, context: str | None, scheduler_names: Sequence[str]) -> Evidence:
    async with open_cluster(kubeconfig, context) as live:
        own_pods = await live.ask(PODS, _CHART | {"fieldSelector": "status.phase!=Failed,status.phase!=Succeeded"})
        own_pods = [pod for pod in own_pods or () if "deletionTimestamp" not in pod["metadata"]]
        schedulers = await _schedulers(live, scheduler_names, own_pods)
        leases = [
            lease
            for name in sorted(set(map(election_name, schedulers)))
            for lease in await live.ask(LEASES, {"fieldSelector": f"metadata.name={name}"}) or ()
        ]
        policies = await live.ask(_POLICY_BINDINGS, _CHART)
        webhooks = await live.ask(_WEBHOOKS, _CHART)
    ledger = live.cluster(default_config()).ledger
    return Evidence(
        scheduler_names=tuple(dict.fromkeys(name for names in schedulers for name in names)),
        entries=tuple(ledger.entries.values()),
        devices=ledger.devices,
        pods=tuple(obj for _, obj in live.objects() if isinstance(obj, Pod)),
        queues={obj.name: obj for _, obj in live.objects() if isinstance(obj, Queue)},
        own_pods=tuple(map(_own_pod, own_pods)),
        has_crd=None if NODE_TOPOLOGIES in live.forbidden else NODE_TOPOLOGIES not in live.unserved,
        leases=None if LEASES in live.forbidden else tuple(map(_leadership, leases)),
        admission_policies=None if policies is None else frozenset(each["metadata"]["name"] for each in policies),
        has_webhook=None if webhooks is None else bool(webhooks),
        move_orders=tuple(obj for _, obj in live.objects() if isinstance(obj, MoveOrder)),
        unread=tuple(live.warnings),
        network_faults=tuple(tree_faults(ledger.constraints.network)),
    )


async def _schedulers(live: LiveCluster, given: Sequence[str], own_pods: Iterable[Object]) -> list[Sequence[str]]:
    """The given names, then all the names of each scheduler that has one of them. Its Lease has only one.

    Release 0.1 does not write them on its Lease, so the chart's pods are read too.
    """
    marked = await live.ask(LEASES, {"labelSelector": SCHEDULER_LABEL}) or ()
    found = [lease["metadata"].get("annotations", {}).get(SCHEDULER_NAMES, "").split(",") for lease in marked]
    for pod in own_pods:
        flags = (argument.partition("=") for argument in pod["spec"]["containers"][0].get("args", ()))
        found.append([name for flag, _, name in flags if flag == "--scheduler-name" and name])
    return [given, *(names for names in found if set(names) & set(given))]


def _leadership(lease: Object) -> Leadership:
    holder = "" if has_run_out(lease) else lease.get("spec", {}).get("holderIdentity", "")
    return Leadership(lease["metadata"]["namespace"], lease["metadata"]["name"], holder)


def _own_pod(pod: Object) -> OwnPod:
    meta, node = pod["metadata"], pod["spec"].get("nodeName", "")
    return OwnPod(meta["namespace"], meta["name"], meta["labels"].get(_COMPONENT, ""), node, _trouble(pod["status"]))


def _trouble(status: Object) -> str:
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    if conditions.get("Ready", {}).get("status") == "True":
        return ""
    causes = [each.get("state", {}).get("waiting", {}) for each in status.get("containerStatuses", ())]
    reasons = (cause["reason"] for cause in (*causes, conditions.get("PodScheduled", {})) if cause.get("reason"))
    return str(next(reasons, "its probe fails" if status["phase"] == "Running" else status["phase"]))
