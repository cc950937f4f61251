"""A placement as others may see it."""

from msgspec import structs

from numafit.engine.fit.terms import following_pool
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import Placement


def published(entry: NodeInfo, placement: Placement | None) -> Placement:
    """Without the CPU and device ids that were made up for a node that reports only counts."""
    if placement is None:
        return Placement()
    if not (entry.report and entry.report.counts_only):
        return placement
    containers = tuple(structs.replace(container, cpus=0, devices=()) for container in placement.containers)
    return structs.replace(placement, containers=containers)


def as_it_stands(entry: NodeInfo, placement: Placement) -> Placement:
    """With the CPUs that it shares as they are now, since exclusive pods take from them and give back."""
    if not ((placement.pool_cells or placement.terms.borrows) and (state := entry.state)):
        return placement
    alternatives = tuple(as_it_stands(entry, each) for each in placement.alternatives)
    return structs.replace(following_pool(state, placement), alternatives=alternatives)
