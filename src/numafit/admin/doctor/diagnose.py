"""From the evidence to the diagnosis, with no I/O."""

from numafit.admin.doctor.cluster_checks import check_cluster
from numafit.admin.doctor.evidence import Evidence
from numafit.admin.doctor.findings import Diagnosis
from numafit.admin.doctor.node_checks import check_node


def diagnose(evidence: Evidence) -> Diagnosis:
    agents = {pod.node: pod for pod in evidence.own_pods if pod.component == "agent"}
    nodes = sorted((entry for entry in evidence.entries if entry.node), key=lambda entry: entry.name)
    return Diagnosis(check_cluster(evidence), tuple(check_node(entry, agents.get(entry.name)) for entry in nodes))
