"""The result of one round of planning."""

from typing import Any

from msgspec import Struct

from numafit.formats.annotations.placement import write_cpusets
from numafit.formats.dra.allocation import write_claims
from numafit.model.outcomes import Changes
from numafit.model.owners import workload_of
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.storage import VolumePick


class PlannedPod(Struct, frozen=True):
    pod: Pod
    node: str | None = None
    placement: Placement = Placement()
    preempts: tuple[str, ...] = ()
    reason: Reason | None = None
    message: str = ""
    turn: int = 0  # grows in the order of decision
    pvcs: tuple[VolumePick, ...] = ()
    moved_from: str = ""  # the node of the pod that it replaces
    completes: bool = False  # before a later stage of its workload, which may then have its room

    @property
    def workload(self) -> str:
        return workload_of(self.pod)

    @property
    def volumes(self) -> dict[str, str]:
        """By claim, the existing volume that the plan gives it."""
        return {pick.claim.name: pick.volume.name for pick in self.pvcs if pick.volume}

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"namespace": self.pod.namespace, "name": self.pod.name, "node": self.node}
        if workload := self.workload:
            entry["workload"] = workload
        if self.moved_from:
            entry["from"] = self.moved_from
        if self.node is None:
            return entry | {"reason": str(self.reason), "message": self.message}
        placement = self.placement
        entry |= write_cpusets(placement)
        if placement.claims:
            entry["claims"] = write_claims(placement.claims)
        if self.volumes:
            entry["volumes"] = self.volumes
        if self.preempts:
            entry["preempts"] = list(self.preempts)
        if self.completes:
            entry["completes"] = True
        if placement.warnings:
            entry["warnings"] = list(placement.warnings)
        return entry


class Plan(Struct, frozen=True):
    pods: tuple[PlannedPod, ...]  # each pod that was pending, in the order of the input
    changes: Changes = Changes()

    @property
    def complete(self) -> bool:
        return all(planned.node for planned in self.pods) and not (self.changes.stuck or self.changes.unplanned)

    def to_dict(self) -> dict[str, Any]:
        return {"pods": [planned.to_dict() for planned in self.pods]} | self.changes.to_dict()
