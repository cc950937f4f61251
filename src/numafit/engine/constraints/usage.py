"""Which nodes use each claim, and so which volumes count against their limits."""

from collections.abc import Iterable

from numafit.engine.constraints.catalog import Catalog, implied_claim, store
from numafit.engine.constraints.limits import VolumeLimits
from numafit.engine.constraints.node_counts import NodeCounts
from numafit.model.constraints import VolumeId
from numafit.model.pod import Pod
from numafit.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment


class VolumeUsage:
    """A claim's volume changes as objects arrive, in any order, so each change moves the counts that rest on it."""

    def __init__(self, catalog: Catalog, limits: VolumeLimits) -> None:
        self._catalog, self._limits = catalog, limits
        self.users: NodeCounts[str] = NodeCounts()  # by claim
        self._implied: dict[str, PersistentVolumeClaim] = {}
        self._counted_as: dict[str, VolumeId | None] = {}  # for every claim in use
        self._claims_of: dict[str, set[str]] = {}  # by volume name
        self._attachments: dict[str, VolumeAttachment] = {}
        self._attachments_of: dict[str, set[str]] = {}  # by volume name

    def count(self, pod: Pod, node: str, change: int) -> None:
        for inline in pod.constraints.inline_volumes:
            self._limits.mount(inline, node, change)
        for use in pod.constraints.claims:
            key = f"{pod.namespace}/{use.name}"
            if key not in self._counted_as:
                if implied := implied_claim(pod, use):
                    self._implied[key] = implied
                self._counted_as[key] = self._resolve(key)
            self.users.add(key, node, change)
            if volume := self._counted_as[key]:
                self._limits.mount(volume, node, change)
            if key not in self.users:
                del self._counted_as[key]
                self._implied.pop(key, None)

    def set_claim(self, claim: PersistentVolumeClaim, present: bool) -> None:
        if old := store(self._catalog.claims, claim.key, claim, present):
            _unlink(self._claims_of, old.spec.volume, old.key)
        if present:
            self._claims_of.setdefault(claim.spec.volume, set()).add(claim.key)
        self._recount([claim.key])

    def set_volume(self, volume: PersistentVolume, present: bool) -> None:
        attachments = [self._attachments[name] for name in self._attachments_of.get(volume.name, ())]
        for attachment in attachments:
            self._attach(attachment, -1)
        self._catalog.set_volume(volume, present)
        for attachment in attachments:
            self._attach(attachment, 1)
        self._recount(self._claims_of.get(volume.name, ()))

    def set_class(self, storage_class: StorageClass, present: bool) -> None:
        store(self._catalog.classes, storage_class.name, storage_class, present)
        self._recount(self._counted_as)

    def set_attachment(self, attachment: VolumeAttachment, present: bool) -> None:
        if old := store(self._attachments, attachment.name, attachment, present):
            _unlink(self._attachments_of, old.volume, old.name)
            self._attach(old, -1)
        if present:
            self._attachments_of.setdefault(attachment.volume, set()).add(attachment.name)
            self._attach(attachment, 1)

    def _attach(self, attachment: VolumeAttachment, change: int) -> None:
        if (volume := self._catalog.volumes.get(attachment.volume)) and volume.id:
            self._limits.attach(VolumeId(attachment.driver, volume.id.handle), attachment.node, change)

    def _resolve(self, key: str) -> VolumeId | None:
        claim = self._catalog.claims.get(key) or self._implied.get(key)
        return self._catalog.volume_id(claim) if claim else None

    def _recount(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self._counted_as and (new := self._resolve(key)) != (old := self._counted_as[key]):
                self._counted_as[key] = new
                for node, users in self.users.nodes(key).items():
                    if old:
                        self._limits.mount(old, node, -users)
                    if new:
                        self._limits.mount(new, node, users)


def _unlink(links: dict[str, set[str]], volume: str, name: str) -> None:
    links[volume].remove(name)
    if not links[volume]:
        del links[volume]
