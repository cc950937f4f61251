"""Seeded random clusters, each with one pending pod, that can share a control plane without affecting each other.

A case's nodes, namespaces, topology keys and storage objects all carry its name. Its nodes are roomy and open until
a rule changes them, so in a case with one rule every refusal is that rule's.
"""

import random

from tests.support.controlplane import kubernetes_from

STORAGE = "storage.k8s.io/v1"
ZONE = "topology.kubernetes.io/zone"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": {"cpu": "750m", "memory": "1Gi"}},
}
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.name = f"c{seed}"
        self.benign = seed // (2 * len(RULES)) % 2 == 0  # rules that judge all nodes alike take turns
        self.objects = []  # in the order of creation
        self.statuses = []  # (object, status), written after creation
        self.deleted = []  # left terminating
        self.owned = []  # claims that get the pending pod as their owner
        self.namespaces = [self.name, f"{self.name}-other"]
        for name in self.namespaces:
            self.add("v1", "Namespace", name, labels={"team": self.pick("x", "y")})
        self.nodes = [self._node(f"{self.name}-n{i}") for i in range(self.random.randint(3, 6))]
        self.pending = self._pod("pending", self.name)
        names = list(RULES)
        self.rules = [names[seed // 2 % len(names)]] if seed % 2 == 0 else self.random.sample(names, self.pick(2, 3))
        for rule in self.rules:
            RULES[rule](self)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, choices, least=0, most=2):
        return self.random.sample(list(choices), self.random.randint(least, most))

    def times(self, least, most):
        return range(self.random.randint(least, most))

    def key(self, name):
        return f"{self.name}.test/{name}"

    def fresh(self, prefix):
        return f"{self.name}-{prefix}{len(self.objects)}"

    def add(self, api_version, kind, name, body=None, **metadata):
        self.objects.append({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}})
        self.objects[-1].update(body or {})
        return self.objects[-1]

    def node_name(self):
        return self.pick(*self.nodes)["metadata"]["name"]

    def placed(self, node=None, namespace=None, may_end=True):
        pod = self._pod(self.fresh("p"), namespace or self.pick(self.name, self.name, *self.namespaces))
        pod["spec"]["nodeName"] = node or self.node_name()
        if may_end and self.chance(0.1):
            self.deleted.append(pod)
        elif may_end and self.chance(0.08):
            self.statuses.append((pod, {"phase": self.pick("Succeeded", "Failed")}))
        return pod

    def _node(self, name):
        labels = {"kubernetes.io/hostname": name, self.key("host"): name}
        for key, values in (("zone", "abc"), ("rack", "12")):
            if self.chance(0.88):
                labels[self.key(key)] = self.pick(*values)
        if self.chance(0.8):
            labels[self.key("size")] = self.pick("1", "5", "10", "big")
        room = {"cpu": "64", "memory": "256Gi", "pods": "110"}
        body = {"spec": {}, "status": {"capacity": room, "allocatable": room}}
        return self.add("v1", "Node", name, body, labels=labels)

    def _pod(self, name, namespace):
        labels = {"app": self.pick("web", "web", "db")}
        if self.chance(0.7):
            labels["version"] = self.pick("1", "2")
        spec = {"containers": [{"name": "main", "image": "pause"}]}
        return self.add("v1", "Pod", name, {"spec": spec}, namespace=namespace, labels=labels)


def _extend(target, *path, items):
    for key in path[:-1]:
        target = target.setdefault(key, {})
    target.setdefault(path[-1], []).extend(items)


def _container(pod, kind, **fields):
    containers = pod["spec"].setdefault(kind, [])
    containers.append({"name": f"{kind[0]}{len(containers)}", "image": "pause", **fields})
    return containers[-1]


def cordons(case):
    for node in case.nodes:
        node["spec"]["unschedulable"] = case.chance(0.6)
    if case.chance(0.4):
        toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": case.pick(*_EFFECTS)}
        _extend(case.pending, "spec", "tolerations", items=[toleration])


