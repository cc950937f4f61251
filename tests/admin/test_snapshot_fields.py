import json

import pytest
from msgspec import inspect

from numafit.admin.snapshot_fields import SHAPES, reduced
from numafit.formats.core import batch, constraints, node, pod, storage
from numafit.formats.kinds import READERS, kind_of, read_object
from numafit.formats.reports import nodetopology, numatopology
from numafit.formats.reports.nrt import read as nrt
from numafit.kube import inventory
from tests.support import foreign_reports, manifests
from tests.support.constraint_cases import RULES, Case

STORAGE = "storage.k8s.io"
SCHEMAS = {
    ("", "Pod"): pod._Pod,
    ("", "Node"): node._Node,
    ("numafit.io", "NodeTopology"): nodetopology._NodeTopology,
    ("topology.node.k8s.io", "NodeResourceTopology"): nrt._Nrt,
    ("nodeinfo.volcano.sh", "Numatopology"): numatopology._Numatopology,
    ("scheduling.volcano.sh", "PodGroup"): batch._Group,
    ("scheduling.x-k8s.io", "PodGroup"): batch._Group,
    ("scheduling.volcano.sh", "Queue"): batch._Queue,
    ("scheduling.k8s.io", "PriorityClass"): batch._Class,
    ("policy", "PodDisruptionBudget"): batch._Budget,
    ("", "Namespace"): storage._Object,
    ("", "PersistentVolume"): storage._Volume,
    ("", "PersistentVolumeClaim"): storage._Claim,
    (STORAGE, "StorageClass"): storage._Class,
    (STORAGE, "CSINode"): storage._CsiNode,
    (STORAGE, "CSIDriver"): storage._Driver,
    (STORAGE, "CSIStorageCapacity"): storage._Capacity,
    (STORAGE, "VolumeAttachment"): storage._Attachment,
}


def with_every_field(schema):
    for member in getattr(schema, "types", (schema,)):
        if hasattr(member, "fields"):
            return {field.encode_name: with_every_field(field.type) for field in member.fields}
        if hasattr(member, "item_type"):
            return [with_every_field(member.item_type)]
        if hasattr(member, "value_type"):
            return {}
    return "PodScheduled"  # conditions are kept by their type


def test_every_kind_that_is_read_is_listed_and_has_a_shape():
    listed = (*inventory.BUILT_IN, *(versions[0] for versions in inventory.CUSTOM))
    kinds = {kind_of({"apiVersion": each.api_version, "kind": each.kind}) for each in listed}
    assert kinds == SHAPES.keys() == SCHEMAS.keys() == READERS.keys()


@pytest.mark.parametrize("kind", SCHEMAS, ids="/".join)
def test_every_field_of_a_reader_survives(kind):
    document = with_every_field(inspect.type_info(SCHEMAS[kind])) | {"apiVersion": f"{kind[0]}/v1", "kind": kind[1]}
    assert reduced(document) == document


def test_every_field_of_the_constraints_survives():
    document = {"apiVersion": "v1", "kind": "Pod", "spec": with_every_field(inspect.type_info(constraints._Spec))}
    assert reduced(document) == document


def test_random_clusters_read_the_same():
    documents = [each for seed in range(6 * len(RULES)) for each in (*Case(seed).objects, Case(seed).pending)]
    reports = (foreign_reports.koordinator_nrt([{"uid": "u", "cpuset": "1"}]), foreign_reports.numatopology(6))
    for document in (*documents, *reports):
        assert read_object(reduced(document)) == read_object(document)


ANNOTATIONS = [
    {"numafit.io/policy": "restricted"},
    {"numafit.io/polcy": "restricted"},
    {"numafit.io/placement": '{"version": 1, "cells": [1]}'},
    {"volcano.sh/numa-topology-policy": "restricted"},
    {"scheduling.k8s.io/group-name": "g"},
    {"volcano.sh/task-spec": "worker"},
    {"scheduling.volcano.sh/queue-name": "q"},
    {"volcano.sh/preemptable": "false"},
    {"cpuset-scheduler": "true", "cpu-policy": "static-burst"},
    {"cpuset": '{"app": {"0": {"elems": {"1": {}}}}}'},
    {"scheduling.alibabacloud.com/numa-topology-spec": '{"numaTopologyPolicy": "Restricted"}'},
    {"scheduling.koordinator.sh/numa-topology-spec": '{"numaTopologyPolicy": "Restricted"}'},
    {"scheduling.koordinator.sh/resource-spec": '{"requiredCPUBindPolicy": "FullPCPUs"}'},
    {"scheduling.koordinator.sh/resource-status": '{"cpuset": "1"}'},
    {"scheduling.koordinator.sh/device-joint-allocate": "{}"},
    {"gang.scheduling.koordinator.sh/name": "g"},
    {"kubernetes.io/config.mirror": "abc"},
]


@pytest.mark.parametrize("annotations", ANNOTATIONS, ids=lambda annotations: next(iter(annotations)))
def test_an_annotation_that_matters_survives(annotations):
    document = manifests.pod(annotations=annotations, nodeName="node")
    assert read_object(reduced(document)) == read_object(document) != read_object(manifests.pod(nodeName="node"))


def test_storage_credentials_and_unknown_fields_go():
    head = {"metadata": {"name": "a", "annotations": {"note": "SECRET"}}, "future": "SECRET"}
    csi = {"driver": "d", "volumeHandle": "h", "volumeAttributes": {"password": "SECRET"}}
    documents = [
        {"apiVersion": "v1", "kind": "PersistentVolume", "spec": {"csi": csi, "mountOptions": ["password=SECRET"]}},
        {"apiVersion": f"{STORAGE}/v1", "kind": "StorageClass", "provisioner": "d", "parameters": {"key": "SECRET"}},
        {
            "apiVersion": f"{STORAGE}/v1",
            "kind": "VolumeAttachment",
            "spec": {"source": {"inlineVolumeSpec": {"csi": csi}}},
        },
        {"apiVersion": "v1", "kind": "Node", "spec": {"providerID": "SECRET"}, "status": {"addresses": ["SECRET"]}},
    ]
    assert "SECRET" not in json.dumps([reduced(head | each) for each in documents])
