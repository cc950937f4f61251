"""Configurations and manifests for queues that share a cluster."""

from collections import Counter

from tests.support.manifests import GPU, machine, node, pod

QUEUE = "scheduling.volcano.sh/queue-name"


def sharing(*plugins, actions="enqueue, allocate, preempt, reclaim"):
    """Each plugin is a name, or its whole entry."""
    entries = [{"name": each} if isinstance(each, str) else each for each in ("priority", "gang", *plugins)]
    return {"actions": actions, "tiers": [{"plugins": entries}]}


PROPORTION, CAPACITY = sharing("drf", "proportion"), sharing("drf", "capacity")
NESTED = sharing({"name": "capacity", "enableHierarchy": True})


def team(name, *, guarantee=None, **spec):
    """A Queue. `capability`, `deserved` and `guarantee` may be a number of GPUs."""
    spec |= {} if guarantee is None else {"guarantee": {"resource": _gpus(guarantee)}}
    spec |= {key: _gpus(spec[key]) for key in ("capability", "deserved") if key in spec}
    return {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def _gpus(amount):
    return amount if isinstance(amount, dict) else {GPU: amount}


def gpu_nodes(count=2):
    """Each has two cells of 4 GPUs, under a kubelet that aligns them."""
    names = [f"n{number}" for number in range(count)]
    report = {
        "cpus": 16,
        "devices": [0] * 4 + [1] * 4,
        "topologyManagerPolicy": "best-effort",
        "reservedSystemCPUs": "0",
    }
    return [each for name in names for each in (node(name, cpu=31, **{GPU: 8}), machine(name, **report))]


def work(queue, count, gpus=1, *, prefix=None, annotations=None, **more):
    marks = {QUEUE: queue} | (annotations or {})
    return [pod(f"{prefix or queue}-{n}", "100m", gpus=gpus, annotations=marks, **more) for n in range(count)]


def gpus_held(cluster):
    """By queue."""
    held = Counter()
    for uid in cluster.ledger.node_of:
        held[cluster.pods[uid].queue] += dict(cluster.pods[uid].request.total).get(GPU, 0)
    return dict(+held)
