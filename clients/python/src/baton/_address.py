"""Reads a server's address."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def parse_address(address: str) -> tuple[str, bool]:
    """Gives `host:port`, and whether to use TLS."""
    if "@" in address:
        raise ValueError("the address cannot hold a user or a password")
    has_scheme = "://" in address
    url = urlsplit(address if has_scheme else f"https://{address}")
    if url.scheme not in ("http", "https") or not url.hostname or url.path.strip("/"):
        raise ValueError(f"{address!r} is no address like http://127.0.0.1:7470")
    # A token leaves this machine in plaintext only if the address asks for that.
    is_secure = url.scheme == "https" if has_scheme else not _is_loopback(url.hostname)
    return url.netloc if url.port else f"{url.netloc}:{443 if is_secure else 80}", is_secure


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
