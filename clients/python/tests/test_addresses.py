import pytest

from baton._address import parse_address


@pytest.mark.parametrize(
    ("address", "target", "is_secure"),
    [
        ("localhost:7470", "localhost:7470", False),
        ("LOCALHOST:7470", "LOCALHOST:7470", False),
        ("127.0.0.1:7470", "127.0.0.1:7470", False),
        ("127.8.9.10", "127.8.9.10:80", False),
        ("[::1]:7470", "[::1]:7470", False),
        ("0.0.0.0:7470", "0.0.0.0:7470", True),
        ("[::]:7470", "[::]:7470", True),
        ("192.0.2.1:7470", "192.0.2.1:7470", True),
        ("baton.example", "baton.example:443", True),
        ("localhost.example:7470", "localhost.example:7470", True),
        ("127.0.0.1.example:7470", "127.0.0.1.example:7470", True),
        ("http://baton.example:7470", "baton.example:7470", False),
        ("https://localhost:7470", "localhost:7470", True),
    ],
)
def test_an_address_with_no_scheme_means_tls_beyond_loopback(address, target, is_secure):
    assert parse_address(address) == (target, is_secure)
