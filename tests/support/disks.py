"""Builders for local volumes, their claims and their users."""

from tests.support.commands import deployment
from tests.support.live import manifest

LOCAL = manifest(
    "storage.k8s.io/v1",
    "StorageClass",
    "local",
    provisioner="kubernetes.io/no-provisioner",
    volumeBindingMode="WaitForFirstConsumer",
)


def disk(name, *hosts, size=10, labels=None, **spec):
    """With no host, every node reaches it."""
    spec = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": f"{size}Gi"}, **spec}
    if hosts:
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(hosts)}]}
        spec |= {"local": {"path": f"/mnt/{name}"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return manifest("v1", "PersistentVolume", name, meta={"labels": labels or {}}, spec=spec)


def claim(name, size=10, **spec):
    spec = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], **spec}
    spec["resources"] = {"requests": {"storage": f"{size}Gi"}}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec)


def mounts(*claims):
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": name}} for n, name in enumerate(claims)]


def stateful_set(replicas, template, **sizes):
    """Named db, with a claim template for each keyword."""
    template = template | {"metadata": template["metadata"] | {"labels": {"app": "db"}}}
    spec = {"selector": {"matchLabels": {"app": "db"}}, "podManagementPolicy": "Parallel"}
    templates = [claim(name, size) for name, size in sizes.items()]
    return deployment("db", replicas, template, "StatefulSet", volumeClaimTemplates=templates, **spec)
