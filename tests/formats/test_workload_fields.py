"""The table of fields against what the expanders read."""

from numafit.formats.fields.rules import Handling
from numafit.formats.fields.workloads import LEADER_WORKER_SET, VOLCANO_JOB
from numafit.formats.kinds import kind_of
from numafit.formats.unused_fields import unused_fields
from tests.planner.test_kubevirt import HOOKS, pool, vm, wired
from tests.planner.test_ray_and_sets import UNDER_VOLCANO, every_option, groups, made, ray_job
from tests.support.manifests import planner_with
from tests.support.workloads import obj


def test_a_volcano_job_s_plugins_are_read():
    assert VOLCANO_JOB.rules["spec"].rules["plugins"] is Handling.READ


def test_ray_s_history_server_gets_no_warning():
    for manifest in (obj("ray.io/v1", "RayCluster", "x", **every_option()), ray_job(of=every_option())):
        assert list(unused_fields(manifest, kind_of(manifest))) == []


def test_only_what_reaches_a_group_s_claim_is_honoured():
    claim = LEADER_WORKER_SET.rules["spec"].rules["leaderWorkerTemplate"].rules["volumeClaimTemplates"].rules
    fields = claim["spec"].rules
    written = {"metadata": {"name": "data", "annotations": {"a": "b"}}, "spec": dict.fromkeys(fields, "x")}
    (found,) = made(groups(size=1, volumeClaimTemplates=[written]), "PersistentVolumeClaim").values()
    assert set(found["spec"]) == {name for name, rule in fields.items() if rule is not Handling.HARMLESS}
    assert found["metadata"]["annotations"] == claim["metadata"].rules["annotations"].rules == {}


def test_a_group_s_queue_is_read():
    key = "scheduling.volcano.sh/queue-name"
    assert made(groups({key: "q"}, workerTemplate=UNDER_VOLCANO), "PodGroup", "spec")["x-0-lws"]["queue"] == "q"
    assert LEADER_WORKER_SET.rules["metadata"].rules["annotations"].rules[key] is Handling.READ


def test_a_preset_is_not_passed_over_in_silence():
    preset = obj("kubevirt.io/v1", "VirtualMachineInstancePreset", "small", domain={"cpu": {"cores": 2}})
    assert planner_with(preset).warnings == [
        "VirtualMachineInstancePreset small: a plan does not apply it; write its settings into the machines"
    ]


def test_what_a_launcher_counts_gets_no_warning():
    hooked = vm(annotations={HOOKS: '[{"image": "hook"}]'})
    for manifest in (wired({"multus": {"networkName": "net"}}), vm(launchSecurity={"sev": {}}), hooked):
        assert list(unused_fields(manifest, kind_of(manifest))) == []


def test_a_binding_plugin_gets_one():
    machine = wired(binding={"name": "passt"})
    instance = obj("kubevirt.io/v1", "VirtualMachineInstance", "x", **machine["spec"]["template"]["spec"])
    for manifest in (machine, instance, pool(machine)):
        (warning,) = unused_fields(manifest, kind_of(manifest))
        assert warning.startswith("binding is not honoured")