def taints(case):
    keys = ("gpu", "spot", "node.kubernetes.io/not-ready")
    for node in case.nodes:
        node["spec"]["taints"] = [
            {"key": key, "value": case.pick("", "a"), "effect": case.pick(*_EFFECTS)} for key in case.some(keys, 1)
        ]
    for _ in case.times(0, 3):
        how = case.pick({"operator": "Exists"}, {"value": "a"}, {"operator": "Equal"})
        toleration = {"operator": "Exists"} if case.chance(0.1) else {"key": case.pick(*keys), **how}
        _extend(case.pending, "spec", "tolerations", items=[toleration | {"effect": case.pick("", "", *_EFFECTS)}])


def node_selector(case):
    wanted = {case.key("rack"): case.pick("1", "2"), case.key("zone"): case.pick(*"abc")}
    case.pending["spec"]["nodeSelector"] = dict(list(wanted.items())[: case.pick(1, 1, 2)])


def _node_term(case):
    expressions = [
        {"key": case.key("zone"), "operator": case.pick("In", "NotIn"), "values": case.some("abc", 1)},
        {"key": case.key("size"), "operator": case.pick("Exists", "DoesNotExist")},
        {"key": case.key("size"), "operator": case.pick("Gt", "Lt"), "values": [case.pick("1", "5", "7")]},
    ]
    term = {"matchExpressions": case.some(expressions, 0 if case.chance(0.2) else 1)}
    if case.chance(0.25):
        by_name = {"key": "metadata.name", "operator": case.pick("In", "NotIn"), "values": [case.node_name()]}
        term["matchFields"] = [by_name]
    return term


def node_affinity(case):
    terms = [_node_term(case) for _ in case.times(1, 2)]
    _extend(case.pending, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms", items=terms)


def host_ports(case):
    for pod in (case.pending, *(case.placed() for _ in case.times(4, 8))):
        pod["spec"]["hostNetwork"] = case.chance(0.2)
        for number in (80, 443):
            port = {"containerPort": number, "protocol": case.pick("TCP", "TCP", "TCP", "UDP")}
            if case.chance(0.9):
                port |= {"hostPort": number, "hostIP": case.pick("", "0.0.0.0", "10.0.0.1", "10.0.0.2")}
            kind, fields = case.pick(*[("containers", {})] * 3, ("initContainers", {}), _SIDECAR)
            _container(pod, kind, ports=[port], **fields)


_SIDECAR = ("initContainers", {"restartPolicy": "Always"})


def _selector(case):
    """With the keys that the API server merges into it."""
    if case.chance(0.04):
        return {}
    selector = case.pick(
        *[{"matchLabels": {"app": case.pick("web", "web", "db")}}] * 4,
        {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "db"]}]},
        {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["db"]}]},
        {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
        {},
    )
    return {"labelSelector": selector} | ({"matchLabelKeys": ["version"]} if case.chance(0.2) else {})


def _pod_term(case):
    term = _selector(case) | {"topologyKey": case.key(case.pick("host", "zone", "zone", "rack"))}
    if "labelSelector" in term and "matchLabelKeys" not in term and case.chance(0.15):
        term["mismatchLabelKeys"] = ["version"]
    if case.chance(0.25):
        term["namespaces"] = case.some(case.namespaces, 1)
    if case.chance(0.25):
        term["namespaceSelector"] = case.pick({}, {"matchLabels": {"team": "x"}}, {"matchLabels": {"team": "y"}})
    return term


def _require(case, pod, kind):
    _extend(pod, "spec", "affinity", kind, REQUIRED, items=[_pod_term(case) for _ in range(case.pick(1, 1, 2))])


def pod_affinity(case):
    for _ in case.times(1, 6):
        case.placed()
    if case.chance(0.35):  # the first of its group, which matches only itself
        group = {"group": case.name}
        case.pending["metadata"]["labels"] |= group
        term = _pod_term(case) | {"labelSelector": {"matchLabels": group}}
        _extend(case.pending, "spec", "affinity", "podAffinity", REQUIRED, items=[term])
    else:
        _require(case, case.pending, "podAffinity")


