import json

import yaml

from tests.support.commands import invoke
from tests.support.live import manifest, pod
from tests.support.sharing import PROPORTION, QUEUE, team

VOLCANO = "scheduling.volcano.sh/v1beta1"


def member(queue, number):
    return pod(f"{queue}-{number}", 2, annotations={QUEUE: queue}, terminationGracePeriodSeconds=0)


def test_a_queue_takes_its_share_back_and_everything_shows_it(live, tmp_path):
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(PROPORTION))
    live.api.delete_all(VOLCANO, "Queue")
    live.add_machine(cell_cpus=9)
    first, second = live.create(team("a", weight=1), team("b", weight=3))
    replica = live.start("--config", str(config))
    live.create(*(member("a", number) for number in range(8)))
    assert all(live.bound(f"a-{number}") for number in range(8))

    live.create(*(member("b", number) for number in range(8)))

    def allocated():
        return [live.api.get(queue).get("status", {}).get("allocated", {}).get("cpu") for queue in (first, second)]

    live.wait_for(lambda: allocated() == ["4", "12"], "both queues to report their share")
    live.wait_for(lambda: len(live.pending()) == 2, "b's other pods to wait")
    assert replica.metric("numafit_removed_pods_total", cause="reclaimed") == 6
    assert replica.metric("numafit_queue_share", queue="b", resource="cpu") == 12
    assert replica.metric("numafit_queue_waiting_jobs", queue="b") == 2
    assert "the share of queue b has 0 left" in str(live.refused("b-7", "share"))

    flags = "--kubeconfig", str(live.plane.kubeconfig), "--config", str(config), "-o", "json"
    queues = {each["name"]: each for each in json.loads(invoke("queues", *flags).stdout)["queues"]}
    assert [job["name"] for job in queues["b"]["waiting"]] == ["b-6", "b-7"]
    assert json.loads(invoke("explain", "b-7", *flags).stdout)["queue"]["ahead"] == ["default/b-6"]


def test_an_elastic_quota_limits_its_namespace(live):
    live.add_machine(cell_cpus=8)
    (quota,) = live.create(manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "team", spec={"max": {"cpu": 3}}))
    live.start()
    live.create(pod("first", 2))
    live.bound("first")
    live.create(pod("second", 2))
    live.refused("second", "the capability of queue quota/default/team has 1 left")
    live.api.delete(quota)
    assert live.bound("second")
