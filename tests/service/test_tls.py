import ssl
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from numafit.model.errors import InputError
from numafit.service.server import serve
from numafit.service.tls import caller, server_context

PEM = serialization.Encoding.PEM


def issue(folder, name):
    """A certificate that is its own authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(PEM)
    for file in ("tls.crt", "ca.crt"):
        (folder / file).write_bytes(certificate)
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.key").write_bytes(private)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname = False
    client.load_verify_locations(folder / "ca.crt")
    client.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    return client


async def test_a_renewed_certificate_is_used_at_once_and_a_broken_one_is_not(tmp_path):
    async def answer(request):
        return web.Response(text=caller(request))

    async def who(client):
        async with aiohttp.ClientSession() as session, session.get(f"https://127.0.0.1:{port}/", ssl=client) as reply:
            return await reply.text()

    old, tls = issue(tmp_path, "old"), server_context(tmp_path, verify_clients=True)
    async with serve([web.get("/", answer)], [("127.0.0.1", 0)], "--listen", tls) as (_, port):
        assert await who(old) == "old"
        new = issue(tmp_path, "new")
        assert await who(new) == "new"
        old.verify_mode = ssl.CERT_NONE  # so that it is the server that refuses
        with pytest.raises(aiohttp.ClientError):
            await who(old)
        (tmp_path / "tls.key").write_text("half a key")
        assert await who(new) == "new"


def test_a_folder_without_a_certificate_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"must hold tls\.crt and its tls\.key"):
        server_context(tmp_path, verify_clients=False)
