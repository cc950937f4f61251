"""Gathers the evidence from the API server. It only lists."""

from collections.abc import Sequence
from pathlib import Path

from numafit.admin.doctor.evidence import Evidence, Leadership, OwnPod
from numafit.admin.live import open_cluster
from numafit.formats.config import default_config
from numafit.kube.client import Object
from numafit.kube.inventory import has_run_out
from numafit.kube.resources import LEASES, NODE_TOPOLOGIES, PODS, Resource
from numafit.model.pod import Pod

_ADMISSION = "admissionregistration.k8s.io/v1"
_POLICY_BINDINGS = Resource(_ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
_WEBHOOKS = Resource(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
_CHART = {"labelSelector": "app.kubernetes.io/name=numafit"}
_COMPONENT = "app.kubernetes.io/component"


async def survey(kubeconfig: Path | None, context: str | None, scheduler_names: Sequence[str]) -> Evidence:
    async with open_cluster(kubeconfig, context) as live:
        own_pods = await live.ask(PODS, _CHART | {"fieldSelector": "status.phase!=Failed,status.phase!=Succeeded"})
        leases = await live.ask(LEASES, {"fieldSelector": f"metadata.name={min(scheduler_names)}"})
        policies = await live.ask(_POLICY_BINDINGS, _CHART)
        webhooks = await live.ask(_WEBHOOKS, _CHART)
    return Evidence(
        scheduler_names=tuple(scheduler_names),
        entries=tuple(live.cluster(default_config()).ledger.entries.values()),
        pods=tuple(obj for _, obj in live.objects() if isinstance(obj, Pod)),
        own_pods=tuple(_own_pod(pod) for pod in own_pods or () if "deletionTimestamp" not in pod["metadata"]),
        has_crd=None if NODE_TOPOLOGIES in live.forbidden else NODE_TOPOLOGIES not in live.unserved,
        leases=None if leases is None else tuple(map(_leadership, leases)),
        admission_policies=None if policies is None else frozenset(each["metadata"]["name"] for each in policies),
        has_webhook=None if webhooks is None else bool(webhooks),
        unread=tuple(live.warnings),
    )


def _leadership(lease: Object) -> Leadership:
    holder = "" if has_run_out(lease) else lease.get("spec", {}).get("holderIdentity", "")
    return Leadership(lease["metadata"]["namespace"], holder)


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