def pod_anti_affinity(case):
    for _ in case.times(2, 5):
        case.placed()
    _require(case, case.pending, "podAntiAffinity")


def placed_anti_affinity(case):
    for _ in case.times(2, 4):
        _require(case, case.placed(), "podAntiAffinity")


def _spread(case, action, empty=None):
    """Most nodes get replicas, since the smallest domain matters only once no domain is empty."""
    own = case.pending["metadata"]["labels"]["app"]
    for node in (node for node in case.nodes if node is not empty):
        for _ in range(case.pick(1, 1, 2)):
            case.placed(node["metadata"]["name"], case.name, may_end=False)["metadata"]["labels"]["app"] = own
    for _ in case.times(1, 3):
        leaving = case.placed(namespace=case.name, may_end=False)
        leaving["metadata"]["labels"]["app"] = own
        case.deleted.append(leaving)
    for _ in case.times(0, 2):
        case.placed()
    for key in case.some(("host", "zone", "rack"), 1) if empty is None else ["host"]:
        selector = _selector(case) if case.chance(0.35) else {"labelSelector": {"matchLabels": {"app": own}}}
        constraint = selector | {
            "topologyKey": case.key(key) if key != "host" or action == "DoNotSchedule" else "kubernetes.io/hostname",
            "maxSkew": case.pick(1, 1, 2),
            "whenUnsatisfiable": action,
        }
        for policy in case.some(("nodeAffinityPolicy", "nodeTaintsPolicy"), 1):
            constraint[policy] = case.pick("Honor", "Honor", "Ignore")
        if action == "DoNotSchedule" and case.chance(0.3):
            constraint["minDomains"] = case.pick(2, 3, 4, 7)
        _extend(case.pending, "spec", "topologySpreadConstraints", items=[constraint])


def spread(case):
    _spread(case, "DoNotSchedule")


