"""KubeRay's clusters, and the jobs and services that start one."""

from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.workloads.keys import sha1_key
from numafit.formats.workloads.min_resources import min_resources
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
    containers_of,
    merged,
    pod,
    pod_group,
    volume_claim,
    with_volumes,
)

CLUSTER_LABEL, GROUP_LABEL = "ray.io/cluster", "ray.io/group"
INIT_CONTAINERS = _HEAD_WAITER, _TLS_WAITER = "wait-gcs-ready", "wait-for-tls-ip-san"
_QUEUE, _PRIORITY = "volcano.sh/queue-name", "ray.io/priority-class-name"
_SCHEDULER, _GANG = "ray.io/scheduler-name", "ray.io/gang-scheduling-enabled"
_ORIGIN_KIND, _ORIGIN_NAME = "ray.io/originated-from-crd", "ray.io/originated-from-cr-name"
_CREATED_BY = {"app.kubernetes.io/created-by": "kuberay-operator"}
_HEAD_GROUP, _METRICS_PORT, _LONGEST_LABEL = "headgroup", 8080, 63
_AUTOSCALER, _WAIT_FOR_HEAD = {"cpu": "500m", "memory": "512Mi"}, {"cpu": "200m", "memory": "256Mi"}
_WAIT_FOR_CERTIFICATE = {"cpu": "50m", "memory": "64Mi"}
# Requests and limits.
_SUBMITTER = {"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"}
_COLLECTOR = {"cpu": "50m", "memory": "64Mi"}, {"cpu": "200m", "memory": "256Mi"}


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


class _Sidecar(Struct):
    image: str = ""
    resources: dict[str, Any] | None = None

    def sized(self, default: Manifest) -> Manifest:
        own = {} if self.resources is None else {"resources": self.resources}
        return default | {"image": self.image or default["image"]} | own


class _History(Struct, rename="camel"):
    collector_options: _Sidecar | None = None


class _Tls(Struct):
    enabled: bool = False


class _Storage(Struct, rename="camel"):
    claim_name: str = ""
    size: str | int | float = "1Gi"
    storage_class_name: str | None = None
    access_modes: list[str] = []


class _FaultTolerance(Struct):
    backend: str = ""
    storage: _Storage = field(default_factory=_Storage)


class _RayClusterSpec(Struct, rename="camel"):
    head_group_spec: _Head
    worker_group_specs: list[_Workers] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Sidecar = field(default_factory=_Sidecar)
    history_server_options: _History = field(default_factory=_History)
    tls_options: _Tls = field(default_factory=_Tls)
    gcs_fault_tolerance_options: _FaultTolerance = field(default_factory=_FaultTolerance)
    suspend: bool = False

    @property
    def groups(self) -> list[_Workers]:
        return [group for group in self.worker_group_specs if not group.suspend]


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


class _RayServiceSpec(Struct, rename="camel"):
    ray_cluster_config: dict[str, Any]
    suspend: bool = False


class _RayService(OwningObject):
    spec: _RayServiceSpec


def ray_cluster(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _RayCluster)
    meta, spec, head = found.metadata, found.spec, found.spec.head_group_spec
    check_replicas(sum(group.pods for group in spec.groups), "spec.workerGroupSpecs")
    if spec.suspend:
        return
    labels, gang = texts(meta.labels), ""
    by_volcano = _is_volcano_s(meta, spec)
    if by_volcano and labels.get(_ORIGIN_KIND) == "RayJob":  # the job makes the PodGroup
        gang = _gang_name(labels.get(_ORIGIN_NAME) or meta.name)
    elif by_volcano or _GANG in labels or _SCHEDULER in labels:
        gang = _gang_name(meta.name)
        yield _gang(meta, spec, minResources=_reserved(spec) if by_volcano else None)

    def member(name: str, group: _Head, group_name: str, pod_spec: Manifest, numbers: Manifest) -> Manifest:
        marks = _labels(meta, group, group_name) | numbers | (_passed_on(meta) if by_volcano else {})
        return pod(found, name, group.template, marks, _membership(gang, group_name), pod_spec)

    claims = yield from _head_claims(meta, spec.gcs_fault_tolerance_options)
    head_spec = _pod_spec(spec, head) | with_volumes(head.template, claims)
    yield member(f"{meta.name}-head", head, _HEAD_GROUP, head_spec, {})
    for group in spec.groups:
        pod_spec = _pod_spec(spec, group)
        for index in range(group.pods):
            name = f"{meta.name}-{group.group_name}-worker-{index}"
            yield member(name, group, group.group_name, pod_spec, _numbers(meta, group, index))


