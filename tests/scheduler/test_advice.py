"""Advice and warnings that need a cluster: real controllers bring pods back, and the API server stores what is bad."""

import json

from tests.support.commands import invoke
from tests.support.live import STRICT, manifest, placement_of, pod, topology


def explained(live, name):
    return json.loads(invoke("explain", name, "--kubeconfig", live.plane.kubeconfig, "-o", "json").stdout)


def test_a_move_works_with_the_real_controller(live):
    live.add_machine()
    live.start()
    controllers = live.plane.start_controller_manager("replicaset")
    try:
        template = pod("", 2, labels={"app": "a"})
        spec = {
            "selector": {"matchLabels": {"app": "a"}},
            "template": {key: template[key] for key in ("metadata", "spec")},
        }
        live.create(manifest("apps/v1", "ReplicaSet", "a", spec=spec))
        (old,) = live.wait_for(lambda: [each for each in live.pods() if placement_of(each)])
        live.create(pod("filler", 5))
        live.bound("filler")
        live.create(pod("b", 5))
        live.bound("b")
        live.api.delete(pod("filler"))
        live.create(pod("p", 7))
        live.refused("p")

        remedy = explained(live, "p")["remedies"][-1]
        assert remedy["text"] == f"Move {old['metadata']['name']} by deleting it"
        assert explained(live, "rs/a")["name"] == old["metadata"]["name"]
        live.api.delete(old)
        assert placement_of(live.bound("p"))["cells"] == remedy["cells"]
        (new,) = live.wait_for(lambda: [each for each in live.pods(labelSelector="app=a") if placement_of(each)])
        assert placement_of(new)["cells"] == remedy["moves"][0]["toCells"] != placement_of(old)["cells"]
    finally:
        controllers.stop()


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
    live.create(pod("p", annotations=STRICT | {"volcano.sh/task-priority": "3"}))
    assert "volcano.sh/task-priority is not honoured" in live.event("p", "PlacementWarning")["note"]
    assert "spec.affinity is not honoured" in live.event("q", "FieldNotHonoured")["note"]
    assert "Queue q: spec.affinity is not honoured" in replica.process.log