def spread_policies(case):
    """Spread where the pod cannot use every node, which is when the inclusion policies matter."""
    shunned = case.pick(*case.nodes)
    if "spread" not in case.rules:
        _spread(case, "DoNotSchedule", empty=shunned)
    if case.chance(0.5):
        _extend(shunned, "spec", "taints", items=[{"key": "shunned", "effect": "NoSchedule"}])
    else:
        term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [shunned["metadata"]["name"]]}]}
        _extend(case.pending, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms", items=[term])


def preferences(case):
    """These refuse no node."""
    _spread(case, "ScheduleAnyway")
    liked = [{"weight": case.pick(1, 30, 100), "preference": _node_term(case)} for _ in case.times(1, 3)]
    _extend(case.pending, "spec", "affinity", "nodeAffinity", PREFERRED, items=liked)
    for pod in (case.pending, case.placed(), case.placed()):
        for kind in case.some(("podAffinity", "podAntiAffinity"), 1):
            term = {"weight": case.pick(1, 30, 100), "podAffinityTerm": _pod_term(case)}
            _extend(pod, "spec", "affinity", kind, PREFERRED, items=[term])
    _require(case, case.placed(), "podAffinity")
    image = _container(case.pending, "containers", image=case.name)["image"]
    size = case.pick(200, 500, 2000) << 30  # an image counts by its share of all the cases' nodes
    for node in case.nodes:
        disliked = [{"key": key, "effect": "PreferNoSchedule"} for key in case.some(("old", "slow"))]
        _extend(node, "spec", "taints", items=disliked)
        if case.chance(0.5):
            node["status"]["images"] = [{"names": [f"{image}:latest"], "sizeBytes": size}]


def _requests(case):
    return {"cpu": case.pick("250m", "500m", "1", "1500m"), "memory": case.pick("512Mi", "1Gi", "2G")}


def _tighten(case):
    for node in case.nodes:
        node["status"]["allocatable"].update(cpu=case.pick("1", "2", "3", "4"), memory=case.pick("3Gi", "4Gi", "8Gi"))


def _sized_pods(case):
    _tighten(case)
    pods = [case.pending, *(case.placed() for _ in case.times(1, 4))]
    for pod in pods:
        pod["spec"]["containers"][0]["resources"] = {case.pick("requests", "limits"): _requests(case)}
    return pods


def resource_totals(case):
    extras = {"example.com/widget": ("1", "2"), "ephemeral-storage": ("1Gi", "2Gi"), "hugepages-2Mi": ("2Mi", "4Mi")}
    for pod in _sized_pods(case):
        if chosen := case.some(extras, 0, 1):
            limits = {"memory": "1Mi"} | {name: case.pick(*extras[name]) for name in chosen}
            _container(pod, "containers", resources={"limits": limits})
    for node in case.nodes:
        offered = {name: extras[name][1] for name in case.some(extras, 2, 3)}
        node["status"]["allocatable"].update(offered, pods=case.pick("1", "2", "110", "110"))


def overhead(case):
    for pod in _sized_pods(case):
        if case.chance(0.7):
            pod["spec"]["runtimeClassName"] = "heavy"


def init_containers(case):
    for pod in _sized_pods(case):
        for _ in case.times(1, 2):
            _container(pod, "initContainers", resources={"requests": _requests(case) | {"cpu": case.pick("1", "2")}})


def sidecars(case):
    for pod in _sized_pods(case):
        for _ in case.times(1, 3):
            fields = _SIDECAR[1] if case.chance(0.6) else {}
            _container(pod, "initContainers", resources={"requests": _requests(case)}, **fields)


def pod_level_resources(case):
    _tighten(case)
    pods = [case.placed() for _ in case.times(2, 4)]
    # A pod's own amounts must cover its containers', which another rule may set.
    for pod in pods if _SIZING & set(case.rules) else [case.pending, *pods]:
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m", "memory": "100Mi"}}
        amounts = {"cpu": case.pick("1", "2", "2500m"), "memory": case.pick("2Gi", "3Gi")}
        pod["spec"]["resources"] = {case.pick("requests", "requests", "limits"): dict(case.some(amounts.items(), 1))}


_SIZING = {"resource totals", "overhead", "init containers", "sidecars", "resized pods"}


def resized_pods(case):
    _tighten(case)
    case.pending["spec"]["containers"][0]["resources"] = {"requests": _requests(case)}
    for _ in case.times(3, 6):
        pod = case.placed(may_end=False)
        pod["spec"]["containers"][0]["resources"] = {"requests": _requests(case)}
        report = {"name": "main", "image": "pause", "imageID": "", "ready": True, "restartCount": 0}
        report |= {"resources": {"requests": _requests(case)}, "allocatedResources": _requests(case)}
        status = {"phase": "Running", "containerStatuses": [report]}
        if reason := case.pick("", "Deferred", "Infeasible"):
            status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]
        case.statuses.append((pod, status))


def gates(case):
    case.pending["spec"]["schedulingGates"] = [] if case.benign else [{"name": "example.com/quota"}]


def _mount(pod, **source):
    volumes = pod["spec"].setdefault("volumes", [])
    volumes.append({"name": f"v{len(volumes)}", **source})
    return volumes[-1]["name"]


def _mount_claim(pod, claim):
    _mount(pod, persistentVolumeClaim={"claimName": claim["metadata"]["name"]})


def _claim_spec(size="1Gi", mode="ReadWriteOnce", **fields):
    return {"accessModes": [mode], "resources": {"requests": {"storage": size}}, **fields}


def _claim(case, name=None, annotations=None, **spec):
    body = {"spec": _claim_spec(**spec)}
    name = name or case.fresh("claim")
    return case.add("v1", "PersistentVolumeClaim", name, body, namespace=case.name, annotations=annotations or {})


