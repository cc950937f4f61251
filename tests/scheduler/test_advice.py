"""Advice and warnings that need a cluster, whose API server stores what is bad."""

import json

from tests.support.commands import invoke
from tests.support.live import STRICT, manifest, pod, topology


def explained(live, name):
    return json.loads(invoke("explain", name, "--kubeconfig", live.plane.kubeconfig, "-o", "json").stdout)


def test_an_unreadable_report_is_named_as_the_cause(live):
    live.add_machine()
    cells = topology("m")["spec"]["cells"]
    live.api.patch(topology("m"), {"spec": {"cells": [cells[0], cells[1] | {"cpus": "0-15"}]}})
    live.start()
    live.create(pod("p"))
    live.refused("p", "its topology report cannot be read (NodeTopology m: spec.cells")
    assert "cannot be read" in explained(live, "p")["message"]
    live.api.patch(topology("m"), {"spec": {"cells": cells}})
    live.bound("p")


def test_a_field_that_is_not_honoured_gets_an_event(live):
    live.add_machine()
    replica = live.start()
    live.create(
        manifest("scheduling.volcano.sh/v1beta1", "Queue", "q", spec={"extendClusters": [], "affinity": {"a": 1}})
    )
    live.create(pod("p", annotations=STRICT | {"volcano.sh/cooldown-time": "3m"}))
    assert "volcano.sh/cooldown-time is not honoured" in live.event("p", "PlacementWarning")["note"]
    assert "spec.affinity is not honoured" in live.event("q", "FieldNotHonoured")["note"]
    assert "Queue q: spec.affinity is not honoured" in replica.process.log
