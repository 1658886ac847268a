"""A connection to a server, and who to call it as."""

from typing import Self, TypedDict, Unpack

from baton import v1

from ._confinement import variable
from ._connection import Connection
from ._credentials import FilePath, TokenFile
from ._link import Link
from ._listing import Approval, approvals
from ._loop import block_on, on_network_loop
from ._sender import AsyncSender, Sender
from ._terms import refuse_unknown


class ClientOptions(TypedDict, total=False):
    token: str
    token_file: FilePath
    agent: str
    namespace: str
    ca_cert: FilePath
    client_cert: FilePath
    client_key: FilePath
    patience: float


class AsyncClient(AsyncSender):
    """Connects at the first call. Any thread or event loop may use it.

    What is not given comes from the variables that the `baton` command reads.
    """

    def __init__(self, address: str | None = None, **options: Unpack[ClientOptions]) -> None:
        refuse_unknown(options, ClientOptions)
        link = Link(
            address or variable("BATON_ADDR") or "http://127.0.0.1:7470",
            options.get("ca_cert", variable("BATON_CA_CERT")),
            options.get("client_cert", variable("BATON_CLIENT_CERT")),
            options.get("client_key", variable("BATON_CLIENT_KEY")),
        )
        token, token_file = _token_or_file(options)
        headers = {
            "authorization": token and f"Bearer {token}",
            "baton-as": options.get("agent", variable("BATON_AS")),
            "baton-namespace": options.get("namespace", variable("BATON_NAMESPACE")),
        }
        # gRPC's own error would quote the token.
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ValueError("the token, agent and namespace must be printable ASCII")
        given = tuple((name, value) for name, value in headers.items() if value)
        self._connection = Connection(link, given, options.get("patience", 60), token_file)

    async def approvals(self) -> list[Approval]:
        """The tool calls that wait for a decision which the caller may make."""
        return await approvals(self._connection)

    async def approve(self, approval_id: str, note: str = "") -> None:
        """Allows the call, once."""
        await self.call(v1.DecideApprovalRequest(approval_id=approval_id, approve=True, note=note))

    async def deny(self, approval_id: str, note: str = "") -> None:
        """Refuses the call. The handler reads the note."""
        await self.call(v1.DecideApprovalRequest(approval_id=approval_id, note=note))

    async def close(self) -> None:
        await on_network_loop(self._connection.link.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Client(Sender):
    """The blocking form of AsyncClient."""

    _async: AsyncClient

    def __init__(self, address: str | None = None, **options: Unpack[ClientOptions]) -> None:
        self._async = AsyncClient(address, **options)

    def approvals(self) -> list[Approval]:
        return block_on(self._async.approvals())

    def approve(self, approval_id: str, note: str = "") -> None:
        block_on(self._async.approve(approval_id, note))

    def deny(self, approval_id: str, note: str = "") -> None:
        block_on(self._async.deny(approval_id, note))

    def close(self) -> None:
        block_on(self._async.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _token_or_file(options: ClientOptions) -> tuple[str, TokenFile | None]:
    """Arguments win over variables, and then a token over a file."""
    if "token" in options or options.get("token_file"):
        token, file = options.get("token", ""), options.get("token_file")
    else:
        token = variable("BATON_TOKEN")
        file = options.get("token_file", variable("BATON_TOKEN_FILE"))
    token = token.strip()
    return token, TokenFile(file) if file and not token else None
