"""A server's certificate, from a folder that is laid out as a Kubernetes TLS Secret."""

import logging
import ssl
from pathlib import Path

from aiohttp import web

from numafit.model.errors import InputError

log = logging.getLogger(__name__)


def server_context(folder: Path, *, verify_clients: bool) -> ssl.SSLContext:
    """Each new connection gets what the folder holds then, so that a renewed certificate needs no restart."""
    files = [folder / name for name in ("tls.crt", "tls.key", *(["ca.crt"] if verify_clients else []))]
    seen, current = _stamps(files), _load(*files)

    def use_newest(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal seen, current
        if (stamps := _stamps(files)) != seen:
            seen = stamps
            try:
                current = _load(*files)
            except InputError as error:
                log.warning("keeping the last good certificate", extra={"error": str(error)})
        connection.context = current

    current.sni_callback = use_newest  # called in every handshake, whether or not the client sends a name
    return current


def caller(request: web.Request) -> str:
    """The common name in the client's verified certificate."""
    subject = (request.get_extra_info("peercert") or {}).get("subject", ())
    return ",".join(value for part in subject for key, value in part if key == "commonName")


def _stamps(files: list[Path]) -> list[int]:
    try:
        return [file.stat().st_ctime_ns for file in files]
    except OSError:
        return []


def _load(certificate: Path, key: Path, authority: Path | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # never prompt
        if authority:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(authority)
    except OSError as error:
        needed = "tls.crt, its tls.key and the clients' ca.crt" if authority else "tls.crt and its tls.key"
        raise InputError(f"{certificate.parent}: {error.strerror}; the folder must hold {needed}, as PEM") from None
    return context
