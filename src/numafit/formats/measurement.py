"""The NodeMeasurement: what an agent saw its node's pods do for a few seconds. It is never stored in the cluster."""

from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct, field

from numafit.formats.parsing.schema import Document, ListText, at, convert, cpu_list
from numafit.model.cpuset import CpuSet

MEASUREMENT = "NodeMeasurement"
AUDIT_PORT = 9723
AUDIT_ROUTE = "/audit"
LONGEST_WINDOW = 120

Seconds = Annotated[float, Meta(ge=0, le=1e15)]
ByteCount = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
_cpu_list = lru_cache(maxsize=4096)(cpu_list)  # most containers have one of a few


class MeasuredContainer(Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    cpus: ListText = ""  # where it may run: its cpuset, or its threads' affinity if the agent sees them
    memory: dict[int, ByteCount] | None = None  # unreclaimable bytes by cell; None if the kernel does not count them
    cpu_seconds: Seconds | None = None
    ran_on: dict[int, Seconds] | None = None  # CPU time by cell; None if the agent cannot see its threads

    @property
    def allowed(self) -> CpuSet:
        return _cpu_list(self.cpus, "cpus")


class MeasuredPod(Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    namespace: str = "default"
    uid: str = ""
    containers: tuple[MeasuredContainer, ...] = ()
    throttled_seconds: Seconds = 0.0
    throttled_share: Annotated[float, Meta(ge=0, le=1)] = 0.0  # of the CFS periods in which it ran, at the worst level
    mean_cpus: Seconds = 0.0  # in use since it started


class MeasuredNode(Struct, frozen=True):
    name: str


class NodeMeasurement(Struct, frozen=True, kw_only=True):
    api_version: str = field(default="numafit.io/v1alpha1", name="apiVersion")
    kind: str = MEASUREMENT
    metadata: MeasuredNode
    seconds: Annotated[float, Meta(ge=0.001, le=1e9)]
    pods: tuple[MeasuredPod, ...] = ()


def read_measurement(document: Document) -> NodeMeasurement:
    found: NodeMeasurement = at(MEASUREMENT, convert, document, NodeMeasurement)
    for pod in found.pods:
        for container in pod.containers:
            at(f"{MEASUREMENT} {found.metadata.name}: {pod.name}", _cpu_list, container.cpus, "cpus")
    return found
