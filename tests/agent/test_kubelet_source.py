import datetime
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from numafit.agent.kubelet import KubeletSource
from numafit.agent.options import KubeletAccess
from numafit.kube.credentials import Credentials
from numafit.model.topology import Device
from tools.testbed.guest.wire import field


def source(root, token="agent", **access):
    async def read_token():
        return token

    return KubeletSource(
        root, KubeletAccess(**access), Credentials("", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), read_token)
    )


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=node-a")
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start + datetime.timedelta(days=1))
    pem = serialization.Encoding.PEM
    (folder / "serving.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "serving.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "serving.crt", folder / "serving.key")
    return tls


@pytest.fixture
async def node(tmp_path):
    """A Node whose kubelet signed its own certificate."""

    async def configz(request):
        if request.headers.get("Authorization") != "Bearer agent":
            raise web.HTTPForbidden
        return web.json_response({"kubeletconfig": {"topologyManagerPolicy": "restricted", "port": 10250}})

    app = web.Application()
    app.add_routes([web.get("/configz", configz)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self_signed(tmp_path)).start()
    yield {
        "status": {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
        }
    }
    await runner.cleanup()


async def test_trusts_only_the_kubelets_own_certificate(tmp_path, node):
    kubelet = source(tmp_path)
    await kubelet.refresh(node)
    assert (kubelet.config, "--kubelet-insecure-tls" in kubelet.config_problem) == (None, True)
    (tmp_path / "pki").mkdir()
    (tmp_path / "serving.crt").rename(tmp_path / "pki/kubelet.crt")
    assert await kubelet.refresh(node)
    assert (kubelet.config, kubelet.config_problem) == ({"topologyManagerPolicy": "restricted"}, "")
    assert not await kubelet.refresh(node)


async def test_names_the_missing_right(tmp_path, node):
    kubelet = source(tmp_path, "stranger", insecure_tls=True)
    await kubelet.refresh(node)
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
