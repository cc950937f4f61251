"""Where a pod's claims let it run."""

from collections.abc import Iterator

from numafit.engine.constraints.capacity import Capacities
from numafit.engine.constraints.catalog import Catalog, StorageObject, store
from numafit.engine.constraints.limits import VolumeLimits
from numafit.engine.constraints.table import FilterMask, Mask, NodeTable
from numafit.engine.constraints.usage import VolumeUsage
from numafit.model.constraints import ClaimUse, Operator, Requirement
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.storage import (
    ZONE_LABELS,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
)

_ONE_POD = "couldn't mount persistentvolumeclaim {resource}, which is ReadWriteOncePod and in use by another pod"
_NEEDS_EXISTING = (
    "couldn't get a volume for persistentvolumeclaim {resource}: {detail}, and numafit does not pick among existing "
    "volumes; set the claim's volumeName or a volume's claimRef"
)


def _refusal(template: str, name: str, detail: str = "") -> Refusal:
    return Refusal(Reason.VOLUME, template, name, detail=detail)


class Volumes:
    def __init__(self) -> None:
        self._table = NodeTable(())
        self._catalog, self._limits, self._capacities = Catalog(), VolumeLimits(), Capacities()
        self.usage = VolumeUsage(self._catalog, self._limits)

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self._limits.set_table(table)
        self._capacities.set_table(table)

    def set_object(self, obj: StorageObject, present: bool) -> None:
        match obj:
            case PersistentVolumeClaim():
                self.usage.set_claim(obj, present)
            case PersistentVolume():
                self.usage.set_volume(obj, present)
            case StorageClass():
                self.usage.set_class(obj, present)
            case VolumeAttachment():
                self.usage.set_attachment(obj, present)
            case CsiNode():
                self._limits.set_node(obj, present)
            case CsiDriver():
                store(self._catalog.drivers, obj.name, obj, present)
            case StorageCapacity():
                self._capacities.set_capacity(obj, present)

    def pre_filter(self, pod: Pod) -> Refusal | None:
        """What keeps the pod's claims from being used on any node."""
        for use in pod.constraints.claims:
            if cause := self._unusable(pod, use):
                return _refusal("couldn't mount persistentvolumeclaim {resource}, which {detail}", use.name, cause)
        return None

    def refusals(self, pod: Pod) -> Iterator[FilterMask]:
        claims = list(self._claims(pod))
        for _, claim in claims:
            if claim.spec.one_pod and claim.key in self.usage.users:
                yield Refusal(Reason.VOLUME_CONFLICT, _ONE_POD, claim.name), self._table.every()
        ids = (self._catalog.volume_id(claim) for _, claim in claims)
        yield from self._limits.refusals([*pod.constraints.inline_volumes, *filter(None, ids)])
        for use, claim in claims:
            if volume := self._catalog.volume_of(claim):
                yield from self._reach(volume, zoned=use.template is None)
            elif storage_class := self._catalog.class_of(claim):
                yield from self._provision(claim, storage_class)

    def to_provision(self, pod: Pod) -> tuple[str, ...]:
        return tuple(
            claim.name for _, claim in self._claims(pod) if self._late(claim) and not self._catalog.volume_of(claim)
        )

    def _claims(self, pod: Pod) -> Iterator[tuple[ClaimUse, PersistentVolumeClaim]]:
        return ((use, claim) for use in pod.constraints.claims if (claim := self._catalog.claim(pod, use)))

    def _late(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self._catalog.class_of(claim)
        return storage_class is not None and storage_class.late_binding and not claim.spec.volume

    def _unusable(self, pod: Pod, use: ClaimUse) -> str:
        claim = self._catalog.claim(pod, use)
        if claim is None:
            return "the ephemeral volume controller has yet to create" if use.template else "was not found"
        if claim.lost or (claim.bound and not self._catalog.volume_of(claim)):
            return f"is bound to the missing persistentvolume {claim.spec.volume}"
        if claim.terminating:
            return "is being deleted"
        if use.template and claim.uid and claim.owner_uid != pod.uid:
            return "was not created for this pod"
        if claim.bound or self._late(claim) or (not claim.uid and self._catalog.volume_of(claim)):
            return ""
        if claim.spec.storage_class and not self._catalog.class_of(claim):
            return f"is unbound and names the missing storage class {claim.spec.storage_class}"
        return "is unbound and does not wait for its first consumer"

    def _reach(self, volume: PersistentVolume, zoned: bool) -> Iterator[FilterMask]:
        unmatched = ~self._table.matching(volume.affinity)
        yield _refusal("didn't match the node affinity of persistentvolume {resource}", volume.name), unmatched
        if zoned and volume.zones:
            yield _refusal("weren't in the zone of persistentvolume {resource}", volume.name), self._outside(volume)

    def _outside(self, volume: PersistentVolume) -> Mask:
        """A node with no zone or region label at all is in every zone."""
        labels = self._table.labels
        labelled, outside = self._table.every(False), self._table.every(False)
        for key in ZONE_LABELS:
            labelled |= labels[key].present
        for key, values in volume.zones:
            listed, own, newer = Requirement(key, Operator.IN, values), labels[key], labels[ZONE_LABELS[key]]
            outside |= ~(own.accepted(listed) | (~own.present & newer.accepted(listed)))
        return labelled & outside

    def _provision(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Iterator[FilterMask]:
        table = self._table
        if not storage_class.driver or claim.spec.selects:
            cause = "it selects volumes by label" if storage_class.driver else "its storage class has no provisioner"
            yield _refusal(_NEEDS_EXISTING, claim.name, cause), table.every()
            return
        # Until the volume exists nobody knows how far it reaches, so its first pod's node is the only safe one.
        if chosen := [claim.selected_node] if claim.selected_node else self.usage.users.nodes(claim.key):
            elsewhere = "weren't the node that persistentvolumeclaim {resource} is being provisioned for"
            yield _refusal(elsewhere, claim.name), ~table.named(chosen)
        outside = ~table.matching(storage_class.topologies)
        yield _refusal("weren't in the allowed topologies of storage class {resource}", storage_class.name), outside
        if (driver := self._catalog.drivers.get(storage_class.driver)) and driver.reports_capacity:
            short = self._capacities.largest[storage_class.name] < claim.spec.size
            yield _refusal("didn't have enough free storage for {resource}", f"claim {claim.name}"), short