def ray_job(document: Document, _: Surroundings) -> Iterator[Manifest | Child]:
    found = convert(document, _RayJob)
    meta, spec = found.metadata, found.spec
    if spec.suspend or found.status.job_deployment_status in ("Complete", "Failed"):
        return
    cluster = None if spec.cluster_selector else convert(spec.ray_cluster_spec, _RayClusterSpec, "spec.rayClusterSpec")
    if cluster and cluster.suspend:  # the submitter waits for it
        return
    default = container("ray-job-submitter", _image(cluster.head_group_spec.template) if cluster else "", *_SUBMITTER)
    has_pod, has_sidecar = spec.submission_mode == "K8sJobMode", spec.submission_mode == "SidecarMode"
    template = (has_pod and spec.submitter_pod_template) or {"spec": {"containers": [default]}}
    submitter = convert(template, PodTemplate, "spec.submitterPodTemplate")
    labels, gang = _origin(found) | _CREATED_BY, ""
    if cluster:
        if _is_volcano_s(meta, cluster):
            labels, gang = labels | _passed_on(meta), _gang_name(meta.name)
            reserved = _reserved(cluster, *[submitter] * (has_pod or has_sidecar))
            # The submitter is made only once the cluster runs, so it must not make up for a missing worker.
            yield _gang(meta, cluster, minResources=reserved, minTaskMember=_minimums(cluster) if has_pod else None)
        written = spec.ray_cluster_spec
        if has_sidecar:
            pod_spec = appended(cluster.head_group_spec.template.spec, "containers", [default])
            written = merged(written, {"headGroupSpec": {"template": {"spec": pod_spec}}})
        yield _cluster_of(found, written)
    if has_pod:
        marked = merged(template, {"metadata": {"labels": labels, "annotations": _membership(gang, "submittergroup")}})
        yield Child(child(found, "batch/v1", "Job", meta.name, {"spec": {"template": marked}}))


def ray_service(document: Document, _: Surroundings) -> Iterator[Child]:
    found = convert(document, _RayService)
    if not found.spec.suspend:
        yield _cluster_of(found, found.spec.ray_cluster_config)


def state_claim(cluster: str) -> str:
    return f"{cluster}-gcs-pvc"


def _cluster_of(owner: OwningObject, spec: Document | None) -> Child:
    meta = owner.metadata
    marks = {"labels": meta.labels | _origin(owner), "annotations": meta.annotations}
    return Child(child(owner, "ray.io/v1", "RayCluster", meta.name, {"metadata": marks, "spec": spec}), suffixed=True)


def _origin(owner: OwningObject) -> Manifest:
    return {_ORIGIN_KIND: owner.kind, _ORIGIN_NAME: owner.metadata.name}


def _pod_spec(cluster: _RayClusterSpec, group: _Head) -> Manifest:
    """The template's spec with the containers that the operator adds."""
    spec, image = dict(group.template.spec), _image(group.template)
    if (
        spec.get("hostNetwork")
        and (own := containers_of(spec))
        and all(port.name != "metrics" for port in own[0].ports)
    ):
        first, *rest = convert(spec["containers"], list[dict[str, Any]], "template.spec.containers")
        port = {"name": "metrics", "containerPort": _METRICS_PORT}  # on the host's network it is a host port
        spec["containers"] = [first | appended(first, "ports", [port]), *rest]
    if isinstance(group, _Workers):
        spec |= appended(spec, "initContainers", [container(_HEAD_WAITER, image, _WAIT_FOR_HEAD)])
    elif cluster.enable_in_tree_autoscaling:
        autoscaler = cluster.autoscaler_options.sized(container("autoscaler", image, _AUTOSCALER))
        spec |= appended(spec, "containers", [autoscaler])
    if cluster.tls_options.enabled:
        waiter = container(_TLS_WAITER, image, _WAIT_FOR_CERTIFICATE)
        if all(each.name != waiter["name"] for each in containers_of(spec, "initContainers")):
            spec["initContainers"] = [waiter, *(spec.get("initContainers") or ())]
    if collector := cluster.history_server_options.collector_options:
        spec |= appended(spec, "containers", [collector.sized(container("ray-history-collector", "", *_COLLECTOR))])
    return spec


