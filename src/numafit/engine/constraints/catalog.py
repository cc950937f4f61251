"""The storage objects, and what they make of a pod's claims."""

from collections.abc import Iterator
from typing import TypeAlias, TypeVar

from numafit.model.constraints import ClaimUse, VolumeId
from numafit.model.pod import Pod
from numafit.model.storage import (
    CsiDriver,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
)

StorageObject: TypeAlias = (
    PersistentVolume | PersistentVolumeClaim | StorageClass | CsiNode | CsiDriver | StorageCapacity | VolumeAttachment
)
T = TypeVar("T")


def store(shelf: dict[str, T], key: str, value: T, present: bool) -> T | None:
    """Put the value under the key, or take the key away. Returns what was there."""
    old = shelf.pop(key, None)
    if present:
        shelf[key] = value
    return old


class Catalog:
    def __init__(self) -> None:
        self.claims: dict[str, PersistentVolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, CsiDriver] = {}
        self._reserved: dict[str, dict[str, PersistentVolume]] = {}  # by claim, then by name

    def set_volume(self, volume: PersistentVolume, present: bool) -> None:
        if (old := store(self.volumes, volume.name, volume, present)) and old.claim:
            del self._reserved[old.claim][old.name]
            if not self._reserved[old.claim]:
                del self._reserved[old.claim]
        if present and volume.claim:
            self._reserved.setdefault(volume.claim, {})[volume.name] = volume

    def claim(self, pod: Pod, use: ClaimUse) -> PersistentVolumeClaim | None:
        return self.claims.get(f"{pod.namespace}/{use.name}") or implied_claim(pod, use)

    def class_of(self, claim: PersistentVolumeClaim) -> StorageClass | None:
        if claim.spec.storage_class is None and not claim.uid:  # the API server would fill in the newest default
            defaults = (each for each in self.classes.values() if each.default)
            return min(defaults, key=lambda each: (-each.created, each.name), default=None)
        return self.classes.get(claim.spec.storage_class or "")

    def volume_of(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that the claim names, or one reserved for it, which Kubernetes binds without a scheduler."""
        if claim.spec.volume:
            return self.volumes.get(claim.spec.volume)
        return next((volume for volume in self._reserved.get(claim.key, {}).values() if _awaits(volume, claim)), None)

    def claims_of(self, pod: Pod) -> Iterator[tuple[ClaimUse, PersistentVolumeClaim]]:
        return ((use, claim) for use in pod.constraints.claims if (claim := self.claim(pod, use)))

    def late_class(self, claim: PersistentVolumeClaim) -> StorageClass | None:
        """Its class, if the claim waits for a scheduler to choose its volume."""
        found = None if claim.spec.volume else self.class_of(claim)
        return found if found and found.late_binding else None

    def volume_id(self, claim: PersistentVolumeClaim) -> VolumeId | None:
        if volume := self.volumes.get(claim.spec.volume):
            return volume.id
        storage_class = self.class_of(claim)
        return VolumeId(storage_class.driver, f"claim {claim.key}") if storage_class and storage_class.driver else None


def _awaits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    # kube-scheduler sees only the claim's own class. The controller, which a typed claim has yet to meet, sees all.
    in_class = volume.storage_class == claim.spec.storage_class or not claim.uid
    return volume.is_reserved_for(claim) and (not volume.size or (in_class and volume.can_hold(claim.spec)))


def implied_claim(pod: Pod, use: ClaimUse) -> PersistentVolumeClaim | None:
    """The claim that a controller would make for an ephemeral volume, had the pod been stored."""
    if use.template is None or not pod.uid.endswith(pod.key):  # only such a pod has a UID made of its name
        return None
    return PersistentVolumeClaim(pod.namespace, use.name, use.template, bound=bool(use.template.volume))
