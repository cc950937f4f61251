import json

import pytest
from msgspec import inspect

from numafit.admin.snapshot_fields import reduced
from numafit.formats.core import constraints
from numafit.formats.fields.rules import Part
from numafit.formats.fields.table import FIELDS
from numafit.formats.kinds import READERS, kind_of, read_object
from numafit.kube import inventory
from tests.support import foreign_reports, manifests
from tests.support.constraint_cases import RULES, Case
from tests.support.readers import SCHEMAS, STORAGE


def with_every_field(schema):
    for member in getattr(schema, "types", (schema,)):
        if hasattr(member, "fields"):
            return {field.encode_name: with_every_field(field.type) for field in member.fields}
        if hasattr(member, "item_type"):
            return [with_every_field(member.item_type)]
        if hasattr(member, "value_type"):
            return {}
    return "PodScheduled"  # conditions are kept by their type


def published_part(value, rule):
    """One reader may serve several kinds or volume types, and then has the fields of them all."""
    if not isinstance(rule, Part) or not rule.closed:
        return value
    if isinstance(value, list):
        return [published_part(item, rule) for item in value]
    return {key: published_part(item, rule.rules[key]) for key, item in value.items() if key in rule.rules}


def test_every_kind_that_is_read_is_listed():
    listed = (*inventory.BUILT_IN, *(versions[0] for versions in inventory.CUSTOM))
    kinds = {kind_of({"apiVersion": each.api_version, "kind": each.kind}) for each in listed}
    assert kinds == READERS.keys()


@pytest.mark.parametrize("kind", READERS, ids="/".join)
def test_every_field_of_a_reader_survives(kind):
    document = with_every_field(inspect.type_info(SCHEMAS[kind])) | {"apiVersion": f"{kind[0]}/v1", "kind": kind[1]}
    assert reduced(document) == published_part(document, FIELDS[kind])


def test_every_field_of_the_constraints_survives():
    document = {
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": with_every_field(inspect.type_info(constraints._ConstraintSpec)),
    }
    assert reduced(document) == published_part(document, FIELDS["", "Pod"])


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
    {"volcano.sh/cooldown-time": "10m"},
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
