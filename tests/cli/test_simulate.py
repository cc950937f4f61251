import json

import pytest

from numafit.model.errors import InputError
from tests.support.commands import data, invoke, prose, run
from tests.support.manifests import STATIC, machine
from tests.support.workloads import nodes, stored_pod, workload

NAMES = ["topology-blind", "volcano", "nova-pci", "best-fit", "numafit"]
ONE_NODE = "cpu_milli,memory_mib,gpu\n32000,65536,2\n"  # two cells of 16 CPUs and a GPU


@pytest.fixture
def files(tmp_path):
    def write(*pods, nodes=ONE_NODE):
        """Each pod is its CPUs and GPUs, then perhaps its start and end."""
        rows = (",".join(map(str, (1024, cpus * 1000, *rest))) for cpus, *rest in pods)
        (tmp_path / "pods.csv").write_text("\n".join(["memory_mib,cpu_milli,gpu,created_s,deleted_s", *rows]))
        (tmp_path / "nodes.csv").write_text(nodes)
        return "simulate", "--trace", tmp_path / "pods.csv", "--nodes", tmp_path / "nodes.csv"

    return write


def results(*arguments):
    return {result["name"]: result for result in data(*arguments)["results"]}


def test_it_runs_with_no_files():
    found = results("simulate")
    assert list(found) == NAMES
    assert [name for name in NAMES if found[name]["kubeletRejections"]] == ["topology-blind"]
    for peer in ("topology-blind", "volcano"):
        assert found["numafit"]["devicesPercent"] > found[peer]["devicesPercent"]
        assert found["numafit"]["firstRefusal"] > found[peer]["firstRefusal"]
        assert found["numafit"]["strandedDevices"] < found[peer]["strandedDevices"]


def test_a_seed_gives_the_same_order_again_and_another_seed_another():
    small = "simulate", "--only", "numafit", "--thin", 6
    both = results(*small, "--orders", 2)["numafit"]["runs"]
    assert both[0] != both[1] and results(*small, "--seed", 1)["numafit"]["runs"] == both[1:]


@pytest.mark.parametrize("mode", ["predict", "pin"])
def test_a_pod_that_leaves_makes_room(files, mode):
    pods = (12, 1, 0, 10), (12, 1, 1, 99), (12, 1, 2, 99), (12, 1, 10, 99)
    report = data(*files(*pods), "--only", "numafit", "--mode", mode)
    (replayed,) = report["results"][0]["runs"]
    assert report["departures"] and (replayed["refused"], replayed["firstRefusal"]) == (1, 2)
    assert [sample["devicesPercent"] for sample in replayed["samples"]] == [50, 100, 100, 100]


def test_asking_for_a_demand_ignores_the_times(files):
    arguments = files(*((8, 1, start, start + 1) for start in range(9)))
    assert results(*arguments)["numafit"]["refused"] == 0
    assert results(*arguments, "--demand", 200)["numafit"]["refused"] == 2


def test_a_replay_too_light_to_tell_anything_says_so(files):
    assert "never fills; try --demand 130 or fewer nodes" in prose(*files((2, 0, 0, 1), (2, 0, 1, 2)))
    assert "never fills" not in prose(*files((16, 1), (16, 1)))


def test_a_blind_scheduler_has_its_pod_rejected_by_the_kubelet(files):
    found = results(*files((10, 0), (10, 0), (10, 0)))
    assert (found["topology-blind"]["kubeletRejections"], found["topology-blind"]["refused"]) == (1, 0)
    assert (found["numafit"]["kubeletRejections"], found["numafit"]["refused"]) == (0, 1)


def test_a_device_with_no_cpus_beside_it_is_stranded(files):
    ours = results(*files((16, 0), (4, 1)), "--only", "numafit", "--seed", 0)["numafit"]
    assert (ours["devicesPercent"], ours["cpusPercent"], ours["strandedDevices"]) == (50, 62.5, 1)


def test_the_policy_and_the_layout_decide_which_pods_are_left_out(files):
    arguments = (*files((4, 0), (24, 0), (4, 2)), "--only", "numafit")
    assert data(*arguments)["leftOut"] == 2
    assert data(*arguments, "--layout", "skewed")["leftOut"] == 1
    assert data(*arguments, "--policy", "best-effort")["leftOut"] == 0


