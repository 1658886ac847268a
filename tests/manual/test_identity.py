"""The setups in docs/identity.md, with credentials that the tests issue."""

import json
import sys
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from issuers import Authority

from pages import printed, steps
from reader import follow
from services import serving

PAGE = "docs/identity.md"
KEY = rsa.generate_private_key(public_exponent=65537, key_size=2048)
PUBLIC = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "first"}
WORK = "baton work --token-file token -- echo paid"


def token(**claims):
    now = int(time.time())
    claims |= {"aud": ["baton"], "iat": now, "exp": now + 3600}
    return "text file=token", jwt.encode(claims, KEY, "RS256", {"kid": PUBLIC["kid"]})


def keys(name, use):
    return f"json file={name}", json.dumps({"keys": [PUBLIC | {"use": use}]})


def applied(setup):
    return ("toml file=setup.toml", setup), ("sh run", "baton apply setup.toml")


def swapped(text, old, new):
    """Fails if the page has changed, so that no test reaches for what a page only names."""
    assert old in text
    return text.replace(old, new)


def works_as_billing(worker, operator=""):
    """The worker gets what the operator sends to `billing`."""
    return (
        ("sh run", f"id=$(baton send {operator} --to billing --goal Pay --timeout 30s)"),
        ("sh background", worker),
        ("text output", "result accepted"),
        ("sh run", f"baton wait {operator} $id --output"),
        ("text output", "paid"),
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the page gives the data folder on Linux")
def test_a_certificate_names_its_agent(tmp_path):
    serve, commands = printed(PAGE, "Client certificates")
    *register, work = commands.splitlines()
    servers, clients = Authority("servers"), Authority("clients")
    files = {"ca.pem": servers.pem, "clients.pem": clients.pem}
    files["cert.pem"], files["key.pem"] = servers.issue()
    files["svid.pem"], files["svid.key"] = clients.issue("ns/prod/sa/billing")
    blocks = steps(
        *((f"text file={name}", pem.decode()) for name, pem in files.items()),
        ("sh background", serve),
        ("sh run", "\n".join(register)),
        *works_as_billing(work, operator="--token-file ~/.local/share/baton/admin.token"),
    )
    follow(blocks, tmp_path)


def test_a_jwt_names_its_agent(tmp_path):
    [setup] = printed(PAGE, "JWTs")
    with serving(lambda _: {"keys": [PUBLIC]}) as url:
        blocks = steps(
            token(iss="https://id.example.com", sub="billing"),
            *applied(swapped(setup, "https://id.example.com/jwks", url)),
            *works_as_billing(WORK),
        )
        follow(blocks, tmp_path)


def test_a_service_accounts_token_names_its_agent(tmp_path):
    _needs_a_cluster, setup, work = printed(PAGE, "Kubernetes service accounts")
    blocks = steps(
        keys("cluster.json", use="sig"),
        token(
            iss="https://kubernetes.default.svc.cluster.local",
            sub="system:serviceaccount:prod:billing",
            **{"kubernetes.io": {"namespace": "prod", "serviceaccount": {"name": "billing"}}},
        ),
        *applied(setup),
        *works_as_billing(swapped(work, "/var/run/secrets/baton/", "")),
    )
    follow(blocks, tmp_path)


def test_a_jwt_svid_names_its_agent(tmp_path):
    [setup] = printed(PAGE, "JWT-SVIDs")
    blocks = steps(
        keys("bundle.json", use="jwt-svid"),
        token(sub="spiffe://example.org/ns/prod/sa/billing"),
        *applied(setup),
        *works_as_billing(WORK),
    )
    follow(blocks, tmp_path)
