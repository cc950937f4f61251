"""KubeRay's clusters, and the jobs that start one."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.workloads.parts import (
    Child,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    appended,
    check_replicas,
    child,
    container,
    merged,
    pod,
    pod_group,
)

GROUP_LABEL = "ray.io/group"
_QUEUE, _PRIORITY = "volcano.sh/queue-name", "ray.io/priority-class-name"
_ASKS_FOR_GANG = (_QUEUE, "ray.io/gang-scheduling-enabled", "ray.io/scheduler-name")
_AUTOSCALER, _WAIT_FOR_HEAD = {"cpu": "500m", "memory": "512Mi"}, {"cpu": "200m", "memory": "256Mi"}
_SUBMITTER = {"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"}


class _Head(Struct):
    template: PodTemplate
    labels: dict[str, Any] = {}


class _Workers(_Head, rename="camel", kw_only=True):
    group_name: str
    replicas: ReplicaCount = 0
    min_replicas: ReplicaCount = 0
    max_replicas: ReplicaCount | None = None
    num_of_hosts: ReplicaCount = 1
    suspend: bool = False

    @property
    def pods(self) -> int:
        capped = self.replicas if self.max_replicas is None else min(self.replicas, self.max_replicas)
        return max(capped, self.min_replicas) * self.num_of_hosts


class _Autoscaler(Struct):
    image: str = ""
    resources: dict[str, Any] | None = None


class _RayClusterSpec(Struct, rename="camel"):
    head_group_spec: _Head
    worker_group_specs: list[_Workers] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Autoscaler = field(default_factory=_Autoscaler)
    suspend: bool = False


class _RayCluster(OwningObject):
    spec: _RayClusterSpec


class _RayJobSpec(Struct, rename="camel"):
    ray_cluster_spec: dict[str, Any] | None = None
    cluster_selector: dict[str, Any] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: dict[str, Any] | None = None
    suspend: bool = False


class _RayJobStatus(Struct, rename="camel"):
    job_deployment_status: str = ""


class _RayJob(OwningObject):
    spec: _RayJobSpec
    status: _RayJobStatus = field(default_factory=_RayJobStatus)


class _Imaged(Struct):
    image: Any = ""


def ray_cluster(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _RayCluster)
    meta, spec = found.metadata, found.spec
    groups = [group for group in spec.worker_group_specs if not group.suspend]
    check_replicas(workers := sum(group.pods for group in groups), "spec.workerGroupSpecs")
    if spec.suspend:
        return
    head, gang, added = spec.head_group_spec, {}, {}
    if not meta.labels.keys().isdisjoint(_ASKS_FOR_GANG) or head.template.spec.get("schedulerName") == "volcano":
        least = sum(group.min_replicas * group.num_of_hosts for group in groups)
        yield (made := _gang(meta, 1 + (least if spec.enable_in_tree_autoscaling else workers)))
        gang = {volcano.GROUP: made["metadata"]["name"]}
    if spec.enable_in_tree_autoscaling:
        options = spec.autoscaler_options
        autoscaler = container("autoscaler", options.image or _image(head.template), _AUTOSCALER)
        sized = autoscaler | ({} if options.resources is None else {"resources": options.resources})
        added = appended(head.template.spec, "containers", [sized])
    yield pod(found, f"{meta.name}-head", head.template, _labels(meta, head, "head", "headgroup"), gang, added)
    for group in groups:
        waiter = container("wait-gcs-ready", _image(group.template), _WAIT_FOR_HEAD)
        added = appended(group.template.spec, "initContainers", [waiter])
        labels = _labels(meta, group, "worker", group.group_name)
        for index in range(group.pods):
            yield pod(found, f"{meta.name}-{group.group_name}-worker-{index}", group.template, labels, gang, added)


def ray_job(document: Document, _: Surroundings) -> Iterator[Child]:
    found = convert(document, _RayJob)
    meta, spec, image = found.metadata, found.spec, ""
    if spec.suspend or found.status.job_deployment_status in ("Complete", "Failed"):
        return
    if not spec.cluster_selector:
        head = convert(spec.ray_cluster_spec, _RayClusterSpec, "spec.rayClusterSpec").head_group_spec
        cluster, image = dict(spec.ray_cluster_spec or {}), _image(head.template)
        if spec.submission_mode == "SidecarMode":
            pod_spec = appended(head.template.spec, "containers", [_submitter(image)])
            cluster = merged(cluster, {"headGroupSpec": {"template": {"spec": pod_spec}}})
        made = child(found, "ray.io/v1", "RayCluster", meta.name, {"metadata": _marks(meta), "spec": cluster})
        yield Child(made, suffixed=True)
    if spec.submission_mode == "K8sJobMode":
        template = spec.submitter_pod_template or {"spec": {"containers": [_submitter(image)]}}
        yield Child(child(found, "batch/v1", "Job", meta.name, {"spec": {"template": template}}))


def _gang(meta: Metadata, minimum: int) -> Manifest:
    labels, network = texts(meta.labels), None
    if mode := labels.get(volcano.NETWORK_MODE):
        network = {"mode": mode, "highestTierAllowed": labels.get("volcano.sh/network-topology-highest-tier-allowed")}
    return pod_group(
        f"ray-{meta.name}-pg",
        meta.namespace,
        minMember=minimum,
        queue=labels.get(_QUEUE),
        priorityClassName=labels.get(_PRIORITY),
        networkTopology=network,
    )


def _labels(meta: Metadata, group: _Head, role: str, name: str) -> Manifest:
    own = {"ray.io/is-ray-node": "yes", "ray.io/cluster": meta.name, "ray.io/node-type": role, GROUP_LABEL: name}
    return group.labels | own


def _marks(meta: Metadata) -> Manifest:
    return {"labels": meta.labels, "annotations": meta.annotations}


def _submitter(image: str) -> Manifest:
    return container("ray-job-submitter", image, *_SUBMITTER)


def _image(template: PodTemplate) -> Any:
    containers = convert(template.spec.get("containers") or [], list[_Imaged], "template.spec.containers")
    return containers[0].image if containers else ""
