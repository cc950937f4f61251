"""Say why the topology manager or the memory manager would reject a pod."""

from collections.abc import Sequence

from numafit.engine.kubelet.books import MemoryBooks
from numafit.engine.kubelet.hints import Hints
from numafit.engine.kubelet.search import HintNeed
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import CPU, Amounts


def rejected(
    reason: Reason, why: str, resource: str = "", needed: int = 0, available: int = 0, detail: str = ""
) -> Refusal:
    scale = 1000 if resource == CPU else 1
    template = f"the kubelet would reject it ({reason}): {why}"
    return Refusal(reason, template, resource, needed * scale, available * scale, detail)


def misaligned(resources: Sequence[Hints], one_cell: bool) -> Refusal:
    reason = Reason.KUBELET_TOPOLOGY
    for hints in resources:
        width = 1 if one_cell else hints.width
        for resource, need in zip(hints.resources, hints.needs, strict=False):
            if (best := _most(need, width)) < need.amount:
                return _short(reason, resource, need.amount, best, width)
    if len({hints.width for hints in resources}) > 1:
        widths = ", ".join(f"{hints.resources[0]} {hints.width}" for hints in resources)
        return rejected(reason, "its resources need different numbers of cells ({detail})", detail=widths)
    for hints in resources:
        if hints.width == 1 and not hints.single_cells() and len(hints.needs) > len(hints.resources):
            need, homes = hints.needs[0], hints.needs[1].gains()
            best = max(gain if home else 0 for gain, home in zip(need.gains(), homes, strict=True))
            why = "needs {need} in the cell of its init container, which has {available}"
            return rejected(reason, why, hints.resources[0], need.amount, best)
    names = " and ".join(resource for hints in resources for resource in hints.resources)
    where = "no cell has" if resources[0].width == 1 else "no smallest set of cells has"
    return rejected(reason, where + " its {detail} free together", detail=names)


def no_memory(books: MemoryBooks, wanted: Amounts, one_cell: bool) -> Refusal:
    reason = Reason.KUBELET_ALLOCATION
    for resource, size in wanted:
        free = books.free(resource)
        if sum(free) < size:
            return rejected(reason, "needs {need}; the cells have {available} in all", resource, size, sum(free))
        if one_cell and max(free) < size:
            return _short(reason, resource, size, max(free), 1)
    resource, size = max(wanted, key=lambda item: item[1] / max(books.free(item[0])))
    why = "needs {need} in cells that its memory manager may combine, given the pods already there"
    return rejected(reason, why, resource, size)


def _most(need: HintNeed, width: int) -> int:
    return sum(sorted(need.gains())[-width:])


def _short(reason: Reason, resource: str, needed: int, available: int, width: int) -> Refusal:
    if width == 1:
        return rejected(reason, "needs {need} in one cell; the best cell has {available}", resource, needed, available)
    why = "needs {need} in {detail} cells; the best {detail} have {available}"
    return rejected(reason, why, resource, needed, available, str(width))
