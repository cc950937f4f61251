import re

import pytest

from numafit.formats.core.constraints import read_constraints, read_selector
from numafit.formats.core.storage import READERS, RESOURCES
from numafit.model.constraints import Constraints
from numafit.model.errors import InputError
from tests.support.constraint_cases import PREFERRED, REQUIRED
from tests.support.constraints import pod_term, read_object

STORED = {  # what the API server adds to a pod that asks for nothing
    "tolerations": [
        {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for state in ("not-ready", "unreachable")
    ],
    "volumes": [{"name": "kube-api-access-x7k2p", "projected": {"sources": []}}],
}
SPREAD = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}


def read(labels=None, name="web-0", **spec):
    return read_constraints({"containers": [{"name": "main"}], **spec}, "default", name, labels or {})


def node_expression(**expression):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"key": "k", **expression}]}]}}}


@pytest.mark.parametrize("empty", [None, {}])
def test_empty_fields_are_no_constraint(empty):
    found = read(affinity=empty, nodeSelector=empty, tolerations=None, volumes=None, initContainers=None)
    assert found == Constraints()


@pytest.mark.parametrize("spec", [{}, STORED, {"affinity": pod_term("podAffinity")}, {"nodeSelector": {"a": "b"}}])
def test_replicas_share_one_object(spec):
    assert read(name="web-0", **spec) is read(name="web-1", **spec)


def test_the_short_cut_reads_what_the_full_reader_does():
    assert read(**STORED) is read(**STORED, affinity={"nodeAffinity": {}})
    assert read(**STORED).plain


def test_a_merged_label_key_stands_when_the_pod_is_relabelled():
    merged = {"matchExpressions": [{"key": "v", "operator": "In", "values": ["1"]}]}
    affinity = pod_term("podAffinity", labelSelector=merged, matchLabelKeys=["v"])
    assert read({"v": "2"}, affinity=affinity).affinity[0].pods.labels.matches({"v": "1"})


def test_a_pod_with_an_unknown_field_keeps_its_ports():
    found = read(affinity={"newAffinity": {}}, containers=[{"ports": [{"hostPort": 80}]}])
    assert "unknown field 'newAffinity'" in found.unknown
    assert [port.port for port in found.ports] == [80]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"affinity": pod_term("podAffinity")}, True),
        ({"topologySpreadConstraints": [SPREAD]}, True),
        ({"topologySpreadConstraints": [SPREAD | {"whenUnsatisfiable": "ScheduleAnyway"}]}, False),
        ({"affinity": pod_term("podAntiAffinity")}, False),
    ],
)
def test_depends_on_pods(spec, expected):
    assert read(**spec).depends_on_pods is expected


BAD_SPECS = {
    "operator": (
        {"affinity": node_expression(operator="in", values=["a"])},
        "[0].operator: 'in' is not valid here; did",
    ),
    "no values": ({"affinity": node_expression(operator="In")}, "[0].values: In has nothing to compare with"),
    "idle values": ({"affinity": node_expression(operator="Exists", values=["a"])}, "Exists takes no values"),
    "two bounds": ({"affinity": node_expression(operator="Gt", values=[1, 2])}, "list exactly one"),
    "weight": ({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 101, "preference": {}}]}}}, "weight: 101 is out"),
    "topology key": ({"affinity": {"podAffinity": {REQUIRED: [{}]}}}, "topologyKey is missing"),
    "skew": ({"topologySpreadConstraints": [SPREAD | {"maxSkew": 0}]}, "[0].maxSkew: 0 is out of range"),
    "action": ({"topologySpreadConstraints": [SPREAD | {"whenUnsatisfiable": "No"}]}, "DoNotSchedule, ScheduleAnyway"),
    "effect": ({"tolerations": [{"key": "a", "effect": "Noschedule"}]}, "did you mean NoSchedule?"),
    "keyless toleration": ({"tolerations": [{"value": "a"}]}, "spec.tolerations[0]: key is missing"),
    "selector as a list": ({"nodeSelector": ["a=b"]}, "spec.nodeSelector: ['a=b'] is not valid here; write a mapping"),
    "port as text": ({"containers": [{"ports": ["80:80"]}]}, "spec.containers[0].ports[0]: '80:80' is not valid"),
    "port range": ({"containers": [{"ports": [{"hostPort": 70000}]}]}, "hostPort: 70000 is out of range"),
    "protocol": ({"containers": [{"ports": [{"hostPort": 1, "protocol": ": unknown field "}]}]}, "TCP, UDP, SCTP"),
    "volume as text": ({"volumes": ["data"]}, "spec.volumes[0]: 'data' is not valid"),
    "nameless claim": ({"volumes": [{"persistentVolumeClaim": {}}]}, "claimName is missing"),
}


@pytest.mark.parametrize(("spec", "message"), BAD_SPECS.values(), ids=list(BAD_SPECS))
def test_a_bad_value_is_named(spec, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(**spec)


BAD_OBJECTS = {
    "PersistentVolumeClaim": ({"spec": {"resources": {"requests": {"storage": "1GB"}}}}, "storage: '1GB' is not a"),
    "StorageClass": ({"provisioner": "p", "volumeBindingMode": "Wait"}, "Immediate, WaitForFirstConsumer"),
    "CSINode": ({"spec": {"drivers": [{"name": "d", "allocatable": {"count": -1}}]}}, "count: -1 is out of range"),
    "PersistentVolume": ({"spec": {"csi": {"driver": "d"}}}, "spec.csi: volumeHandle is missing"),
}


@pytest.mark.parametrize("kind", BAD_OBJECTS)
def test_a_bad_storage_object_is_named(kind):
    body, message = BAD_OBJECTS[kind]
    with pytest.raises(InputError, match=re.escape(message)):
        read_object({"kind": kind, "metadata": {"name": "x"}, **body})


def test_every_kind_that_is_read_can_be_watched():
    assert RESOURCES.keys() == READERS.keys()


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"ready": True}}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["db"]}]}, True),
        ({"matchExpressions": [{"key": "ready", "operator": "DoesNotExist"}]}, False),
    ],
)
def test_selector(document, expected):
    assert read_selector(document).matches({"ready": "true"}) is expected
