"""Files as people have them, through the command line."""

import json

import pytest
import yaml

from numafit.cli import inspecting
from numafit.model.errors import InputError
from tests.support.commands import data, deployment, invoke, run
from tests.support.manifests import container, machine, node, pod
from tests.support.paths import ROOT

BIND = {"numafit.io/bind": "cores"}


def changed(manifest, old, new):
    assert f'"{old}"' in json.dumps(manifest)
    return json.loads(json.dumps(manifest).replace(f'"{old}"', f'"{new}"'))


def annotated(manifest, annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


WEB = deployment("web", 2, pod())
OVERSIGHTS = {
    "limit": (changed(pod(), "limits", "limit"), "spec.containers[0].resources.limit is ignored; did you mean limits?"),
    "a capital": (changed(pod(), "resources", "Resources"), "did you mean resources?"),
    "annotation": (changed(pod(), "annotations", "annotation"), "did you mean annotations?"),
    "replica": (changed(WEB, "replicas", "replica"), "Deployment web: spec.replica is ignored; did you mean replicas?"),
    "in a template": (deployment("web", 1, pod(nodeselector={})), "spec.template.spec.nodeselector is ignored"),
    "limits beside resources": (pod(containers=[container() | {"limits": {}}]), "it is a field of resources"),
    "cpu beside limits": (pod(containers=[{"name": "a", "resources": {"cpu": 2}}]), "put it under requests or limits"),
    "a selector above the template": (deployment("web", 1, pod(), nodeSelector={}), "it is a field of a pod's spec"),
    "a label for an annotation": (pod(labels=BIND), "read only as an annotation"),
    "an annotation above the template": (annotated(WEB, BIND), "does not reach its pods"),
    "another prefix": (pod(annotations={"numafit.com/bind": "cores"}), "did you mean numafit.io/bind?"),
    "ACK's, misspelt": (pod(annotations={"cpuset-schedule": "true"}), "did you mean cpuset-scheduler?"),
    "a failed export": ({"apiVersion": "v1", "kind": "Status", "message": "forbidden"}, "answer 'forbidden'"),
    "a device in a missing cell": (machine(devices=[5]), "names cell 5, which is not in spec.cells"),
    "a kubelet's option": (machine(cpuManagerPolicyOptions={"full-pcpu-only": "true"}), "'full-pcpu-only=true'"),
    "a missing node": (pod(nodeName="ghost"), "nodes that the files do not have ('ghost')"),
}


@pytest.mark.parametrize(("manifest", "warning"), OVERSIGHTS.values(), ids=list(OVERSIGHTS))
def test_what_a_plan_does_not_read_gets_one_warning(manifest, warning):
    result = invoke("plan", manifests=[machine(), manifest])
    assert (result.exit_code, result.stderr.count("\n")) == (0, 1)
    assert warning in result.stderr


@pytest.mark.parametrize("folder", ["examples", "examples/manifests"])
def test_the_examples_have_no_warning(folder):
    assert invoke("plan", "-f", ROOT / folder).stderr == ""


def test_helm_s_output_for_a_pulled_chart_through_powershell(tmp_path):
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    text = "Pulled: example.com/web:1\nDigest: sha256:00\n---\n# Source: 空\n---\n"
    text += yaml.safe_dump_all([service, machine(), pod("p", 2, bind="cores")])
    (tmp_path / "all.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert data("plan", "-f", tmp_path)["pods"][0]["containers"]["app"]["cpus"] == "0-1"


def test_bad_input_exits_2_with_the_file_the_object_the_field_and_the_value(tmp_path):
    (path := tmp_path / "p.yaml").write_text(yaml.safe_dump(pod("p", memory="1GB")))
    result = run("plan", "-f", path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert all(part in result.stderr for part in (str(path), "Pod p", "spec.containers[0].resources", "'1GB'"))


def test_a_null_among_ids_is_refused():
    with pytest.raises(InputError, match=r"spec.devices\[0\].cells\[0\]: is empty; write a whole number"):
        invoke("plan", manifests=[machine(devices=[None])])


def test_a_padded_kind_is_refused():
    with pytest.raises(InputError, match="the kind ' Node ' is unknown"):
        invoke("plan", manifests=[node() | {"kind": " Node "}])


def test_many_workloads_cannot_pass_the_limit_of_a_plan(monkeypatch):
    monkeypatch.setattr(inspecting, "MAX_PODS", 5)
    with pytest.raises(InputError, match="item 2: the pods pass the limit of 5"):
        invoke("plan", manifests=[deployment(name, 3, pod()) for name in "abc"])


@pytest.mark.parametrize("command", [["plan"], ["explain", "p"], ["plan", "--how-many"]], ids=" ".join)
def test_pods_without_nodes(command):
    assert invoke(*command, manifests=[pod("p", bind="cores")]).exit_code == 1
