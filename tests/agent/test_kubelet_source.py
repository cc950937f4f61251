import ssl
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import grpc
import pytest
from aiohttp import web

from numafit.agent import options
from numafit.agent.kubelet import KubeletSource
from numafit.agent.options import KubeletAccess, Paths
from numafit.kube.credentials import Credentials, Login
from numafit.model.topology import Device
from tests.support.certificates import issue
from tools.testbed.guest.wire import field

CLUSTER, OWN = issue("CN=cluster"), issue("CN=node-a-ca", days_old=400)
CONFIG = {"topologyManagerPolicy": "restricted"}


@pytest.fixture(autouse=True)
def usual_root(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "USUAL_KUBELET_ROOT", tmp_path / "usual")
    (tmp_path / "ca.crt").write_text(CLUSTER.pem)


def source(root, token="agent", certificate=b"", cert_dir=None, **access):
    async def log_in():
        return Login(token, certificate)

    credentials = Credentials({"server": "", "certificate-authority": root / "ca.crt"}, log_in)
    return KubeletSource(Paths(*[root] * 6, kubelet_certificates=cert_dir), KubeletAccess(**access), credentials)


def store(folder, issued):
    """As the kubelet does, with its own authority after it."""
    folder.mkdir(parents=True)
    (folder / "kubelet.crt").write_text(issued.pem + OWN.pem)


@pytest.fixture
async def serve(tmp_path):
    """Starts a kubelet with a certificate, and gives its Node."""

    async def configz(request):
        if request.headers.get("Authorization") != "Bearer agent" and not request.get_extra_info("peercert"):
            raise web.HTTPForbidden
        return web.json_response({"kubeletconfig": CONFIG | {"port": 10250}})

    async def serve(issued):
        (tmp_path / "serving.pem").write_text(issued.pem + OWN.pem + issued.key_pem)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(tmp_path / "serving.pem")
        tls.load_verify_locations(cadata=CLUSTER.pem)
        tls.verify_mode = ssl.CERT_OPTIONAL
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return {
            "status": {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
            }
        }

    app = web.Application()
    app.add_routes([web.get("/configz", configz)])
    runner = web.AppRunner(app)
    await runner.setup()
    yield serve
    await runner.cleanup()


@pytest.mark.parametrize("folder", ["usual/pki", "pki", "given"])
async def test_trusts_the_kubelets_own_certificate_after_it_has_expired(tmp_path, serve, folder):
    node = await serve(expired := issue("CN=node-a", OWN, days_old=400))
    kubelet = source(tmp_path, cert_dir=tmp_path / folder if folder == "given" else None)
    await kubelet.refresh(node)
    assert (kubelet.config, "--kubelet-cert-dir" in kubelet.config_problem) == (None, True)
    store(tmp_path / folder, expired)
    assert await kubelet.refresh(node)
    assert (kubelet.config, kubelet.config_problem) == (CONFIG, "")
    assert not await kubelet.refresh(node)


SERVED = {
    "the cluster's, for its address": (issue("CN=node-a", CLUSTER, address=ip_address("127.0.0.1")), CONFIG),
    "the cluster's, for another node": (issue("CN=node-b", CLUSTER), None),
    "the cluster's, expired": (issue("CN=node-a", CLUSTER, days_old=400, address=ip_address("127.0.0.1")), None),
    "another of the same name and issuer": (issue("CN=node-a", OWN), None),
}


@pytest.mark.parametrize(("served", "expected"), SERVED.values(), ids=list(SERVED))
async def test_a_certificate_that_is_not_the_files_is_checked_in_full(tmp_path, serve, served, expected):
    store(tmp_path / "pki", issue("CN=node-a", OWN))
    kubelet = source(tmp_path)
    await kubelet.refresh(await serve(served))
    assert kubelet.config == expected


async def test_presents_a_client_certificate(tmp_path, serve):
    store(tmp_path / "pki", own := issue("CN=node-a", OWN))
    client = issue("CN=agent", CLUSTER)
    kubelet = source(tmp_path, "", (client.pem + client.key_pem).encode())
    await kubelet.refresh(await serve(own))
    assert kubelet.config == CONFIG


EVICTION = {
    "": {"memory.available": "100Mi"},
    "evictionHard: {nodefs.available: 5%}": {"nodefs.available": "5%"},
    "evictionHard: {nodefs.available: 5%}\nmergeDefaultEvictionSettings: true": {
        "memory.available": "100Mi",
        "nodefs.available": "5%",
    },
}


@pytest.mark.parametrize(("text", "expected"), EVICTION.items())
async def test_a_file_gets_the_kubelets_default_threshold(tmp_path, text, expected):
    (tmp_path / "config.yaml").write_text(f"kind: KubeletConfiguration\n{text}")
    kubelet = source(tmp_path, config=tmp_path / "config.yaml")
    await kubelet.refresh(None)
    assert kubelet.config == {"evictionHard": expected}


async def test_names_the_missing_right(tmp_path, serve):
    kubelet = source(tmp_path, "stranger", insecure_tls=True)
    await kubelet.refresh(await serve(OWN))
    assert "HTTP 403" in kubelet.config_problem and "nodes/configz" in kubelet.config_problem


@pytest.mark.parametrize("bad", ["", "reservedSystemCPUs: [", "reservedSystemCPUs: 3-1", "featureGates: [a]"])
async def test_a_bad_file_keeps_the_last_settings(tmp_path, bad):
    file = tmp_path / "config.yaml"
    file.write_text("kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1\nreservedSystemCPUs: 0\n")
    kubelet = source(tmp_path, config=file)
    await kubelet.refresh(None)
    good = kubelet.config
    assert good["reservedSystemCPUs"] in (0, "0")
    (tmp_path / "new").write_text(bad)
    (tmp_path / "new").replace(file)
    await kubelet.refresh(None)
    assert kubelet.config == good and kubelet.config_problem


async def test_reads_devices_and_keeps_them_while_the_kubelet_is_down(tmp_path):
    def entry(id_, *cells):  # cell 0 is an empty message
        affinity = field(3, b"".join(field(1, field(1, cell) if cell else b"") for cell in cells))
        return field(1, field(1, "x.io/nic") + field(2, id_) + affinity)

    reply = entry("b", 1) + entry("c") + entry("b", 0) + entry("a", 0)
    methods = {"GetAllocatableResources": grpc.unary_unary_rpc_method_handler(lambda *_: reply)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
    )
    (tmp_path / "pod-resources").mkdir()
    server.add_insecure_port(f"unix://{tmp_path}/pod-resources/kubelet.sock")
    server.start()
    kubelet = source(tmp_path)
    await kubelet.refresh(None)
    server.stop(0).wait()
    assert kubelet.devices_problem == ""
    await kubelet.refresh(None)
    assert kubelet.devices == (Device("x.io/nic", "a", (0,)), Device("x.io/nic", "b", (0, 1)), Device("x.io/nic", "c"))
    assert "does not answer" in kubelet.devices_problem
