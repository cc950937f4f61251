import json

import pytest

from numafit.formats.annotations.dialects import result_annotations
from numafit.formats.core.pod import read_pod
from tests.support.manifests import machine, planner_with, pod

ACK = {"cpuset-scheduler": "true"}
LSR = {"koordinator.sh/qosClass": "LSR"}
SPEC = "scheduling.koordinator.sh/resource-spec"
SINGLE = '{"numaTopologyPolicy": "SingleNUMANode"}'

# Each row wants (policy, bind, smt).
CASES = {
    "nothing": (pod(), (None, None, None)),
    "a policy on a Guaranteed pod": (pod(policy="restricted"), ("restricted", "cores", None)),
    "a policy on any other": (pod(request="100m", policy="restricted"), ("restricted", "cell", None)),
    "a binding alone": (pod(bind="cache"), ("best-effort", "cache", None)),
    "an SMT choice alone": (pod(smt="full"), ("best-effort", "cores", "full")),
    "Volcano": (pod(annotations={"volcano.sh/numa-topology-policy": "restricted"}), ("restricted", "cores", None)),
    "ours wins": (
        pod(policy="none", annotations={"volcano.sh/numa-topology-policy": "restricted"}),
        ("none", None, None),
    ),
    "ACK": (pod(annotations=ACK), ("best-effort", "cores", None)),
    "ACK unquoted": (pod(annotations={"cpuset-scheduler": True}), ("best-effort", "cores", None)),
    "ACK off": (pod(annotations={"cpuset-scheduler": "false", "cpu-policy": "static-burst"}), (None, None, None)),
    "ACK's burst": (pod(annotations=ACK | {"cpu-policy": "static-burst"}), ("best-effort", "cache", None)),
    "ACK's policy": (
        pod(annotations={"scheduling.alibabacloud.com/numa-topology-spec": SINGLE}),
        ("single-numa-node", "cores", None),
    ),
    "Koordinator's LSR": (pod(labels=LSR), ("best-effort", "cores", None)),
    "Koordinator's LS": (pod(labels={"koordinator.sh/qosClass": "LS"}), (None, None, None)),
    "its policy, unquoted": (
        pod(annotations={"scheduling.koordinator.sh/numa-topology-spec": json.loads(SINGLE)}),
        ("single-numa-node", "cores", None),
    ),
    "required beats preferred": (
        pod(
            labels=LSR,
            annotations={SPEC: '{"requiredCPUBindPolicy":"FullPCPUs","preferredCPUBindPolicy":"SpreadByPCPUs"}'},
        ),
        ("best-effort", "cores", "full"),
    ),
}


@pytest.mark.parametrize(("manifest", "expected"), CASES.values(), ids=list(CASES))
def test_alignment(manifest, expected):
    found = read_pod(manifest)
    alignment = found.request.alignment
    assert (found.problem, alignment.policy, alignment.bind, alignment.smt) == (None, *expected)


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({SPEC: "{oops"}, "is not JSON"),
        ({SPEC: '{"requiredCPUBindPolicy": "Full"}'}, "FullPCPUs, SpreadByPCPUs"),
        ({"cpuset-scheduler": "yes"}, "true, required, false"),
        ({"numafit.io/bind": "core"}, "did you mean cores?"),
    ],
)
def test_a_bad_value_is_the_pods_problem(annotations, cause):
    assert cause in str(read_pod(pod(annotations=annotations)).problem)


@pytest.mark.parametrize(("word", "placed"), [("preferred", True), ("required", False)])
def test_only_a_required_bind_policy_refuses(word, placed):
    odd = pod(cpu=3, labels=LSR, annotations={SPEC: json.dumps({f"{word}CPUBindPolicy": "FullPCPUs"})})
    assert planner_with(machine(threads=2), odd).schedule().complete == placed


RESULTS = {
    "ours": (pod(cpu=2, bind="cores"), {}),
    "ACK": (pod(cpu=2, annotations=ACK), {"cpuset": {"app": {"0": {"elems": {"0": {}, "1": {}}}}}}),
    "Koordinator": (
        pod(cpu=2, memory="1Gi", labels=LSR),
        {
            "scheduling.koordinator.sh/resource-status": {
                "cpuset": "0-1",
                "numaNodeResources": [{"node": 0, "resources": {"cpu": "2", "memory": "1Gi"}}],
            }
        },
    ),
}


@pytest.mark.parametrize(("manifest", "expected"), RESULTS.values(), ids=list(RESULTS))
def test_the_result_is_written_in_the_dialect_that_asked(manifest, expected):
    (planned,) = planner_with(machine(), manifest).schedule().pods
    results = result_annotations(planned.pod, planned.placement, {0: 0xFF, 1: 0xFF00})
    assert {key: json.loads(text) for key, text in results.items()} == expected
