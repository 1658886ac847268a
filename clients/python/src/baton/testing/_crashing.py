"""Makes a handler's work end as if its process had died."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from baton import v1

from .._errors import BatonError, Stopped
from .._lease import Lease
from .._loop import on_network_loop
from .._receiver import Receiver

# The shortest that the server allows, so that the next attempt comes soon.
_LAST_PERIOD = Duration(seconds=1)


class Crashes:
    def __init__(self, after: str | None) -> None:
        # The `once` whose saving brings a crash, until it has.
        self.after = after
        self._leases: set[Lease] = set()

    def receiver(self, *arguments: Any, **options: Any) -> Receiver:
        crashes = self

        class Crashable(Receiver):
            async def _work_on(self, lease: Lease) -> None:
                crashes._enlist(lease)
                try:
                    await super()._work_on(lease)
                finally:
                    crashes._leases.discard(lease)

        return Crashable(*arguments, **options)

    async def crash(self) -> None:
        """For the network loop. Nothing more reaches the server, which finds the leases lapsed."""
        for lease in list(self._leases):
            holder, lease.holder = lease.holder, replace(lease.holder, stop=lease.ended)
            lease.end()
            with suppress(BatonError):
                await holder.call(v1.ReportProgressRequest(lease_period=_LAST_PERIOD))

    def _enlist(self, lease: Lease) -> None:
        record = lease.record

        async def record_then_crash(request: Message) -> Any:
            response = await record(request)
            is_saved = isinstance(request, v1.FinishOnceRequest) and not request.withdraw
            if is_saved and getattr(request, "name", "") == self.after:
                self.after = None
                await on_network_loop(self.crash())
                raise Stopped
            return response

        self._leases.add(lease)
        lease.record = record_then_crash  # type: ignore[method-assign]
