"""What an audit finds, and the one scale on which unlike findings are ranked."""

from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct

from numafit.model.resources import MEMORY, describe_amount

DEVICE_COST = 8  # in CPUs, as are all costs


class FindingKind(StrEnum):
    REJECTED = "rejected-by-kubelet"
    SPANS_CELLS = "spans-cells"
    REMOTE_MEMORY = "remote-memory"
    REMOTE_DEVICE = "remote-device"
    THROTTLED = "throttled"
    IDLE_PINNED = "idle-pinned"
    STRANDED = "stranded"
    COULD_PIN = "could-pin"


class Measure(StrEnum):
    """What a finding's amount counts. The totals have one key for each."""

    REJECTED = "rejectedPods"
    SPANNING = "spanningCpus"
    REMOTE_MEMORY = "remoteMemoryBytes"
    REMOTE_DEVICES = "remoteDevices"
    THROTTLED = "throttledCpus"
    IDLE = "idlePinnedCpus"
    STRANDED_CPUS = "strandedCpus"
    STRANDED_GPUS = "strandedGpus"
    UNPINNED = "unpinnedCpus"


class Meaning(NamedTuple):
    kind: FindingKind
    label: str
    cost: float  # of one unit
    measured: bool = False  # only an agent's measurement shows it


MEANINGS = {
    Measure.REJECTED: Meaning(FindingKind.REJECTED, "Pods that a kubelet rejected", 1),
    Measure.SPANNING: Meaning(FindingKind.SPANS_CELLS, "CPUs that span cells", 1),
    Measure.REMOTE_MEMORY: Meaning(FindingKind.REMOTE_MEMORY, "Memory on remote cells", 1 / (4 << 30), measured=True),
    Measure.REMOTE_DEVICES: Meaning(FindingKind.REMOTE_DEVICE, "Devices in another cell", DEVICE_COST),
    Measure.THROTTLED: Meaning(FindingKind.THROTTLED, "Seconds throttled each second", 1, measured=True),
    Measure.IDLE: Meaning(FindingKind.IDLE_PINNED, "Pinned CPUs left idle", 1, measured=True),
    Measure.STRANDED_CPUS: Meaning(FindingKind.STRANDED, "Free CPUs that are stranded", 1),
    Measure.STRANDED_GPUS: Meaning(FindingKind.STRANDED, "Free GPUs that are stranded", DEVICE_COST),
    # A chance to gain, not a loss that was seen.
    Measure.UNPINNED: Meaning(FindingKind.COULD_PIN, "CPUs that could be pinned", 0.1),
}


class Advice(Struct, frozen=True):
    text: str
    tried: bool = False  # the engine placed the pod with this change
    change: dict[str, Any] = {}  # schedulerName, annotations and resources, as they would stand in the pod


class AuditFinding(Struct, frozen=True, omit_defaults=True):
    """One about the fleet's free room has no namespace and no name."""

    kind: FindingKind
    namespace: str
    name: str
    node: str
    message: str
    remedy: str
    tried: bool
    workload: str
    measure: Measure
    amount: float
    cost: float
    change: dict[str, Any] = {}


def finding(
    measure: Measure, amount: float, about: tuple[str, str, str, str], message: str, advice: Advice, cost: float = 0
) -> AuditFinding:
    """`about` is the namespace, the pod, its node and its workload."""
    (namespace, name, node, workload), meaning = about, MEANINGS[measure]
    cost = round(cost or amount * meaning.cost, 4)
    words = message, advice.text, advice.tried
    return AuditFinding(
        meaning.kind, namespace, name, node, *words, workload, measure, tidy(amount), cost, advice.change
    )


def tidy(amount: float) -> float:
    """To two decimals, and as an integer where it is one."""
    amount = round(amount, 2)
    return int(amount) if amount == int(amount) else amount


def describe(measure: Measure, amount: float | None) -> str:
    if amount is None:
        return "not seen"
    return describe_amount(MEMORY, int(amount)) if measure is Measure.REMOTE_MEMORY else f"{tidy(amount):,}"
