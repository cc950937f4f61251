"""The volumes that placed and nominated pods have picked for their late-binding claims."""

from collections.abc import Iterable

from msgspec import structs

from numafit.engine.constraints.catalog import Catalog
from numafit.engine.constraints.free_volumes import FreeVolumes
from numafit.engine.constraints.node_counts import bump
from numafit.model.constraints import ClaimSpec
from numafit.model.node import Node
from numafit.model.pod import Pod
from numafit.model.storage import PersistentVolume, PersistentVolumeClaim, VolumePick


class VolumePicks:
    """A pick keeps its volume from other claims until its own is bound, or the last pod that shares it lets go."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.free = FreeVolumes()
        self._by_pod: dict[str, tuple[VolumePick, ...]] = {}  # by UID
        self._by_claim: dict[str, dict[str, VolumePick]] = {}  # by key, then by the UID of each pod that shares it
        self._taken: dict[str, int] = {}  # by volume: the picks and bound claims that name it

    def of(self, uid: str) -> tuple[VolumePick, ...]:
        return self._by_pod.get(uid, ())

    def volume_of(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The one that it names, that is reserved for it, or that another pod has picked for it."""
        return self._catalog.volume_of(claim) or next((pick.volume for pick in self._picks_for(claim)), None)

    def mounted_by(self, pod: Pod) -> dict[str, str]:
        """By claim, the volume that it has or is about to get."""
        found = ((claim, self.volume_of(claim)) for _, claim in self._catalog.claims_of(pod))
        # A plan makes up a volume, named by the claim's key, where the files lack its class.
        return {claim.name: volume.name for claim, volume in found if volume and volume.name != claim.key}

    def choosing(self, claims: Iterable[PersistentVolumeClaim]) -> dict[str, ClaimSpec]:
        """By key, those that may take any free volume, in the order in which they choose: the smallest first."""
        return {
            claim.key: structs.replace(claim.spec, storage_class=late.name)
            for claim in sorted(claims, key=lambda claim: claim.spec.size)
            if (late := self._catalog.late_class(claim))
            and not (claim.selected_node or self._picks_for(claim) or self._catalog.volume_of(claim))
        }

    def choose(self, pod: Pod, node: Node) -> tuple[VolumePick, ...]:
        """One for each late-binding claim that is not bound yet."""
        claims = {claim.key: claim for _, claim in self._catalog.claims_of(pod) if self._catalog.late_class(claim)}
        choosing = self.choosing(claims.values())
        found = dict(zip(choosing, self.free.match(tuple(choosing.values()), node), strict=True))
        return tuple(VolumePick(claim, node, found.get(key) or self.volume_of(claim)) for key, claim in claims.items())

    def hold(self, uid: str, picks: tuple[VolumePick, ...]) -> None:
        """In place of what the pod held."""
        for pick in self._by_pod.pop(uid, ()):
            self._count(pick, self._catalog.claims.get(key := pick.claim.key), -1)
            del self._by_claim[key][uid]
            if not self._by_claim[key]:
                del self._by_claim[key]
        for pick in picks:
            self._count(pick, self._catalog.claims.get(pick.claim.key), 1)
            self._by_claim.setdefault(pick.claim.key, {})[uid] = pick
        if picks:
            self._by_pod[uid] = picks

    def claim_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        picks = self._by_claim.get(either.key, {}).values() if (either := new or old) else ()
        for claim, change in ((new, 1), (old, -1)):
            # A bound claim can be seen before its volume's claimRef, and a typed volume never gets one.
            if claim and claim.bound:
                self._take(claim.spec.volume, change)
            for pick in picks:
                self._count(pick, claim, change)

    def volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for volume, change in ((old, -1), (new, 1)):
            if volume:
                self.free.count_size(volume, change)
                self.free.set_free(volume, change > 0 and self._is_free(volume))

    def _picks_for(self, claim: PersistentVolumeClaim) -> list[VolumePick]:
        return [pick for pick in self._by_claim.get(claim.key, {}).values() if _stands(pick, claim)]

    def _count(self, pick: VolumePick, claim: PersistentVolumeClaim | None, change: int) -> None:
        if pick.volume and _stands(pick, claim or pick.claim):
            self._take(pick.volume.name, change)

    def _take(self, name: str, change: int) -> None:
        bump(self._taken, name, change)
        if volume := self._catalog.volumes.get(name):
            self.free.set_free(volume, self._is_free(volume))

    def _is_free(self, volume: PersistentVolume) -> bool:
        return volume.available and not volume.claim and volume.name not in self._taken


def _stands(pick: VolumePick, claim: PersistentVolumeClaim) -> bool:
    return claim.uid == pick.claim.uid and not claim.bound
