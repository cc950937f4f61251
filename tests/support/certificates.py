"""Keys and certificates for tests."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def pem(self):
        return self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def key_pem(self):
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def issue(subject, by=None, *, days_old=0, address=None):
    """Valid for a year. With no issuer it is an authority."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(subject)
    start = datetime.now(UTC) - timedelta(days=days_old, hours=1)
    issuer = by.certificate.subject if by else name
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(issuer, name, key.public_key(), serial, start, start + timedelta(days=365))
    builder = builder.add_extension(x509.BasicConstraints(ca=by is None, path_length=None), critical=True)
    if address:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(address)]), critical=False)
    return Issued(builder.sign(by.key if by else key, hashes.SHA256()), key)
