"""Picks, among a placement's alternatives, the one for the devices that the kubelet gave. No I/O."""

from collections.abc import Container

from msgspec import structs

from numafit.agent.decide import PodPlacement
from numafit.host.checkpoints import Checkpoints
from numafit.model.alternatives import device_cells, matching
from numafit.model.cpuset import format_list, mask_of


def followed(claim: PodPlacement, checkpoints: Checkpoints, known_cells: Container[int]) -> PodPlacement:
    """The kubelet must have admitted the pod, so that `checkpoints` has all of its devices."""
    units = [
        structs.replace(unit, cells=tuple(cell for cell in unit.cells if cell in known_cells))
        for unit in checkpoints.devices.get(claim.uid, ())
    ]
    running = {each.name for each in claim.alternatives[0].containers if not each.init}
    given = device_cells((each for each in checkpoints.pods.get(claim.uid, ()) if each.name in running), units)
    if units and (found := matching(claim.alternatives, given)):
        return structs.replace(claim, placement=found, unreadable="")
    if not units:
        cause = "the kubelet's device checkpoint does not list it"
    elif cells := format_list(mask_of(cell for _, cells in given for cell in cells)):
        cause = f"the kubelet gave it devices in cells {cells}, for which it has no plan"
    else:
        cause = "the kubelet gave it devices that are in no cell, for which it has no plan"
    if claim.strict:
        return structs.replace(claim, unreadable=f"{cause}; recreate the pod")
    warning = f"pod {claim.key} may run away from its devices: {cause}"
    return structs.replace(claim, placement=claim.alternatives[0], unreadable="", astray=warning)
