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


def is_gpu_driver(name: str) -> bool:
    return name.startswith("gpu.") and "/" not in name


def claimable_gpus(ledger: Ledger, entry: NodeInfo) -> list[Left]:
    """Those that the node's own DRA drivers publish: all of them, and then those that each cell can use."""
    if not ledger.devices.free_by_cell(entry):
        return [Left(0, 0)]
    known = ledger.devices.devices_of(entry)
    gpus = known.hardware & mask_of(at for at, each in enumerate(known.devices) if is_gpu_driver(each.id.driver))
    used, layout = known.use(ledger.devices.holders).used, known.layout
    cells = (layout.in_cell.get(cell, 0) | layout.unplaced for cell in (known.machine.ids if known.machine else ()))
    return [Left((gpus & part & ~used).bit_count(), (gpus & part).bit_count()) for part in (gpus, *cells)]