def _volume(case, labels=None, **spec):
    name = case.fresh("pv")
    source = {} if "awsElasticBlockStore" in spec else {"csi": {"driver": f"{case.name}.test", "volumeHandle": name}}
    spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], **source, **spec}
    return case.add("v1", "PersistentVolume", name, {"spec": spec}, labels=labels or {})["metadata"]["name"]


def _bound_claim(case, volume, **fields):
    return _claim(case, annotations={"pv.kubernetes.io/bind-completed": "yes"}, volumeName=volume, **fields)


def _storage_class(case, **fields):
    body = {"provisioner": f"{case.name}.test", "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return case.add(STORAGE, "StorageClass", case.fresh("class"), body)["metadata"]["name"]


def _volume_affinity(case):
    return {"required": {"nodeSelectorTerms": [_node_term(case) for _ in case.times(1, 2)]}}


def inline_disks(case):
    for pod in (case.pending, *(case.placed() for _ in case.times(4, 8))):
        name, shared = case.pick("a", "a", "a", "b"), {"readOnly": case.chance(0.5)}
        sources = {
            "gcePersistentDisk": {"pdName": name},
            "awsElasticBlockStore": {"volumeID": f"vol-{name}"},
            "iscsi": {"targetPortal": "10.0.0.1:3260", "iqn": f"iqn.2001-04.com.example:{name}", "lun": 0},
            "rbd": {"monitors": case.some(("m1", "m2", "m3"), 1), "image": name},
        }
        for kind in case.some(sources, 1, 3):
            _mount(pod, **{kind: sources[kind] | shared})


def single_pod_claims(case):
    shareable = case.benign and case.chance(0.5)
    claim = _bound_claim(case, _volume(case), mode="ReadWriteOnce" if shareable else "ReadWriteOncePod")
    _mount_claim(case.pending, claim)
    if shareable or not case.benign:
        _mount_claim(case.placed(namespace=case.name), claim)


def claim_states(case):
    faults = ("missing", "lost", "deleted", "no volume", "immediate", "no class", "half bound")
    state = "bound" if case.benign else case.pick(*faults)
    if state == "missing":
        claim = {"metadata": {"name": "absent"}}
    elif state in ("immediate", "no class"):
        name = _storage_class(case, volumeBindingMode="Immediate") if state == "immediate" else "absent"
        claim = _claim(case, storageClassName=name)
    elif state == "half bound":
        claim = _claim(case, volumeName=_volume(case), storageClassName=_storage_class(case))
    else:
        claim = _bound_claim(case, "absent" if state == "no volume" else _volume(case))
    if state == "lost":
        case.statuses.append((claim, {"phase": "Lost"}))
    if state == "deleted":
        case.deleted.append(claim)
    _mount_claim(case.pending, claim)


def volume_affinity(case):
    if case.chance(0.7):
        claim = _bound_claim(case, _volume(case, nodeAffinity=_volume_affinity(case)))
    else:
        local = _local_class(case)
        claim = _claim(case, storageClassName=local)
        reference = {"namespace": case.name, "name": claim["metadata"]["name"]}
        _volume(case, nodeAffinity=_volume_affinity(case), storageClassName=local, claimRef=reference)
    _mount_claim(case.pending, claim)


def volume_zones(case):
    for node in case.nodes:
        node["metadata"]["labels"] |= {key: case.pick("a", "b") for key in case.some((ZONE, OLD_ZONE, REGION), 0, 3)}
    labels = {key: case.pick("a", "b", "a__b") for key in case.some((ZONE, OLD_ZONE, REGION), 1)}
    _mount_claim(case.pending, _bound_claim(case, _volume(case, labels)))


def volume_limits(case):
    driver, in_tree = f"{case.name}.test", case.chance(0.25)
    for node in case.nodes:
        name = node["metadata"]["name"]
        entry = {"name": "ebs.csi.aws.com" if in_tree else driver, "nodeID": name}
        entry |= {"allocatable": {"count": case.pick(0, 1, 2, 2, 3)}} if case.chance(0.9) else {}
        migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
        case.add(STORAGE, "CSINode", name, {"spec": {"drivers": [entry]}}, annotations=migrated)
    sources = [{"awsElasticBlockStore": {"volumeID": f"vol-{i}"}} if in_tree else {} for i in range(4)]
    volumes = [_volume(case, **source) for source in sources]
    claims = [_bound_claim(case, volume) for volume in volumes]
    for pod in (case.pending, *(case.placed(namespace=case.name) for _ in case.times(2, 5))):
        for i in case.some(range(4), 1):
            if in_tree and case.chance(0.3):
                _mount(pod, **sources[i])
            else:
                _mount_claim(pod, claims[i])
    if not in_tree:
        if case.chance(0.3):
            _mount_claim(case.pending, _claim(case, storageClassName=_storage_class(case)))
        for volume in case.some(volumes):
            spec = {"attacher": driver, "nodeName": case.node_name(), "source": {"persistentVolumeName": volume}}
            case.add(STORAGE, "VolumeAttachment", case.fresh("attachment"), {"spec": spec})


def _zoned_class(case, **fields):
    zones = [{"matchLabelExpressions": [{"key": case.key("zone"), "values": [zone]}]} for zone in case.some("abc")]
    return _storage_class(case, allowedTopologies=zones, **fields)


def late_binding(case):
    fields = {"provisioner": "kubernetes.io/no-provisioner"} if case.chance(0.1) else {}
    chosen = {"volume.kubernetes.io/selected-node": case.node_name()} if case.chance(0.25) else {}
    _mount_claim(case.pending, _claim(case, annotations=chosen, storageClassName=_zoned_class(case, **fields)))


def _free_volumes(case, storage_class, count):
    """Each has a size of its own, since kube-scheduler breaks ties by chance."""
    for size in case.random.sample(range(1, 25), count):
        on_host = {"key": case.key("host"), "operator": "In", "values": [case.node_name()]}
        local = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_host]}]}}
        spec = {"storageClassName": storage_class, "capacity": {"storage": f"{size}Gi"}}
        spec["accessModes"] = ["ReadWriteOnce", *case.some(("ReadOnlyMany", "ReadWriteMany"), 1)]
        if case.chance(0.97):
            spec["nodeAffinity"] = local if case.chance(0.9) else _volume_affinity(case)
        _volume(case, {"disk": case.pick("ssd", "nvme")}, **spec)
        case.statuses.append((case.objects[-1], {"phase": "Available"}))
        yield case.objects[-1]