def test_a_configuration_of_ones_own_is_compared_too(files, tmp_path):
    spread = {"tiers": [{"plugins": [{"name": "bestfit", "arguments": {"bestfit.strategy": "spread"}}]}]}
    (config := tmp_path / "[red].yaml").write_text(json.dumps(spread))
    pods = (8, 0, 0, 9), (8, 0, 1, 9), (16, 0, 2, 9)
    nodes = "cpu_milli,memory_mib,gpu,count\n16000,8192,0,2\n"
    text = prose(*files(*pods, nodes=nodes), "--only", "best-fit", "--config", config)
    assert "best-fit - 100.0% none - 0 0 0 [red].yaml - 50.0% 2 66.7% 1 0 0 CPUs allocated as pods arrive" in text


def test_the_table_and_the_chart_fit_80_columns(files):
    lines = invoke(*files((10, 1), (10, 1), (10, 0))).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines if "█" in line and line[0] != " "] == NAMES
    assert sum(line.strip() == "^" for line in lines) == len(NAMES)


def test_only_a_terminal_gets_the_progress_bar(files):
    arguments = (*files((4, 1)), "-o", "json")
    assert not invoke(*arguments).stderr
    drawn = invoke(*arguments, env={"FORCE_COLOR": "1", "TERM": "xterm"})
    assert "Replaying" in drawn.stderr and json.loads(drawn.stdout)["nodes"] == 1


MISUSES = {
    "an unknown configuration": (("--only", "volcan"), "volcano"),
    "standard input twice": (("--trace", "-", "--nodes", "-"), "cannot both be standard input"),
    "a missing file": (("--trace", "absent.csv"), "absent.csv: cannot be read"),
}


@pytest.mark.parametrize(("arguments", "message"), MISUSES.values(), ids=list(MISUSES))
def test_misuse(arguments, message):
    with pytest.raises(InputError, match=message):
        invoke("simulate", *arguments)


def test_a_trace_that_fits_nowhere_exits_2(files):
    done = run(*files((64, 0)))
    assert done.returncode == 2 and done.stderr.startswith("error: no pod of the trace fits an empty node")


GPU_NODE = machine("a", cpus=8, devices=[0, 1], reservedSystemCPUs="0", **STATIC)


def test_a_snapshot_s_pods_are_replayed_on_its_emptied_machines():
    running = [stored_pod(f"p{index}", "", "a", 5, gpus=1) for index in (0, 1)]
    others = (
        stored_pod("logs", "DaemonSet/logs", "a", "500m"),
        stored_pod("huge", "", "", 9),
        stored_pod("third", "", "", 4),
    )
    report = data("simulate", manifests=[GPU_NODE, *running, *others])
    assert [report[key] for key in ("nodes", "cpus", "devices", "tracePods", "leftOut")] == [1, 14.5, 2, 4, 1]
    found = {each["name"]: (each["refused"], each["kubeletRejections"]) for each in report["results"]}
    assert (found["numafit"], found["topology-blind"]) == ((1, 0), (0, 1))


def test_a_demand_repeats_a_snapshot_s_pods_and_they_keep_their_node_rules():
    selective = workload("Deployment", 1, 2, pods={"nodeSelector": {"kubernetes.io/hostname": "b"}})
    (result,) = data("simulate", "--only", "numafit", "--demand", 100, manifests=[*nodes(8, "ab"), selective])[
        "results"
    ]
    assert (result["runs"][0]["pods"], result["refused"], result["cpusPercent"]) == (8, 4, 50)


def test_a_trace_can_run_on_a_snapshot_s_machines(files, tmp_path):
    (tmp_path / "snapshot.txt").write_text(json.dumps(GPU_NODE), encoding="utf-16")
    words = *files((8, 1), (8, 1))[:3], "--nodes", tmp_path / "snapshot.txt", "--only", "numafit"
    assert results(*words)["numafit"]["devicesPercent"] == 50
    with pytest.raises(InputError, match="a snapshot has its own settings"):
        invoke(*words, "--mode", "pin")
    with pytest.raises(InputError, match="no pod to replay"):
        invoke("simulate", manifests=[GPU_NODE])
