"""Credentials in files, which something else renews while a client runs."""

import codecs
import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator
from pathlib import Path

FilePath = str | os.PathLike[str] | None

_log = logging.getLogger("baton")
# More than a server takes in a call's headers.
_TOKEN_BYTES = 64 * 1024
_TIME_FOR_RENEWAL = 1.0


def _tries() -> Iterator[None]:
    """A client may be made while a file is being written, or between a certificate and its key."""
    end = time.monotonic() + _TIME_FOR_RENEWAL
    while time.monotonic() < end:
        yield
        time.sleep(0.05)
    yield


class TokenFile:
    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._path = Path(file).absolute()
        for _ in _tries():
            self._token = self._read()
            if self._token or not self._path.is_file():
                break
        if not self._token:
            raise ValueError(f"{self._path} must hold one token, in printable ASCII")

    def token(self) -> str:
        """What the file holds now, or else the last token that it held."""
        try:
            # A pipe can be read only once.
            if self._path.is_file():
                self._token = self._read() or self._token
        except OSError as error:
            _log.debug("keeping the last token: %s", error)
        return self._token

    def _read(self) -> str:
        with self._path.open("rb") as file:
            data = file.read(_TOKEN_BYTES + 1)
        # Windows PowerShell writes UTF-16.
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").strip()
        return text if len(data) <= _TOKEN_BYTES and text.isascii() and text.isprintable() else ""


class PemFiles:
    """Files that are of use only together. `check` raises OSError if they are of none."""

    def __init__(self, check: Callable[..., None], *files: str | os.PathLike[str]) -> None:
        self._check = check
        self._paths = [Path(file).absolute() for file in files]
        self._names = " and ".join(map(str, self._paths))
        self._good: tuple[bytes, ...] = ()
        self._complaint = ""
        if not self._are_files():
            # A pipe can be read only once, and so not checked.
            self._good = self._read()
        else:
            self._read_once_usable()
        # gRPC aborts the process when it is given an empty key.
        if not self._good or not all(self._good):
            raise ValueError(f"cannot use {self._names}: {self._complaint or 'nothing was read'}")

    def contents(self) -> tuple[bytes, ...]:
        """What the files hold now, or else the last contents that were good."""
        try:
            if self._are_files():
                self._refresh()
            self._complaint = ""
        except OSError as error:
            if self._complaint != str(error):
                _log.warning("keeping the last good contents of %s: %s", self._names, error)
            self._complaint = str(error)
        return self._good

    def _read_once_usable(self) -> None:
        for _ in _tries():
            try:
                self._refresh()
            except OSError as error:
                self._complaint = str(error)
            if self._good:
                return

    def _refresh(self) -> None:
        if (found := self._read()) != self._good:
            self._check(*self._paths)
            # `ssl` reads the files itself, so its verdict counts only if they are unchanged.
            if all(found) and self._read() == found:
                self._good = found

    def _are_files(self) -> bool:
        return all(path.is_file() for path in self._paths)

    def _read(self) -> tuple[bytes, ...]:
        return tuple(path.read_bytes() for path in self._paths)


def check_authorities(file: Path) -> None:
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)


def check_pair(key: Path, certificate: Path) -> None:
    # With no password, OpenSSL would ask at the terminal for that of an encrypted key.
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, password="")
