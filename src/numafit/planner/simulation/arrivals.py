"""The order in which a trace's pods come and go."""

import heapq
import math
import random
from collections.abc import Sequence

from msgspec import Struct

from numafit.formats.trace import Size, TracePod
from numafit.model.pod import Pod


class Arrival(Struct, frozen=True):
    size: Size
    demand: float  # for the busiest resource, as a share of the fleet, if this and every earlier pod were placed
    departed: tuple[int, ...] = ()  # the earlier arrivals that end just before it, by index
    pod: Pod | None = None


def shuffled(pods: Sequence[TracePod], total: Size, demand: float, seed: int, rounds: int = 1) -> list[Arrival]:
    """Pods that never leave, until they ask for `demand` of the fleet or each has come `rounds` times."""
    order, load, arrivals, rng = list(pods), _Load(total), [], random.Random(seed)
    for _ in range(rounds):
        rng.shuffle(order)
        for pod in order:
            arrivals.append(Arrival(pod.size, load.add(pod.size, 1), pod=pod.pod))
            if arrivals[-1].demand >= demand:
                return arrivals
    return arrivals


def as_recorded(pods: Sequence[TracePod], total: Size) -> list[Arrival]:
    load = _Load(total)
    arrivals: list[Arrival] = []
    ends: list[tuple[float, int]] = []
    for pod in sorted(pods, key=lambda pod: pod.created):
        departed = []
        while ends and ends[0][0] <= pod.created:
            departed.append(heapq.heappop(ends)[1])
            load.add(arrivals[departed[-1]].size, -1)
        heapq.heappush(ends, (pod.deleted, len(arrivals)))
        arrivals.append(Arrival(pod.size, load.add(pod.size, 1), tuple(departed)))
    return arrivals


def has_departures(pods: Sequence[TracePod]) -> bool:
    return any(pod.deleted < math.inf for pod in pods)


def lp_bound(arrivals: Sequence[Arrival]) -> int:
    """How many pods come before a refusal that no scheduler could avoid, even one that could cut pods up."""
    return next((index for index, arrival in enumerate(arrivals) if arrival.demand > 1), len(arrivals))


class _Load:
    def __init__(self, total: Size) -> None:
        self._total = total
        self._cpus, self._memory, self._gpus = 0.0, 0, 0

    def add(self, size: Size, sign: int) -> float:
        self._cpus += sign * size.cpus
        self._memory += sign * size.memory_mib
        self._gpus += sign * size.gpus
        total = self._total
        return max(self._cpus / total.cpus, self._memory / total.memory_mib, self._gpus / max(1, total.gpus))
