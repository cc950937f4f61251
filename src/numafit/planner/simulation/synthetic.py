"""The built-in fleet and trace: a made-up cluster that runs inference, training and ordinary services."""

import random

from numafit.formats.trace import Size, TracePod

# CPUs, GiB, GPUs: how many nodes, or how many pods in a hundred.
_NODES = {(32, 128, 0): 6, (64, 256, 0): 8, (64, 256, 2): 10, (48, 384, 4): 6, (96, 384, 8): 15, (128, 1024, 8): 3}
_PODS = {
    (2, 4, 0): 6,
    (6, 24, 0): 8,
    (14, 48, 0): 9,
    (28, 64, 0): 5,
    (3, 8, 1): 20,
    (8, 32, 1): 18,
    (12, 44, 1): 18,
    (20, 72, 1): 7,
    (16, 96, 2): 5,
    (40, 160, 4): 3,
    (80, 320, 8): 1,
}
_TRACE_LENGTH = 5000


def synthetic_nodes() -> list[Size]:
    return [Size(cpus, gib << 10, gpus) for (cpus, gib, gpus), count in _NODES.items() for _ in range(count)]


def synthetic_trace() -> list[TracePod]:
    kinds = random.Random(0).choices(list(_PODS), list(_PODS.values()), k=_TRACE_LENGTH)
    return [TracePod(Size(cpus, gib << 10, gpus)) for cpus, gib, gpus in kinds]
