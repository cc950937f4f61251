"""What counts as a GPU, be it a device plugin's resource or a driver's device."""

import re

from numafit.cycle.explain.stock import Left
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.cpuset import mask_of

# Whole units and MIG slices. Shares such as koordinator.sh/gpu-core or aliyun.com/gpu-mem are other units.
_RESOURCE = re.compile(r".*/(gpu|gpu\.shared|mig-.*)|gpu\.intel\.com/(i915|xe)")


def is_gpu(resource: str) -> bool:
    return _RESOURCE.fullmatch(resource) is not None


def claimable_gpus(ledger: Ledger, entry: NodeInfo) -> Left:
    """Those that the node's own DRA drivers publish."""
    if not ledger.devices.free_by_cell(entry):
        return Left(0, 0)
    known = ledger.devices.devices_of(entry)
    gpus = known.hardware & mask_of(at for at, each in enumerate(known.devices) if each.id.driver.startswith("gpu."))
    return Left((gpus & ~known.use(ledger.devices.holders).used).bit_count(), gpus.bit_count())
