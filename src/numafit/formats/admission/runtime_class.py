"""The RuntimeClass object, and what the API server's admission does with it to a new pod."""

from typing import Any

from msgspec import Struct, field

from numafit.formats.admission.refusal import refused
from numafit.formats.core.constraints import read_constraints
from numafit.formats.parsing.schema import Document, Metadata, convert, resource_list, texts
from numafit.model.errors import InputError
from numafit.model.resources import Quantity

RUNTIME_CLASS = ("node.k8s.io", "RuntimeClass")


class _Overhead(Struct, rename="camel"):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Struct, rename="camel"):
    node_selector: dict[Any, Any] = {}
    tolerations: list[Any] = []


class RuntimeClass(Struct):
    metadata: Metadata
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class _Admitted(_Scheduling, rename="camel"):
    overhead: dict[str, Quantity] = {}


def read_runtime_class(document: Document) -> RuntimeClass:
    found = convert(document, RuntimeClass)
    resource_list(found.overhead.pod_fixed, "overhead.podFixed")
    try:
        read_constraints(document.get("scheduling") or {}, "", "", {})
    except InputError as error:
        raise InputError(str(error).replace("spec.", "scheduling.", 1)) from None
    return found


def admitted(pod: Document, runtime: RuntimeClass) -> Document:
    """With the class's overhead, node selector and tolerations, or marked as one that would be refused."""
    own, fixed = convert(pod["spec"], _Admitted, "spec"), runtime.overhead.pod_fixed
    selector, wanted = texts(own.node_selector), texts(runtime.scheduling.node_selector)
    clashes = [f"nodeSelector {key}" for key, value in wanted.items() if selector.get(key, value) != value]
    if own.overhead and resource_list(own.overhead, "spec.overhead") != resource_list(fixed, "overhead"):
        clashes.append("overhead")
    if clashes:
        cause = f"its {clashes[0]} differs from RuntimeClass {runtime.metadata.name}'s"
        return refused(pod, f"{cause}; remove the pod's own")
    tolerations = own.tolerations + runtime.scheduling.tolerations
    return {
        **pod,
        "spec": {**pod["spec"], "overhead": fixed, "nodeSelector": selector | wanted, "tolerations": tolerations},
    }
