"""Issues certificates and JWTs, and stores them as their issuers' agents do."""

import json
import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from baton import v1

PEM = serialization.Encoding.PEM


def spiffe_id(agent):
    return f"spiffe://example.org/{agent}"


def store(path, content):
    """Readers see the old content or the new, and nothing between."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(content if isinstance(content, bytes) else content.encode())
    draft.replace(path)
    return path


class Authority:
    def __init__(self, name="authority"):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.pem = self.sign(self.name, self.key, x509.BasicConstraints(True, None), 3600)

    def sign(self, subject, key, extension, life):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self.name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(minutes=1),
            now + timedelta(seconds=life),
        )
        signed = builder.add_extension(extension, critical=True).sign(self.key, hashes.SHA256())
        return signed.public_bytes(PEM)

    def issue(self, agent=None, life=3600):
        """A certificate and its key: an agent's, or else the server's."""
        key = ec.generate_private_key(ec.SECP256R1())
        address = x509.IPAddress(ip_address("127.0.0.1"))
        name = x509.UniformResourceIdentifier(spiffe_id(agent)) if agent else address
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, agent or "server")])
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        certificate = self.sign(subject, key, x509.SubjectAlternativeName([name]), life)
        return certificate, key.private_bytes(PEM, *form)


class Issuer:
    """The default namespace of the server takes its JWTs."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.key = ec.generate_private_key(ec.SECP256R1())
        public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        keys = store(folder / "jwks.json", json.dumps({"keys": [public]}))
        issuer = v1.Issuer(issuer="tests", audience="baton", jwks=str(keys))
        namespace = v1.Namespace(name="default", agent_issuer=issuer)
        server.admin.call(v1.PutNamespaceRequest(namespace=namespace))

    def token(self, agent, life=3600):
        self.server.token(agent)
        claims = {"iss": "tests", "aud": "baton", "sub": agent, "exp": int(time.time() + life)}
        return jwt.encode(claims, self.key, "ES256")

    def renew(self, agent, life=3600):
        return store(self.folder / f"{agent}.token", self.token(agent, life))
