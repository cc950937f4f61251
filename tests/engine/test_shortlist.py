"""Shortlists on a fleet of unlike nodes, some of which come and go."""

import random
from unittest.mock import patch

import pytest

from numafit.engine.search import search, shortlist
from numafit.engine.search.filters import Filters
from numafit.formats.core.pod import read_pod
from tests.support.manifests import machine, planner_with, pod

TIGHTEST = {"tiers": [{"plugins": [{"name": "numa-aware"}]}, {"plugins": [{"name": "bestfit"}]}]}


def unlike(rng, number):
    sizes = {"cpus": rng.choice((4, 6, 8, 12)), "memory": f"{rng.randint(8, 24)}Gi"}
    return machine(f"node-{number:02}", devices=[0] * (number % 5 == 0), **sizes)


@pytest.mark.parametrize("config", [None, TIGHTEST], ids=["default", "bestfit"])
@pytest.mark.parametrize("seed", range(3))
def test_the_choice_is_that_of_ranking_every_node(seed, config, monkeypatch):
    monkeypatch.setattr(search, "MANY_NODES", 0)
    monkeypatch.setattr(shortlist, "_MOST_CHANGED", 6)
    monkeypatch.setattr(shortlist, "_LEADERS", 4)
    rng = random.Random(seed)
    # The largest node sets the scale of the others' scores.
    fleet = [machine("largest", memory="900Gi"), *(unlike(rng, number) for number in range(60))]
    cluster = planner_with(*fleet, config=config).cluster
    ledger, nodes = cluster.ledger, [entry.node for entry in cluster.ledger.arrays.entries]
    for number in range(150):
        if number % 7 == 0:
            node = rng.choice((nodes[0], rng.choice(nodes)))
            ledger.set_node(node.name, None if ledger.entries[node.name].node else node)
        each = read_pod(pod(f"pod-{number}", *rng.choice(((1, "3Gi"), (3, "1Gi"))), policy="single-numa-node"))
        cluster.apply(each)
        with patch.object(search, "MANY_NODES", 1000):
            expected = search.Search(Filters(ledger, cluster.config, each)).best()
        assert search.Search(Filters(ledger, cluster.config, each)).best() == expected
        ledger.place(each, expected.entry.name, expected.fit.placement)