def _local_class(case):
    return _storage_class(case, provisioner="kubernetes.io/no-provisioner")


def _choosy_claim(case, storage_class):
    wishes = case.pick(
        {},
        {"mode": "ReadWriteMany"},
        {"selector": {"matchLabels": {"disk": "nvme"}}},
        {"selector": {"matchExpressions": [{"key": "disk", "operator": "NotIn", "values": ["nvme"]}]}},
    )
    return _claim(case, size=f"{case.random.randint(1, 14)}Gi", storageClassName=storage_class, **wishes)


def local_volumes(case):
    """Half of the volumes would do but for one thing."""
    name, other = _local_class(case), _local_class(case)
    claim = _choosy_claim(case, name)
    kind = case.pick({}, {}, {"volumeMode": "Block"}, {"volumeAttributesClassName": "gold"})
    claim["spec"] |= kind
    for volume in _free_volumes(case, name, 3 * len(case.nodes)):
        volume["spec"] |= kind
        match case.random.randrange(16):
            case 0:
                volume["spec"]["storageClassName"] = other
            case 1:
                volume["metadata"]["annotations"] = {"volume.beta.kubernetes.io/storage-class": other}
            case 2:
                volume["spec"]["volumeMode"] = "Filesystem" if "volumeMode" in kind else "Block"
            case 3:
                volume["spec"]["volumeAttributesClassName"] = "silver"
            case 4:
                case.statuses.append((volume, {"phase": case.pick("Pending", "Released", "Failed")}))
            case 5:
                case.deleted.append(volume)
            case 6:
                volume["spec"]["claimRef"] = {"namespace": case.name, "name": "another"}
            case 7:
                volume["spec"]["claimRef"] = {"namespace": case.name, "name": claim["metadata"]["name"], "uid": "old"}
        if not kubernetes_from("1.34"):  # an older API server drops it from claims, but not from volumes
            volume["spec"].pop("volumeAttributesClassName", None)
    _mount_claim(case.pending, claim)


