"""Each recipe gets what its page promises."""

import yaml

from tests.support.manifests import cpus_of, plan
from tests.support.paths import ROOT


def planned(*names):
    texts = ((ROOT / "examples" / "recipes" / f"{name}.yaml").read_text() for name in names)
    entries = plan(*(document for text in texts for document in yaml.safe_load_all(text)))
    assert [entry for entry in entries.values() if not entry["node"] or entry.get("warnings")] == []
    return entries


def test_a_database_with_a_mesh_sidecar():
    replicas = planned("node", "database").values()
    assert [each["cells"] for each in replicas] == [[0], [1]]
    for each in replicas:
        assert (len(cpus_of(each, "postgres")), each["containers"]["postgres"]["exclusive"]) == (4, True)
        assert each["containers"]["istio-proxy"]["cpus"] == ""


def test_dpdk():
    router = planned("node", "dpdk")["router"]
    assert (router["cells"], cpus_of(router, "dpdk"), router["idleSiblings"]) == ([1], {8, 9, 10, 11}, "24-27")
    assert router["terms"] == {"quiet": True}


def test_kubevirt():
    [launcher] = planned("kubevirt").values()
    assert launcher["containers"]["compute"] == {"cpus": "8-11", "exclusive": True, "mems": "1"}


def test_kubevirt_needs_the_pod_scope():
    text = (ROOT / "examples" / "recipes" / "kubevirt.yaml").read_text().replace("Scope: pod", "Scope: container")
    [launcher] = plan(*yaml.safe_load_all(text)).values()
    assert launcher["reason"] == "too-many-cells"


def test_batch_work_on_lent_cores():
    entries = planned("node", "batch")
    assert entries["search"]["containers"]["app"]["exclusive"]
    assert cpus_of(entries["search"]) < cpus_of(entries["reindex-0"])