def _head_claims(meta: Metadata, options: _FaultTolerance) -> Generator[Manifest, None, dict[str, str]]:
    """The claim in which the head keeps the cluster's state. Returns its name, by volume."""
    if options.backend != "rocksdb":
        return {}
    storage = options.storage
    name = storage.claim_name or state_claim(meta.name)
    if not storage.claim_name:
        spec = {
            "accessModes": storage.access_modes or ["ReadWriteOnce"],
            "storageClassName": storage.storage_class_name,
            "resources": {"requests": {"storage": storage.size}},
        }
        yield volume_claim(name, meta.namespace, spec, {})
    return {"gcs-storage": name}


def _is_volcano_s(meta: Metadata, spec: _RayClusterSpec) -> bool:
    """The operator's own flag decides, which no manifest shows; so go by what only Volcano would read."""
    named = meta.labels.get(_SCHEDULER), spec.head_group_spec.template.spec.get("schedulerName")
    return "volcano" in named or not meta.labels.keys().isdisjoint((_QUEUE, _PRIORITY, volcano.NETWORK_MODE))


def _gang(meta: Metadata, spec: _RayClusterSpec, **more: object) -> Manifest:
    labels, network = texts(meta.labels), None
    if mode := labels.get(volcano.NETWORK_MODE):
        network = {"mode": mode, "highestTierAllowed": labels.get("volcano.sh/network-topology-highest-tier-allowed")}
    return pod_group(
        _gang_name(meta.name),
        meta.namespace,
        minMember=sum(_minimums(spec).values()),
        queue=labels.get(_QUEUE),
        priorityClassName=labels.get(_PRIORITY),
        networkTopology=network,
        **more,
    )


def _gang_name(owner: str) -> str:
    return f"ray-{owner}-pg"


def _membership(gang: str, group_name: str) -> Manifest:
    return {volcano.GROUP: gang, volcano.TASK: group_name} if gang else {}


def _minimums(spec: _RayClusterSpec) -> Counter[str]:
    """How many pods of each group the gang counts."""
    counts = Counter({_HEAD_GROUP: 1})
    for group in spec.groups:
        least = group.min_replicas * group.num_of_hosts
        counts[group.group_name] += least if spec.enable_in_tree_autoscaling else group.pods
    return counts


def _reserved(spec: _RayClusterSpec, *more: PodTemplate) -> dict[str, str]:
    """KubeRay counts only the templates' app containers, and `replicas` as it is written."""
    pods = [(template, 1) for template in (spec.head_group_spec.template, *more)]
    for group in spec.groups:
        replicas = group.min_replicas if spec.enable_in_tree_autoscaling else group.replicas
        pods.append((group.template, replicas * group.num_of_hosts))
    return min_resources(({"containers": template.spec.get("containers")}, count) for template, count in pods)


def _passed_on(meta: Metadata) -> Manifest:
    return {key: meta.labels[key] for key in (_QUEUE, _PRIORITY) if meta.labels.get(key)}


def _labels(meta: Metadata, group: _Head, name: str) -> Manifest:
    role = "worker" if isinstance(group, _Workers) else "head"
    defaults = _CREATED_BY | {"app.kubernetes.io/name": "kuberay", "ray.io/is-ray-node": "yes"}
    identifier = f"{meta.name}-{role}"[-_LONGEST_LABEL:]
    defaults["ray.io/identifier"] = identifier if identifier[0].isalnum() else f"r{identifier[1:]}"
    fixed = {CLUSTER_LABEL: meta.name, "ray.io/node-type": role, GROUP_LABEL: name}
    if meta.labels.get(_ORIGIN_KIND) == "RayService":
        fixed["ray.io/serve"] = "true" if role == "worker" else "false"
    return defaults | group.template.metadata.labels | group.labels | fixed


def _numbers(meta: Metadata, group: _Workers, index: int) -> Manifest:
    """The labels by which affinity keeps the hosts of one replica together."""
    replica, host = divmod(index, group.num_of_hosts)
    labels = {"ray.io/worker-group-replica-index": str(replica)}
    if group.num_of_hosts > 1:
        # The operator draws the ending at random, so that of another cluster's replica must differ too.
        letters = sha1_key(meta.namespace, f"{meta.name}/{replica}")[:8]
        labels["ray.io/worker-group-replica-name"] = f"{group.group_name}-{letters}"
        labels["ray.io/replica-host-index"] = str(host)
    return labels


def _image(template: PodTemplate) -> Any:
    return next((each.image for each in containers_of(template.spec)), "")
