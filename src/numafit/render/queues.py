"""The queues, as a table and as data."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from rich.console import RenderableType

from numafit.cycle.explain.queues import QueueView
from numafit.model.resources import PODS, describe_amount, format_amount
from numafit.render.text import Columns, Prose, counted, some_of


def queue_dict(view: QueueView) -> dict[str, Any]:
    """Amounts are quantities, as in a manifest."""
    return msgspec.structs.asdict(view) | {
        "used": quantities(view.used),
        "share": quantities(view.share),
        "limit": quantities(view.limit),
        "over": list(view.over),
        "waiting": msgspec.to_builtins(list(view.waiting)),
    }


def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}


def draw_queues(views: Sequence[QueueView]) -> RenderableType:
    if not views:
        return Prose("There are no queues, and no pod names one.")
    table, depth = Columns(("QUEUE", "RESOURCE", "USED", "SHARE", "LIMIT", "WAITING")), dict[str, int]()
    for view in views:
        depth[view.name] = depth.get(view.parent, -1) + 1
        name = "  " * depth[view.name] + view.name + ("" if view.open else " (closed)")
        jobs = some_of(
            [f"{job.name} ({counted(job.pods, 'pod')})" if job.pods > 1 else job.name for job in view.waiting], 2
        )
        resources = sorted((view.used.keys() | view.share.keys()) - {PODS} | view.limit.keys())
        for resource in resources or [""]:
            used, share, limit = (
                _shown(resource, each) for each in ({resource: 0} | view.used, view.share, view.limit)
            )
            table.add(
                name, resource, (f"{used} (over)", "yellow") if resource in view.over else used, share, limit, jobs
            )
            name = jobs = ""
    return table


def _shown(resource: str, amounts: Mapping[str, int]) -> str:
    return describe_amount(resource, amounts[resource]) if resource and resource in amounts else "-"
