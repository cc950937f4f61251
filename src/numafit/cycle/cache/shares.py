"""What each queue may use and what it deserves, worked out from the queues, their demand and the cluster's size."""

import math
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import TypeAlias

from numafit.engine.plugins.rules import Sharing
from numafit.model.batch import ROOT_QUEUE, Queue

ByQueue: TypeAlias = dict[str, dict[str, int]]
"""By queue and resource."""


def ancestry(queues: Mapping[str, Queue], name: str) -> tuple[str, ...]:
    """The queue, its parent and so on, and last the root. A circle of parents is cut where it closes."""
    chain = {name: None}
    while (queue := queues.get(name)) and (name := queue.parent or ROOT_QUEUE) not in chain:
        chain[name] = None
    return *(each for each in chain if each != ROOT_QUEUE), ROOT_QUEUE


def ceilings(queues: Mapping[str, Queue], total: Mapping[str, int], sharing: Sharing) -> ByQueue:
    """What the guarantees of other queues leave each, for the resources that have any."""
    children: dict[str, list[Queue]] = defaultdict(list)
    for queue in queues.values():
        if queue.name != ROOT_QUEUE:
            children[ancestry(queues, queue.name)[1] if sharing.nested else ROOT_QUEUE].append(queue)
    found: ByQueue = {}
    parents = [(ROOT_QUEUE, {name: total[name] for name in total if name in _guaranteed(queues)})]
    for parent, room in parents:
        if parent in queues:
            room = room | {name: min(room[name], most) for name, most in queues[parent].capability if name in room}
        family = children.pop(parent, [])
        kept = {name: sum(dict(child.guarantee).get(name, 0) for child in family) for name in room}
        for child in family:
            own = dict(child.guarantee)
            found[child.name] = {name: max(0, room[name] - kept[name]) + own.get(name, 0) for name in room}
            parents.append((child.name, found[child.name]))
    return found


def _guaranteed(queues: Mapping[str, Queue]) -> set[str]:
    return {name for queue in queues.values() for name, _ in queue.guarantee}


def as_written(queues: Mapping[str, Queue], limits: ByQueue) -> ByQueue:
    """`capacity`: its `deserved`, within its limit and at least its guarantee."""
    found: ByQueue = {}
    for key, queue in queues.items():
        found[key] = {name: min(amount, limits[key].get(name, amount)) for name, amount in queue.deserved}
        found[key] |= {name: max(amount, found[key].get(name, 0)) for name, amount in queue.guarantee}
    return found


def by_weight(queues: Mapping[str, Queue], limits: ByQueue, demand: ByQueue, total: Mapping[str, int]) -> ByQueue:
    """`proportion`: what a queue does not ask for, or may not have, goes to the others."""
    found: ByQueue = {key: {} for key in queues}
    # A parent's guarantee is its children's.
    parents = {queue.parent for queue in queues.values()} | {ROOT_QUEUE}
    sharers = {key: queue for key, queue in sorted(queues.items()) if demand.get(key) or key not in parents}
    for name in {name for asked in demand.values() for name in asked} | _guaranteed(sharers):
        claims = {}
        for key, queue in sharers.items():
            least, asked = dict(queue.guarantee).get(name, 0), demand.get(key, {}).get(name, 0)
            if name in total and (least or asked):
                claims[key] = queue.weight, least, max(least, min(asked, limits[key].get(name, asked)))
        for key, amount in _water_fill(claims, total.get(name, 0)).items():
            found[key][name] = amount
    return found


def _water_fill(claims: Mapping[str, tuple[int, int, int]], total: int) -> dict[str, int]:
    """Each gets its weight times one level, held between its least and its most. Claims are (weight, least, most)."""
    if sum(most for *_, most in claims.values()) <= total:
        return {key: most for key, (*_, most) in claims.items()}
    scale = math.lcm(*(weight for weight, *_ in claims.values()))  # so that every bend is at a whole number
    bends = [(least * scale // weight, weight, -least) for weight, least, _ in claims.values()]
    bends += [(most * scale // weight, -weight, most) for weight, _, most in claims.values()]
    fixed, slope = sum(least for _, least, _ in claims.values()), 0
    for at, weight, amount in sorted(bends):
        if fixed * scale + slope * at >= total * scale:
            break
        fixed, slope = fixed + amount, slope + weight
    level = Fraction(total - fixed, slope) if slope else Fraction(0)
    parts = {
        key: divmod(
            min(max(weight * level.numerator, least * level.denominator), most * level.denominator), level.denominator
        )
        for key, (weight, least, most) in claims.items()
    }
    # Two thirds of a GPU are of use to nobody, so the units that rounding leaves go to the largest remainders.
    left = max(0, total - sum(whole for whole, _ in parts.values()))
    lucky = set(sorted(parts, key=lambda key: -parts[key][1])[:left])
    return {key: whole + (key in lucky and rest > 0) for key, (whole, rest) in parts.items()}
