"""The kubelet's PodResources API, for the devices that pods can ask for."""

from pathlib import Path

import grpc

from numafit.host.protobuf import declare
from numafit.model.errors import NumafitError
from numafit.model.topology import Device

SOCKET = "pod-resources/kubelet.sock"
_METHOD = "/v1.PodResourcesLister/GetAllocatableResources"
_TIMEOUT_SECONDS = 10

Allocatable = declare(
    Cell={"id": (1, "int64")},
    Affinity={"cells": (1, "[]Cell")},
    Devices={"resource": (1, "string"), "ids": (2, "[]string"), "affinity": (3, "Affinity")},
    Allocatable={"devices": (1, "[]Devices")},
)["Allocatable"]


def read_devices(kubelet_root: Path) -> tuple[Device, ...]:
    """The healthy devices, sorted. It blocks."""
    socket = kubelet_root.absolute() / SOCKET
    try:
        with grpc.insecure_channel(f"unix://{socket}", [("grpc.max_receive_message_length", 16 << 20)]) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHOD)
            reply = Allocatable.FromString(call(b"", timeout=_TIMEOUT_SECONDS))
    except grpc.RpcError as error:
        raise NumafitError(
            f"PodResources at {socket} does not answer ({error.code().name}), so the list of devices may be stale; "
            "check the kubelet and --kubelet-root"
        ) from None
    cells: dict[tuple[str, str], set[int]] = {}
    for entry in reply.devices:  # a device on several cells has an entry for each
        for id_ in entry.ids:
            cells.setdefault((entry.resource, id_), set()).update(cell.id for cell in entry.affinity.cells)
    return tuple(Device(resource, id_, tuple(sorted(found))) for (resource, id_), found in sorted(cells.items()))
