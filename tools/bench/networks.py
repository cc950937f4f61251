"""1,000 HyperNodes and 100 queues, by CPU time against plain pods on the same fleet without them."""

import copy
import statistics

import yaml

from numafit import Planner
from numafit.formats.config import default_config_text
from tests.support.networks import by_labels, by_pattern, gang, hard, hypernode, parted
from tests.support.sharing import QUEUE, team
from tools.bench import fleet as objects
from tools.bench.stalls import seconds_to_place
from tools.bench.table import target

_HYPERNODES, _PLAIN_PODS, _MEMBERS, _QUEUES = 1000, 4000, 1000, 100
_ROWS, _HALLS = 45, 5  # the HyperNodes of tiers 2 and 3
_MEMBER = {"cpu": 6, "memory": "8Gi", "policy": "single-numa-node"}


def run(options):
    plain, packing = objects.pending_pods(_PLAIN_PODS, "pin"), _packing_config()
    # Each case has its configuration, whether there are HyperNodes, and what arrives.
    rates = {
        "plain pods, under HyperNodes": (None, True, plain),
        "the same, packed by network-topology-aware": (packing, True, plain),
        "the same, in 100 queues with drf and proportion": (
            _packing_config("drf", "proportion"),
            True,
            _in_queues(plain),
        ),
    }
    gangs = {
        "a gang in a hard domain": (None, True, gang(_MEMBERS, hard(3), **_MEMBER)),
        "the same, in subgroups of 8": (packing, True, parted(_MEMBERS // 8, 8, hard(1), outer=hard(3), **_MEMBER)),
        "the same, with a minimum of 1": (None, True, gang(_MEMBERS, hard(3), minimum=1, **_MEMBER)),
    }
    cases = {"plain pods": (None, False, plain)} | rates | gangs
    samples = {name: [] for name in cases}
    for _ in range(options.repeats):
        for name, (config, networked, arriving) in cases.items():
            samples[name].append(seconds_to_place(fleet_planner(options.nodes, config, networked), arriving))
    seconds = {name: statistics.median(each) for name, each in samples.items()}
    print(
        f"\n| {_PLAIN_PODS:,} plain pods or a gang of {_MEMBERS:,}, on {options.nodes:,} nodes | Seconds |\n|---|---|"
    )
    print("\n".join(f"| {name} | {spent:.2f} |" for name, spent in seconds.items()))
    base = seconds["plain pods"]
    return [
        *(target(f"{name}: share of the base rate", base / seconds[name], least=0.7) for name in rates),
        *(target(f"{name}: against the plain pods", seconds[name] / base, most=1) for name in gangs),
    ]


def fleet_planner(nodes, config, networked):
    planner, machines = Planner(config), list(objects.machines(nodes))
    racks = _HYPERNODES - _ROWS - _HALLS
    members = {}
    for index, each in enumerate(machines):
        manifest, rack = objects.node(each), index * racks // nodes
        manifest["metadata"]["labels"]["rack"] = str(rack)
        members.setdefault(rack, []).append(each.name)
        planner.apply(manifest)
        planner.apply(objects.report(each, "pin"))
    for manifest in _tree(members) if networked else ():
        planner.apply(manifest)
    return planner


def _tree(racks):
    """A third of the racks for each kind of selector."""
    for rack, names in racks.items():
        selectors = names, [by_pattern(f"^({'|'.join(names)})$")], [by_labels({"rack": str(rack)})]
        yield hypernode(f"1-{rack}", 1, *selectors[rack % 3])
    for tier, count, below in ((2, _ROWS, len(racks)), (3, _HALLS, _ROWS)):
        for index in range(count):
            children = (f"{tier - 1}-{child}" for child in range(below) if child * count // below == index)
            yield hypernode(f"{tier}-{index}", tier, *children)


def _packing_config(*more):
    config = yaml.safe_load(default_config_text())
    config["tiers"].insert(2, {"plugins": [{"name": "network-topology-aware"}]})
    config["tiers"][0]["plugins"] += [{"name": name} for name in more]
    return config


def _in_queues(pods):
    """Dealt in turn, so the order of the queues changes with every pod."""
    queued = copy.deepcopy(pods)
    for number, each in enumerate(queued):
        each["metadata"]["annotations"] = each["metadata"]["annotations"] | {QUEUE: f"q{number % _QUEUES}"}
    return [*(team(f"q{number}", weight=1 + number % 5) for number in range(_QUEUES)), *queued]
