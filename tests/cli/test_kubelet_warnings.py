"""What `plan` and `nodes` say of a kubelet that is too new, or that would not start."""

import pytest

from tests.support.commands import invoke, prose
from tests.support.manifests import machine, pod

NEW = machine() | {"status": {"kubeletVersion": "v1.99.0"}}
WHOLE_CORES = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}
WARNINGS = {
    "a newer kubelet": (NEW, "kubelet 1.99 is newer than"),
    "a known one": (machine() | {"status": {"kubeletVersion": "v1.34.3"}}, ""),
    "an option with no CPU manager": (machine(**WHOLE_CORES), "does not start"),
    "an option with one": (machine(cpuManagerPolicy="static", reservedSystemCPUs="0", **WHOLE_CORES), ""),
    "the agent's strict reservation": (machine(cpuManagerPolicyOptions={"strict-cpu-reservation": "true"}), ""),
}


@pytest.mark.parametrize(("report", "warning"), WARNINGS.values(), ids=list(WARNINGS))
def test_a_plan_warns_and_still_places(report, warning):
    result = invoke("plan", manifests=[report, pod()])
    said = " ".join(result.stderr.split())
    assert result.exit_code == 0 and warning in said and bool(said) == bool(warning)


def test_nodes_marks_a_newer_kubelet():
    assert "kubelet 1.99 is newer than" in prose("nodes", "node", manifests=[NEW])
