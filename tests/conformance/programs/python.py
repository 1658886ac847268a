"""The conformance program for Python. ../README.md says what it does."""

import asyncio
import hashlib
import os
import sys
import time
from decimal import Decimal
from pathlib import Path

import simplejson
from opentelemetry import context, propagate, trace
from pydantic import BaseModel

import baton

KINDS = {
    baton.InvalidRequestError: "invalid",
    baton.DeniedError: "denied",
    baton.NotFoundError: "not_found",
    baton.ConflictError: "conflict",
    baton.UnavailableError: "unavailable",
    baton.NeedsInputError: "needs_input",
    baton.FailedError: "failed",
    baton.CanceledError: "canceled",
    baton.PartialError: "partial",
    baton.OutputError: "output",
}


class Order(BaseModel):
    case: str
    id: int
    amount: Decimal
    text: str
    stamps: list[str]
    to: list[str]
    file: baton.File | None = None


async def hold(order, job):
    print("holding")
    try:
        while not Path(order.text).exists():
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        print("stopped")
        raise


async def handle(order: Order, job: baton.AsyncJob) -> Order:
    plain = order.model_copy(update={"case": "stamp", "to": []})
    match order.case:
        case "hold":
            await hold(order, job)
            order.text = str(job.attempt)
        case "repair":
            order.text = "repaired" if job.refusal else "wrong"
        case "report":
            await job.progress("half", 0.5)
            for piece in "abc":
                job.stream(piece)
            for _ in range(2):
                usage = {"input_tokens": 10, "output_tokens": 5, "cost_micros": 7}
                await job.add_usage(model="tiny", key="reply-1", **usage)
            order.text = f"{trace.get_current_span().get_span_context().trace_id:032x}"
        case "resume":
            if not (found := job.restore(int) or 0):
                await job.checkpoint(1)
                await hold(order, job)
            order.text = str(found)
        case "delegate":
            first, *rest = order.to
            child = order.model_copy(update={"to": rest}) if rest else plain
            order = await job.send(first, child, returns=Order)
        case "gather":
            child = await job.start(order.to[0], plain, returns=Order)
            await job.wait_for_children()
            order = await child.result()
        case "pipeline":

            def draft() -> str:
                print("drafting")
                return os.environ.get("BATON_BUILD", "")

            drafted = await job.once("draft", draft)
            for _ in range(2):
                await job.send(order.to[0], plain, returns=Order)
            answer = await job.ask("Which region?")
            await hold(order, job)
            order.text = f"{drafted}/{answer}"
        case "charge":

            async def charge() -> str:
                await hold(order, job)
                return "charged"

            try:
                order.text = await job.once("charge", charge, at_most_once=True)
            except baton.MayHaveRunError:
                order.text = "may have run"
        case "tool" | "tool_later":
            try:
                await job.authorize("pay", {"amount": order.amount}, hold=order.case == "tool")
                order.text = "allowed"
            except baton.DeniedError as denial:
                order.text = denial.reason
        case "limited" if not Path(order.text).exists():
            Path(order.text).touch()
            raise baton.TaskError("429", retry_after=0.2)
        case "file":
            order.file = baton.File((await order.file.aread()).upper(), name="upper.txt")
            job.attach(baton.File(b"noted", name="note.txt"))
            order.text = str(len(job.files))
        case "leak":
            order.text = job.delivery.lease.token
            await job.progress(order.text)
        case "refuse":
            raise baton.TaskError("none left", code="out_of_stock", retryable=False)
        case "throw":
            raise ValueError("boom")
        case "panic":
            sys.exit("boom")
    order.stamps.append("python")
    return order


def complain(error):
    for field in error.fields:
        print("field", field)
    kind = next(name for kind, name in KINDS.items() if isinstance(error, kind))
    print("error", kind, error.reason, str(error).replace("\n", " "))


async def flood(client, agent, order, count, concurrency):
    left, started = iter(range(count)), time.monotonic()

    async def keep_sending():
        for _ in left:
            try:
                await client.send(agent, order, returns=Order)
                print("done")
            except baton.BatonError as error:
                complain(error)

    await asyncio.gather(*(keep_sending() for _ in range(concurrency)))
    print("rate", count / (time.monotonic() - started))


async def outcome(client, order, mode, agent, argument=None):
    if mode == "send":
        context.attach(propagate.extract({"traceparent": os.environ.get("TRACEPARENT", "")}))
        return await client.send(agent, order, returns=Order)
    if mode == "loose":
        return await client.handoff((await client.start(agent, order)).id, returns=Order).result()
    if mode == "upload":
        order.file = baton.File(argument)
    key = argument if mode == "follow" else ""
    handoff = await client.start(agent, order, returns=Order, key=key)
    print("sent", handoff.id)
    match mode:
        case "follow":
            async for event in handoff.events():
                print("event", event.sequence)
        case "read":
            print("text", simplejson.dumps("".join([it.text async for it in handoff.text()])))
            try:
                await handoff.result()
            except baton.NeedsInputError as asked:
                print("question", asked.question)
                await handoff.answer("Europe")
        case "cancel":
            await handoff.cancel()
        case "upload":
            for file in await handoff.files():
                print("file", file.name, hashlib.sha256(await file.aread()).hexdigest())
    return await handoff.result()


async def send(mode, agent, *rest):
    order = Order(**simplejson.load(sys.stdin, use_decimal=True))
    async with baton.AsyncClient() as client:
        if mode == "flood":
            return await flood(client, agent, order, *map(int, rest))
        try:
            result = await outcome(client, order, mode, agent, *rest)
            print("result", simplejson.dumps(result.model_dump(exclude={"file"})))
        except baton.BatonError as error:
            complain(error)


if sys.argv[1] == "work":
    concurrency, lease, grace = map(int, sys.argv[2:])
    baton.worker(concurrency=concurrency, lease=lease, grace=grace)(handle).run()
else:
    asyncio.run(send(*sys.argv[1:]))
