"""Why a node cannot take a pod, as a value with numbers."""

from enum import StrEnum

from msgspec import Struct

from numafit.model.resources import CPU, describe_amount


class Reason(StrEnum):
    """The values are stable: they appear in metric labels and JSON output."""

    # The pod itself, whatever the node.
    INVALID = "invalid"
    UNSUPPORTED = "unsupported"
    GATED = "gated"
    GANG = "gang"
    QUEUE = "queue"
    NETWORK = "network"
    NO_NODES = "no-nodes"
    PREEMPTING = "preempting"
    RESOURCE_CLAIM = "resource-claim"
    # Ordinary Kubernetes constraints.
    UNSCHEDULABLE = "unschedulable"
    TAINT = "taint"
    NODE_AFFINITY = "node-affinity"
    HOST_PORT = "host-port"
    POD_AFFINITY = "pod-affinity"
    POD_ANTI_AFFINITY = "pod-anti-affinity"
    TOPOLOGY_SPREAD = "topology-spread"
    VOLUME = "volume"
    VOLUME_LIMIT = "volume-limit"
    VOLUME_CONFLICT = "volume-conflict"
    NODE_RESOURCE = "node-resource"
    # The devices of its resource claims.
    NO_DEVICES = "no-devices"
    DEVICES_TAKEN = "devices-taken"
    # The node's report.
    NO_TOPOLOGY = "no-topology"
    AGENT_DOWN = "agent-down"
    AGENT_FEATURE = "agent-feature"
    CPU_DRIVER = "cpu-driver"
    UNKNOWN_KUBELET_SETTING = "unknown-kubelet-setting"
    AWAITING_REPORT = "awaiting-report"
    # The cells.
    CELL_RESOURCE = "cell-resource"
    FREE_CPUS = "free-cpus"
    CELL_APART = "cell-apart"
    TOO_MANY_CELLS = "too-many-cells"
    MEMORYLESS_CELL = "memoryless-cell"
    SHARED_POOL = "shared-pool"
    SMT = "smt"
    ISOLATED_CPUS = "isolated-cpus"
    DEVICE_CELL_UNKNOWN = "device-cell-unknown"
    KUBELET_CANNOT_BIND = "kubelet-cannot-bind"
    KUBELET_HANG = "kubelet-hang"
    # The kubelet would reject the pod. The values are its own status reasons.
    KUBELET_TOPOLOGY = "TopologyAffinityError"
    KUBELET_SMT = "SMTAlignmentError"
    KUBELET_ALLOCATION = "UnexpectedAdmissionError"
    KUBELET_EMPTY_POD_POOL = "EmptyPodSharedPoolError"
    # Nova's compute node would fail to claim the guest, although it fits.
    NOVA_CLAIM = "nova-claim"


OWN_CLAIM = (Reason.GATED, Reason.RESOURCE_CLAIM)
"""Refusals that may be about one pod's own claim, and so say nothing of pods that are like it."""


class Refusal(Struct, frozen=True):
    """Nodes are tallied by (reason, resource), and the one with most `available` speaks for its group.

    `template` completes "3 node(s): ...". It is always our own text, and may use {need} (the amount with its unit),
    {needed}, {available}, {resource} and {detail}. Users' text goes in `detail` or `resource`.
    """

    reason: Reason
    template: str
    resource: str = ""
    needed: int = 0
    available: int = 0
    detail: str = ""

    def __str__(self) -> str:
        needed = describe_amount(self.resource, self.needed)
        unit = self.resource if self.resource != CPU else "CPU" if self.needed == 1000 else "CPUs"
        return self.template.format(
            need=f"{needed} {unit}",
            needed=needed,
            available=describe_amount(self.resource, max(0, self.available)),
            resource=self.resource,
            detail=self.detail,
        )
