"""What the chart's values do, without a cluster."""

import json
import shutil
from pathlib import PurePosixPath

import pytest
import typer
import yaml

from numafit.cli.app import app
from tests.support.chart import CHART
from tests.support.helm import rendered, template
from tests.support.paths import DATA

BOTH = {"webhook": {"enabled": True}, "extender": {"enabled": True}}
OWN_CERTIFICATES = {"secretName": "mine", "caBundle": "PEM"}
CERT_MANAGER = {"certManager": {"enabled": True}}
DIGEST = "sha256:" + "ab" * 32


def one(objects, kind, name):
    [found] = [each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, f"numafit-{name}")]
    return found


def pods(objects):
    return [one(objects, *named)["spec"]["template"] for named in (("DaemonSet", "agent"), ("Deployment", "scheduler"))]


def disagreements(values, schema, path=""):
    """The keys that only one of the two has."""
    described = schema.get("properties", {})
    if not described:
        return (
            [f"{path} lists no keys"] if isinstance(values, dict) and values and not path.endswith("resources") else []
        )
    found = [f"{path}.{key}" for key in values.keys() ^ described.keys()]
    found += [] if schema.get("additionalProperties") is False else [f"{path} takes any key"]
    shared = values.keys() & described.keys()
    return found + [each for key in shared for each in disagreements(values[key], described[key], f"{path}.{key}")]


def test_the_schema_and_the_defaults_have_the_same_keys():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert disagreements(values, schema) == []
    values["agent"]["paths"]["new"] = values["tls"].pop("caBundle")
    assert sorted(disagreements(values, schema)) == [".agent.paths.new", ".tls.caBundle"]


MISTAKES = {
    "webook": {"webook": {"enabled": True}},
    "kubelt": {"agent": {"paths": {"kubelt": "/data"}}},
    "enabled": {"webhook": {"enabled": "false"}},
    "nvidiaTopology": {"agent": {"nvidiaTopology": "/topo.txt"}},
    "digest": {"image": {"digest": "latest"}},
    "matchLabel": {"webhook": {"namespaceSelector": {"matchLabel": {"a": "b"}}}},
    "set one of them": BOTH | {"tls": OWN_CERTIFICATES | CERT_MANAGER},
}


