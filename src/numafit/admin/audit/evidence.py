"""What an audit goes by. Where a pod's CPUs are only predicted, they count as unknown."""

from collections.abc import Iterator

from msgspec import Struct, structs

from numafit.admin.audit.rejections import Rejection
from numafit.cycle.cache.cluster import Cluster
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.node_info import NodeInfo
from numafit.formats.measurement import MeasuredPod, NodeMeasurement
from numafit.model.cpuset import CpuSet
from numafit.model.placement import ContainerPlacement
from numafit.model.pod import Pod


class AuditEvidence(Struct, frozen=True):
    cluster: Cluster
    rejections: tuple[Rejection, ...] = ()
    measurements: dict[str, NodeMeasurement] = {}  # by node
    unmeasured: dict[str, str] = {}  # why, by node
    unread: tuple[str, ...] = ()


class RunningPod(Struct, frozen=True):
    pod: Pod
    entry: NodeInfo
    machine: Machine | None  # None where the ids of the node's CPUs are unknown
    held: tuple[ContainerPlacement, ...]  # as a report says, or else the scheduler that pinned it
    pinned: dict[str, CpuSet]  # by container
    reported: bool
    measured: MeasuredPod | None
    seconds: float  # that the measurement took


def running_pods(evidence: AuditEvidence) -> Iterator[RunningPod]:
    for entry in evidence.cluster.ledger.arrays.entries:
        report, state, measurement = entry.report, entry.state, evidence.measurements.get(entry.name)
        machine = state.machine if state and not state.machine.counts_only else None
        listed = {each.uid: each.containers for each in report.pods} if report and machine else {}
        refused = {each.uid for each in report.conflicts} if report else ()
        measured = {(each.namespace, each.name): each for each in measurement.pods} if measurement else {}
        seconds = measurement.seconds if measurement else 0
        for uid, resident in entry.pods.items():
            pod, held = resident.pod, listed.get(uid, ())
            if pod.terminating or not pod.node:
                continue
            if pod.placement and uid not in refused and not any(each.cpus for each in held):
                held += tuple(structs.replace(each, devices=()) for each in pod.placement.ways[0].containers)
            seen = measured.get((pod.namespace, pod.name))
            if seen and seen.uid and uid not in (seen.uid, pod.key):
                seen = None  # an earlier pod of that name
            held = tuple(each for each in held if not each.init)
            yield RunningPod(pod, entry, machine, held, _pinned(pod, held, seen), uid in listed, seen, seconds)


def _pinned(pod: Pod, held: tuple[ContainerPlacement, ...], measured: MeasuredPod | None) -> dict[str, CpuSet]:
    """What was measured stands over what was planned, and shows pins that others made."""
    pinned = {each.name: each.cpus for each in held if each.cpus and not each.follows_pool}
    for each in measured.containers if measured else ():
        if allowed := each.allowed:
            limit = next((own.bound_cpus for own in pod.request.containers if own.name == each.name), 0)
            if allowed.bit_count() <= (pinned.pop(each.name, 0).bit_count() or limit):
                pinned[each.name] = allowed
    return pinned
