"""The static CPU manager."""

from itertools import accumulate

from numafit.engine.kubelet.hints import Hints
from numafit.engine.kubelet.packing import Packer
from numafit.engine.kubelet.search import CellMask, HintNeed
from numafit.engine.kubelet.spreading import take_spread
from numafit.model.cpuset import CpuSet, ids_of, mask_of, union
from numafit.model.kubelet import KubeletSettings
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import CPU
from numafit.model.topology import Topology

_ODD_SIZE = (
    "the kubelet would reject it (SMTAlignmentError): needs {need}, but gives only whole cores of {detail} threads"
)
_FEW_CORES = "the kubelet would reject it (SMTAlignmentError): needs {need} on whole cores; {available} are free"
_FEW_CPUS = "the kubelet would reject it (UnexpectedAdmissionError): needs {need} of its own; {available} are free"
_HANG = Refusal(
    Reason.KUBELET_HANG,
    "the kubelet would hang: distribute-cpus-across-numa cannot deal out whole cores beside half-reserved ones; "
    "reserve whole cores, or upgrade the kubelet to 1.38",
)


def odd_size(count: int, step: int) -> Refusal | None:
    return Refusal(Reason.KUBELET_SMT, _ODD_SIZE, CPU, count * 1000, detail=str(step)) if count % step else None


class CpuManager:
    def __init__(self, topology: Topology, settings: KubeletSettings) -> None:
        self._settings = settings
        self._packer = packer = Packer(topology, settings)
        self.step = packer.threads if settings.full_pcpus_only else 1  # what a container's count must divide by
        self._cells = [cell.cpus for cell in topology.cells]
        self._with_cpus = mask_of(index for index, cpus in enumerate(self._cells) if cpus)
        largest = list(accumulate(sorted((cpus.bit_count() for cpus in packer.cells), reverse=True)))
        self._widths = [
            next(i for i, total in enumerate(largest, 1) if total >= n)
            for n in range(packer.cpus.bit_count() + 1)
            if largest
        ]
        self._cells_a_socket = len(packer.cells) // len(packer.sockets) if settings.align_by_socket and largest else 0
        self._reach = self._cells
        if settings.align_by_socket:
            self._reach = [union(socket for socket in packer.sockets if socket & cpus) for cpus in self._cells]

        count = min(-(-dict(settings.reserved).get(CPU, 0) // 1000), packer.cpus.bit_count())
        self.reserved = settings.reserved_cpus & topology.online or (count and self._take(packer.cpus, count)) or 0
        self.allocatable = packer.cpus & ~self.reserved
        self._on_unreserved_cores = union(core for core in packer.cores if not core & self.reserved)

    def hints(self, count: int, free: CpuSet, reusable: CpuSet) -> Hints:
        pool = free | reusable
        needs = [HintNeed(count, [(cpus & pool).bit_count() for cpus in self._cells])]
        if reusable:
            homes = [int(cpus & reusable != 0) for cpus in self._cells]
            needs.append(HintNeed(sum(homes), homes))
        width = self._widths[count] if count < len(self._widths) else len(self._packer.cells)
        sockets = -(-width // self._cells_a_socket) if self._cells_a_socket else 0
        return Hints((CPU,), needs, self._with_cpus, width, (), sockets)

    def allocate(self, count: int, free: CpuSet, reusable: CpuSet, cells: CellMask) -> CpuSet | Refusal:
        if self._settings.full_pcpus_only:
            if refusal := odd_size(count, self.step):
                return refusal
            if count > (whole := (free & self._on_unreserved_cores).bit_count()):
                return Refusal(Reason.KUBELET_SMT, _FEW_CORES, CPU, count * 1000, whole * 1000)
        return self.pick(count, free | reusable, cells)

    def pick(self, count: int, pool: CpuSet, cells: CellMask) -> CpuSet | Refusal:
        """As many as possible from the cells, and the rest from anywhere in the pool."""
        if count > pool.bit_count():
            return Refusal(Reason.KUBELET_ALLOCATION, _FEW_CPUS, CPU, count * 1000, pool.bit_count() * 1000)
        aligned = pool & union([self._reach[cell] for cell in ids_of(cells)])
        taken = self._take(aligned, min(count, aligned.bit_count()), cells.bit_count()) if aligned else 0
        if taken is not None and (missing := count - taken.bit_count()):
            rest = self._take(pool & ~taken, missing)
            taken = None if rest is None else taken | rest
        return _HANG if taken is None else taken

    def _take(self, free: CpuSet, count: int, hinted: int = 0) -> CpuSet | None:
        if self._settings.distribute_cpus_across_numa:
            return take_spread(self._packer, self._settings, free, count, hinted)
        return self._packer.take(free, count)