def several_local_volumes(case):
    name = _local_class(case)
    list(_free_volumes(case, name, 4 * len(case.nodes)))
    for _ in case.times(2, 3):
        _mount_claim(case.pending, _choosy_claim(case, name))


def reserved_volumes(case):
    """A reserved volume need not be available or match the selector, but must be large enough and of the class."""
    name = _local_class(case)
    reserved, *_ = _free_volumes(case, name, 2 * len(case.nodes))
    claim = _choosy_claim(case, name)
    reserved["spec"]["claimRef"] = {"namespace": case.name, "name": claim["metadata"]["name"]}
    reserved["spec"] |= case.pick({}, {}, {}, {"volumeMode": "Block"}, {"storageClassName": "other"})
    case.statuses.append((reserved, {"phase": case.pick("Available", "Pending")}))
    _mount_claim(case.pending, claim)


def existing_or_new_volumes(case):
    zone = {"matchLabelExpressions": [{"key": case.key("zone"), "values": [case.pick(*"abc")]}]}
    name = _storage_class(case, allowedTopologies=[zone])
    list(_free_volumes(case, name, 2 * len(case.nodes)))
    for _ in case.times(1, 2):
        _mount_claim(case.pending, claim := _choosy_claim(case, name))
    if case.chance(0.2):
        claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": case.node_name()}


def storage_capacity(case):
    driver = case.fresh("driver")
    case.add(STORAGE, "CSIDriver", driver, {"spec": {"storageCapacity": case.chance(0.85)}})
    name = _storage_class(case, provisioner=driver)
    for _ in case.times(2, 5):
        body = {"storageClassName": name, "capacity": case.pick("1Gi", "5Gi", "9Gi")}
        places = ({"host": case.node_name()}, {"zone": case.pick(*"abc")}, {"zone": "a", "rack": "1"})
        if case.chance(0.9):
            body["nodeTopology"] = {"matchLabels": {case.key(key): value for key, value in case.pick(*places).items()}}
        if case.chance(0.3):
            body["maximumVolumeSize"] = case.pick("1Gi", "5Gi")
        case.add(STORAGE, "CSIStorageCapacity", case.fresh("capacity"), body, namespace=case.name)
    _mount_claim(case.pending, _claim(case, size=case.pick("1Gi", "5Gi"), storageClassName=name))


def ephemeral_volumes(case):
    name = _zoned_class(case)
    volume = _mount(case.pending, ephemeral={"volumeClaimTemplate": {"spec": _claim_spec(storageClassName=name)}})
    if case.benign or case.chance(0.7):
        claim = _claim(case, f"pending-{volume}", storageClassName=name)
        if case.benign or case.chance(0.5):
            case.owned.append(claim)


RULES = {
    rule.__name__.replace("_", " "): rule
    for group in (
        (cordons, taints, node_selector, node_affinity, host_ports),
        (pod_affinity, pod_anti_affinity, placed_anti_affinity, spread, spread_policies, preferences),
        (resource_totals, overhead, init_containers, sidecars, pod_level_resources, resized_pods, gates),
        (inline_disks, single_pod_claims, claim_states, volume_affinity, volume_zones, volume_limits),
        (late_binding, storage_capacity, ephemeral_volumes),
        (local_volumes, several_local_volumes, reserved_volumes, existing_or_new_volumes),
    )
    for rule in group
}
