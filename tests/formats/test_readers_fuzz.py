"""Whatever is done to a valid object, its reader gives a value or an InputError."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.formats.annotations.placement import ANNOTATION, read_placement, write_placement
from numafit.formats.core.node import read_node
from numafit.formats.core.pod import read_pod
from numafit.formats.parsing.documents import parse_documents
from numafit.formats.reports.nodetopology import read_nodetopology, write_nodetopology, write_status
from numafit.model.errors import InputError

SAMPLES = b"""
version: 1
uid: u
node: a
mode: pin
cells: [0, 1]
containers:
  app: &held
    cpus: 1-2
    exclusive: true
    mems: "0"
    followsPool: false
    memory: [{resource: memory, bytes: 1024, cells: [0]}]
    devices: {nvidia.com/gpu: [GPU-1]}
initContainers: {setup: {cpus: "3"}}
charges: &charges {0: {cpu: 2000, memory: 1024}}
pool: {1: 500}
guessed: [nvidia.com/gpu]
warnings: [late]
---
apiVersion: numafit.io/v1alpha1
kind: NodeTopology
metadata: {name: a, labels: {zone: z}}
spec:
  cells:
  - {id: 0, cpus: "0-1,4-5", memory: 64Gi, hugepages: {2Mi: 512}, distances: {0: 10, 1: 21}}
  - {id: 1, cpus: "2-3,6-7", memory: 0}
  cores: ["0,4", "1,5"]
  sockets: [0-7]
  l3: ["0-1,4-5"]
  isolated: "3"
  coreTypes: [{name: performance, cpus: 0-3}]
  pci: [{address: "0000:3b:00.0", cell: 0, vendor: "8086"}]
  devices: [{resource: nvidia.com/gpu, id: GPU-1, cells: [0], healthy: true}]
  kubelet:
    cpuManagerPolicy: static
    cpuManagerPolicyOptions: {full-pcpus-only: "true"}
    memoryManagerPolicy: Static
    topologyManagerPolicy: restricted
    reservedSystemCPUs: "0"
    kubeReserved: {cpu: 1}
    evictionHard: {memory.available: 5%}
    reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
    maxPods: 20
status:
  bootId: b
  agent: {version: "1", enforcement: nri, warnings: [odd]}
  pods: {u: {namespace: default, name: p, containers: {app: *held}}}
  conflicts: [{uid: v, message: taken, incumbent: u}]
  memoryManager: {0: {group: [0], free: {memory: 1}}}
  unplanned: *charges
---
kind: Node
metadata: {name: a, labels: {zone: z}, creationTimestamp: 2026-01-31T12:00:00Z}
spec: {unschedulable: false, taints: [{key: k, value: v, effect: NoSchedule}]}
status:
  capacity: {cpu: 8}
  allocatable: {cpu: 7500m, memory: 1Gi, hugepages-2Mi: 1Gi}
  nodeInfo: {bootID: b}
  images: [{names: [nginx], sizeBytes: 1}]
---
kind: Pod
metadata:
  name: p
  uid: u
  creationTimestamp: 2026-01-31T12:00:00Z
  ownerReferences: [{kind: Job, name: j, controller: true}]
  labels: {app: web, koordinator.sh/qosClass: LSR}
  annotations:
    numafit.io/policy: restricted
    numafit.io/smt: full
    volcano.sh/numa-topology-policy: best-effort
    cpuset-scheduler: "true"
    cpuset: '{"app": {"0": {"elems": {"1": {}}}}}'
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
    scheduling.koordinator.sh/resource-spec: '{"preferredCPUBindPolicy": "FullPCPUs"}'
    scheduling.koordinator.sh/resource-status: '{"cpuset": "1-2"}'
    numafit.io/placement: ""
spec:
  nodeName: a
  priority: 5
  overhead: {cpu: 10m}
  resources: {requests: {cpu: 4}}
  nodeSelector: {zone: z}
  tolerations: [{key: k, operator: Equal, value: v, effect: NoSchedule}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Gt, values: ["1"]}]}]
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: web}}}]
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: c}}]
  initContainers: [{name: setup, restartPolicy: Always}]
  containers:
  - name: app
    ports: [{containerPort: 80, hostPort: 80}]
    resources: {requests: {cpu: 2}, limits: {cpu: 2, memory: 1Gi, hugepages-2Mi: 2Mi, nvidia.com/gpu: 1}}
