"""Where a pod's claims let it run."""

from collections.abc import Iterator

from numafit.engine.constraints.capacity import Capacities
from numafit.engine.constraints.catalog import Catalog, StorageObject, store
from numafit.engine.constraints.limits import VolumeLimits
from numafit.engine.constraints.picks import VolumePicks
from numafit.engine.constraints.table import FilterMask, Mask, NodeTable
from numafit.engine.constraints.usage import VolumeUsage
from numafit.model.constraints import FILESYSTEM, ClaimSpec, ClaimUse, Operator, Requirement
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import format_bytes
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
_NONE_FREE = "didn't have a free persistentvolume for claim {resource} ({detail})"


def _refusal(template: str, name: str, detail: str = "") -> Refusal:
    return Refusal(Reason.VOLUME, template, name, detail=detail)


def _needs(spec: ClaimSpec, storage_class: StorageClass) -> str:
    needs = [f"class {storage_class.name}", f"at least {format_bytes(spec.size)}", *sorted(spec.access_modes)]
    needs += [f"volumeMode {spec.volume_mode}"] * (spec.volume_mode != FILESYSTEM)
    needs += [f"attributes class {spec.attributes_class}"] * bool(spec.attributes_class)
    needs += ["labels that match its selector"] * bool(spec.selector.requirements)
    return ", ".join(needs)


class Volumes:
    def __init__(self) -> None:
        self._table = NodeTable(())
        self._catalog, self._limits, self._capacities = Catalog(), VolumeLimits(), Capacities()
        self.usage = VolumeUsage(self._catalog, self._limits)
        self.picks = VolumePicks(self._catalog)

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self._limits.set_table(table)
        self._capacities.set_table(table)
        self.picks.free.set_table(table)

    def set_object(self, obj: StorageObject, present: bool) -> None:
        match obj:
            case PersistentVolumeClaim():
                old = self._catalog.claims.get(obj.key)
                self.usage.set_claim(obj, present)
                self.picks.claim_changed(old, obj if present else None)
            case PersistentVolume():
                before = self._catalog.volumes.get(obj.name)
                self.usage.set_volume(obj, present)
                self.picks.volume_changed(before, obj if present else None)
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
        claims = list(self._catalog.claims_of(pod))
        for _, claim in claims:
            if claim.spec.one_pod and claim.key in self.usage.users:
                yield Refusal(Reason.VOLUME_CONFLICT, _ONE_POD, claim.name), self._table.every()
        ids = (self._catalog.volume_id(claim) for _, claim in claims)
        yield from self._limits.refusals([*pod.constraints.inline_volumes, *filter(None, ids)])
        choosing = self.picks.choosing(claim for _, claim in claims)
        served = dict(zip(choosing, self.picks.free.served(tuple(choosing.values())), strict=True))
        for use, claim in claims:
            late = self._catalog.late_class(claim)
            if volume := self.picks.volume_of(claim):
                yield from self._reach(volume, zoned=use.template is None and not late)
            elif late:
                yield from self._unbound(claim, late, served.get(claim.key))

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
        if claim.bound or self._catalog.late_class(claim) or (not claim.uid and self._catalog.volume_of(claim)):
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

    def _unbound(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, served: Mask | None
    ) -> Iterator[FilterMask]:
        """`served` has the nodes where it gets an existing volume."""
        table = self._table
        # Until the volume exists nobody knows how far it reaches, so its first pod's node is the only safe one.
        if chosen := [claim.selected_node] if claim.selected_node else self.usage.users.nodes(claim.key):
            elsewhere = "weren't the node that persistentvolumeclaim {resource} is being provisioned for"
            yield _refusal(elsewhere, claim.name), ~table.named(chosen)
        for refusal, nodes in self._provision(claim, storage_class):
            yield refusal, nodes if served is None else nodes & ~served

    def _provision(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Iterator[FilterMask]:
        if not storage_class.driver:
            yield _refusal(_NONE_FREE, claim.name, _needs(claim.spec, storage_class)), self._table.every()
            return
        outside = ~self._table.matching(storage_class.topologies)
        yield _refusal("weren't in the allowed topologies of storage class {resource}", storage_class.name), outside
        if (driver := self._catalog.drivers.get(storage_class.driver)) and driver.reports_capacity:
            short = self._capacities.largest[storage_class.name] < claim.spec.size
            yield _refusal("didn't have enough free storage for {resource}", f"claim {claim.name}"), short
