import json

import pytest

from numafit import InputError
from numafit.formats.config import default_config, parse_config, read_config
from tests.support.manifests import machine, plan, pod
from tests.support.paths import MANIFESTS

HELM_DEFAULT = b"""
actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - {name: gang, enablePreemptable: false}
  - name: conformance
- plugins:
  - name: overcommit
  - {name: drf, enablePreemptable: false}
  - name: predicates
  - name: proportion
  - name: nodeorder
  - name: binpack
"""


def tiers(*plugins):
    return {"tiers": [{"plugins": list(plugins)}]}


def plugin(name, arguments=None, **flags):
    return {"name": name, "arguments": arguments, **flags}


def test_the_default_has_no_warning():
    assert default_config().warnings == ()


def test_each_plugin_that_we_lack_gives_one_warning_with_what_is_lost():
    config = parse_config(HELM_DEFAULT, "volcano.conf")
    assert [warning.split("'")[1] for warning in config.warnings] == ["conformance"]
    assert config.rules.shared
    assert not config.rules.preempt


def test_the_config_map_may_stand_among_other_objects():
    text = (MANIFESTS / "volcano-scheduler.conf").read_text()
    objects = [{"kind": "Service"}, {"kind": "ConfigMap", "data": {"volcano-scheduler.conf": text}}]
    config = parse_config("\n".join(map(json.dumps, objects)).encode(), "all.json")
    assert [list(level.plugins) for level in config.levels] == [["nodeorder", "numa-aware", "pci"], ["bestfit"]]


SMALL, LARGE = machine("small", cpus=4), machine("large", cpus=16)
NO_ORDER = {"leastrequested.weight": 0, "balancedresource.weight": 0}

# A pod of 6 CPUs fills most of "small", across both cells, or one cell of "large".
RANKINGS = {
    "binpack packs": (tiers(plugin("binpack")), "small"),
    "nodeorder spreads": (tiers(plugin("nodeorder")), "large"),
    "mostrequested packs": (tiers(plugin("nodeorder", NO_ORDER | {"mostrequested.weight": 1})), "small"),
    "numa-aware outweighs binpack": (tiers(plugin("binpack"), plugin("numa-aware")), "large"),
    "binpack outweighs numa-aware": (tiers(plugin("binpack", {"binpack.weight": 5}), plugin("numa-aware")), "small"),
    **{
        f"the weight as {arguments}": (
            tiers(plugin("binpack", {"binpack.weight": 5}), plugin("numa-aware", arguments)),
            "large",
        )
        for arguments in ({"weight": 10}, {"weight": "10"}, {"numa-aware.weight": 10})
    },
    "a plugin can be kept from ranking": (
        tiers(plugin("binpack"), plugin("numa-aware", enableNodeOrder=False)),
        "small",
    ),
    "ordered tiers only break ties": (
        {
            "ranking": "ordered",
            "tiers": [{"plugins": [plugin("binpack")]}, {"plugins": [plugin("numa-aware", {"weight": 100})]}],
        },
        "small",
    ),
}


@pytest.mark.parametrize(("config", "winner"), RANKINGS.values(), ids=list(RANKINGS))
def test_ranking(config, winner):
    assert plan(SMALL, LARGE, pod(cpu=6, bind="cores"), config=config)["pod"]["node"] == winner


def test_policies_hold_under_any_configuration():
    assert plan(SMALL, pod(cpu=6, policy="single-numa-node"), config=tiers(plugin("binpack")))["pod"]["node"] is None


def test_a_predicate_can_be_switched_off_only_if_the_pod_could_still_start():
    term = {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}
    lonely = pod("b", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    config = tiers(plugin("predicates", {"predicate.PodAffinityEnable": False, "predicate.NodePortsEnable": "false"}))
    assert plan(SMALL, pod("a"), lonely)["b"]["node"] is None
    assert plan(SMALL, pod("a"), lonely, config=config)["b"]["node"] == "small"
    assert "NodePorts stays on" in read_config(config).warnings[0]


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (tiers(plugin("numa-awre")), "did you mean numa-aware?"),
        (tiers(plugin("binpack", {"binpack.wieght": 2})), "did you mean binpack.weight?"),
        (tiers() | {"actions": "allocate, reclaim"}, "no plugin gives queues a share"),
    ],
)
def test_warning(config, warning):
    (given,) = read_config(config).warnings
    assert warning in given


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"tier": []}, "did you mean tiers"),
        ({}, "tiers is missing"),
        (tiers() | {"actions": "alocate"}, "did you mean allocate"),
        (tiers(plugin("numa-aware", {"weight": "much"})), r"plugins\[0\] \(numa-aware\): numa-aware.weight is 'much'"),
        (tiers({"name": "gang", "argument": {}}), "did you mean arguments"),
        (tiers({"arguments": {}}), "name is missing"),
    ],
)
def test_error(config, message):
    with pytest.raises(InputError, match=message):
        read_config(config)