status:
  phase: Running
  startTime: 2026-01-31T12:00:01Z
  conditions: [{type: PodScheduled, status: "True"}]
  containerStatuses: [{name: app, allocatedResources: {cpu: 2}, resources: {requests: {cpu: 1}}}]
"""
PLACEMENT, NODETOPOLOGY, NODE, POD = (document for _, document in parse_documents(SAMPLES, "samples"))


def check_placement(document):
    placement = read_placement(json.dumps(document), "u", "a")
    assert placement is None or read_placement(write_placement(placement, "u", "a"), "u", "a") == placement
    return placement


def check_nodetopology(document):
    report = read_nodetopology(document)
    written = write_nodetopology(report.name, report.topology) | {"status": write_status(report)}
    try:
        again = read_nodetopology(json.loads(json.dumps(written)))
    except InputError as error:
        pytest.fail(f"cannot read its own output: {error}")
    for field in ("name", "topology", "agent", "pods", "conflicts", "memory_cells", "unplanned"):
        assert getattr(again, field) == getattr(report, field)
    return report


def check_pod(document):
    pod = read_pod(document)
    hash((pod.request, pod.constraints, str(pod.problem)))  # the engine's caches are keyed on these
    return pod


READERS = {
    "placement": (PLACEMENT, check_placement),
    "nodetopology": (NODETOPOLOGY, check_nodetopology),
    "node": (NODE, read_node),
    "pod": (POD, check_pod),
}
EACH_READER = pytest.mark.parametrize(("sample", "read"), READERS.values(), ids=list(READERS))

ODD = [None, True, -1, 0, 1 << 70, 1.5, "", "x", "{x}", "nan", "1e99", "inf%", "0-99999", "[]", "{}", [], [None], [[]]]
ODD += [{}, {"x": None}, {"-1": {}}, "0000-01-01T00:00:00Z", "0001-01-01T00:00:00", "\u00b2", "9" * 5000]
VALUES = st.recursive(
    st.sampled_from(ODD) | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


def paths(value, here=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*here, key)
        yield from paths(child, (*here, key))


def replaced(value, path, new):
    if not path:
        return new
    changed = copy.copy(value)
    changed[path[0]] = replaced(value[path[0]], path[1:], new)
    return changed


def mutated(data, document):
    path = data.draw(st.sampled_from(list(paths(document))))
    parent = document
    for key in path[:-1]:
        parent = parent[key]
    action = data.draw(st.sampled_from(["replace", "remove", "copy"]))
    if action == "replace":
        return replaced(document, path, data.draw(VALUES))
    parent = copy.copy(parent)
    if action == "remove":
        del parent[path[-1]]
    elif isinstance(parent, list):
        parent.append(parent[path[-1]])
    else:
        parent[data.draw(st.sampled_from(["", "0", "-1", "99999", "2048Ki", "hugepages-0", "x"]))] = parent[path[-1]]
    return replaced(document, path[:-1], parent)


@EACH_READER
def test_the_sample_is_valid(sample, read):
    assert read(sample)


@EACH_READER
def test_an_odd_value_in_any_field(sample, read):
    for path in paths(sample):
        for value in ODD:
            with suppress(InputError):
                read(replaced(sample, path, value))


@EACH_READER
@given(data=st.data())
def test_several_changes_at_once(sample, read, data):
    for _ in range(3):
        sample = mutated(data, sample)
        with suppress(InputError):
            read(sample)


ANNOTATIONS = {key: json.loads(text) for key, text in POD["metadata"]["annotations"].items() if text.startswith("{")}


@given(st.data(), st.sampled_from(list((ANNOTATIONS | {ANNOTATION: PLACEMENT}).items())))
def test_a_bad_annotation_never_hides_its_pod(data, annotation):
    key, document = annotation
    text = json.dumps(mutated(data, document))
    text = data.draw(st.just(text) | st.integers(0, len(text)).map(lambda length: text[:length]))
    assert check_pod(replaced(POD, ("metadata", "annotations"), {key: text})).node == "a"