@pytest.mark.parametrize(("named", "values"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_is_refused_by_name(named, values):
    with pytest.raises(ValueError, match=named):
        template(**values)


def test_the_values_of_0_1_0_give_the_same_objects_when_they_are_reused(tmp_path):
    """`helm upgrade --reuse-values` puts the installed chart's defaults in the place of ours."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(DATA / "chart-0.1.0" / "values.yaml", chart)
    values = BOTH | {"tls": OWN_CERTIFICATES}
    assert rendered(chart=chart, **values) == rendered(**values)


def test_maps_and_lists_that_were_emptied_with_null_can_be_reused(tmp_path):
    """Helm then has no default for the null to remove, and keeps it."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    values = {"tls": dict(OWN_CERTIFICATES), "webhook": {"enabled": True}}
    for part in ("image", "scheduler", "agent", "webhook", "tls"):
        for key, value in list(defaults[part].items()):
            if isinstance(value, dict | list) and key not in ("names", "paths", "certManager"):
                values.setdefault(part, {})[key] = None
                del defaults[part][key]
    (chart / "values.yaml").write_text(yaml.safe_dump(defaults))
    assert values["agent"]["resources"] is None
    assert rendered(chart=chart, **values) == rendered(**values)


@pytest.mark.parametrize("tls", [OWN_CERTIFICATES, CERT_MANAGER], ids=["a Secret", "cert-manager"])
def test_the_output_repeats_when_certificates_are_supplied(tls):
    first = template(**BOTH, tls=tls)
    assert first == template(**BOTH, tls=tls)
    assert "kind: Secret" not in first


def test_cert_manager_fills_the_secrets_that_are_used():
    objects = rendered("--namespace=ns", **BOTH, tls=CERT_MANAGER)
    serving, client = (one(objects, "Certificate", name)["spec"] for name in ("tls", "extender-client"))
    assert {"name": "tls", "secret": {"secretName": serving["secretName"]}} in pods(objects)[1]["spec"]["volumes"]
    assert serving["dnsNames"] == ["numafit-webhook.ns.svc", "numafit-extender.ns.svc"]
    assert (client["commonName"], client["issuerRef"]) == ("system:kube-scheduler", serving["issuerRef"])
    assert serving["issuerRef"] == {"kind": "Issuer", "name": "numafit-ca"}
    authority = one(objects, "Issuer", "ca")["spec"]["ca"]["secretName"]
    assert one(objects, "Certificate", "ca")["spec"]["secretName"] == authority
    webhook = one(objects, "MutatingWebhookConfiguration", "webhook")
    assert webhook["metadata"]["annotations"] == {"cert-manager.io/inject-ca-from": "ns/numafit-tls"}
    assert "caBundle" not in webhook["webhooks"][0]["clientConfig"]

    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    objects = rendered(**BOTH, tls={"certManager": {"enabled": True, "issuerRef": issuer}})
    assert [each["spec"].get("issuerRef") for each in objects if "cert-manager" in each["apiVersion"]] == [issuer] * 2


def test_a_digest_wins_over_the_tag_and_pods_take_labels_and_annotations():
    extra = {"podLabels": {"team": "a: b", "app.kubernetes.io/name": "x"}, "podAnnotations": {"note": "{{ 1 }}\n"}}
    image = {"repository": "r.example/numafit", "tag": "1", "digest": DIGEST}
    for pod in pods(rendered(image=image, agent=extra, scheduler=extra)):
        assert pod["spec"]["containers"][0]["image"] == f"r.example/numafit@{DIGEST}"
        assert pod["metadata"]["annotations"] == extra["podAnnotations"]
        labels = pod["metadata"]["labels"]
        assert (labels["team"], labels["app.kubernetes.io/name"]) == ("a: b", "numafit")  # the selector's stay


def test_the_configuration_is_yaml_or_text():
    tiers = {"tiers": [{"plugins": [{"name": "binpack", "arguments": {"binpack.weight": 1000000}}]}]}
    for config in (tiers, yaml.safe_dump(tiers)):
        objects = rendered(scheduler={"config": config})
        assert yaml.safe_load(one(objects, "ConfigMap", "scheduler")["data"]["scheduler.yaml"]) == tiers
        assert "--config=/etc/numafit/config/scheduler.yaml" in pods(objects)[1]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("version", "asked", "granted"), [("1.32.3", False, True), ("1.33.0", False, False), ("1.34.0", True, True)]
)
def test_nodes_proxy_is_granted_only_for_old_kubelets(version, asked, granted):
    rules = one(rendered(f"--kube-version={version}", agent={"grantNodesProxy": asked}), "ClusterRole", "agent")[
        "rules"
    ]
    resources = [resource for rule in rules for resource in rule["resources"]]
    assert ("nodes/proxy" in resources, "nodes/configz" in resources) == (granted, True)


def test_the_agent_sees_the_saved_nvidia_matrix_where_a_node_has_one():
    spec = pods(rendered(agent={"nvidiaTopology": "/etc/numafit/topo.txt"}))[0]["spec"]
    [agent] = spec["containers"]
    assert "--nvidia-topo=/host/nvidia-topo/topo.txt" in agent["args"]
    assert {"name": "nvidia-topo", "mountPath": "/host/nvidia-topo", "readOnly": True} in agent["volumeMounts"]
    assert {"name": "nvidia-topo", "hostPath": {"path": "/etc/numafit", "type": "DirectoryOrCreate"}} in spec["volumes"]


class AgentPod:
    def __init__(self, *flags, **agent):
        spec = pods(rendered(*flags, agent=agent))[0]["spec"]
        [container] = spec["containers"]
        self.options = typer.main.get_command(app).commands["agent"].make_context("", container["args"][1:]).params
        on_node = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in spec["volumes"]}
        self._mounts = {PurePosixPath(each["mountPath"]): on_node[each["name"]] for each in container["volumeMounts"]}

    def sees(self, *parts):
        """The node's path that is at this path of the container, or None."""
        path = PurePosixPath(*parts)
        mount = max((each for each in self._mounts if path.is_relative_to(each)), key=lambda each: len(each.parts))
        return self._mounts[mount] and str(self._mounts[mount] / path.relative_to(mount))


KUBELET_OF_PRESET = {
    "k3s": "/var/lib/kubelet",
    "rke2": "/var/lib/kubelet",
    "k0s": "/var/lib/k0s/kubelet",
    "microk8s": "/var/snap/microk8s/common/var/lib/kubelet",
}


@pytest.mark.parametrize("preset", sorted((CHART / "presets").iterdir()), ids=lambda path: path.stem)
def test_the_agent_sees_the_checkpoints_and_no_volume(preset):
    pod = AgentPod(f"--values={preset}")
    root = pod.options["kubelet_root"]
    assert pod.sees(root, "cpu_manager_state") == f"{KUBELET_OF_PRESET[preset.stem]}/cpu_manager_state"
    devices = pod.options["device_plugin_dir"] or "/var/lib/kubelet/device-plugins"
    assert pod.sees(devices) == "/var/lib/kubelet/device-plugins"
    assert pod.sees(root, "pods/uid/volumes") is pod.sees(root, "plugins/kubernetes.io/csi") is None


def test_the_kubelets_certificates_can_be_hidden_or_elsewhere():
    pod = AgentPod(alsoHide=["pki"], paths={"kubeletCerts": "/etc/certs"}, strictReservation=True)
    assert pod.sees(pod.options["kubelet_root"], "pki") is None
    assert pod.sees(pod.options["kubelet_cert_dir"]) == "/etc/certs"
    assert pod.options["strict_reservation"]


def test_the_agent_can_write_interrupts_only_if_it_is_allowed_to():
    assert AgentPod().options["irq_dir"] is None
    pod = AgentPod(steerInterrupts=True)
    assert pod.sees(pod.options["irq_dir"]) == "/proc/irq"
