import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { Handoff } from "./sending/handoff.js";
import { type SendOptions, begin } from "./sending/send.js";
import { Caller, type Method } from "./transport/caller.js";
import type { ClientOptions } from "./transport/settings.js";
import type { Schema } from "./values/schema.js";

/** Sends handoffs. It connects at its first call, and does not keep the process alive while it is idle. */
export class Client {
  /** @internal */
  readonly caller: Caller;

  constructor(options?: ClientOptions);
  /** @internal */
  constructor(caller: Caller);
  constructor(source: ClientOptions | Caller = {}) {
    this.caller = source instanceof Caller ? source : Caller.from(source);
  }

  /** Hands a task over, and waits for its result. */
  async send<T = unknown>(agent: string, payload: unknown, options: SendOptions<T> = {}): Promise<T> {
    const caller = this.caller.with({ signal: options.signal });
    return (await begin({ caller }, agent, payload, options, { waits: true })).result();
  }

  /** Hands a task over, and returns once it is on disk. */
  start<T = unknown>(agent: string, payload: unknown, options: SendOptions<T> = {}): Promise<Handoff<T>> {
    return begin({ caller: this.caller.with({ signal: options.signal }) }, agent, payload, options, { waits: false });
  }

  /** A handoff that was sent earlier. */
  handoff<T = unknown>(id: string, returns?: Schema<T>): Handoff<T> {
    return new Handoff(this.caller, id, returns);
  }

  /** Makes any unary call, such as `HandoffService.method.listHandoffs`, with a request id and safe repeats. */
  call<In extends DescMessage, Out extends DescMessage>(
    method: Method<"unary", In, Out>,
    request: MessageInitShape<In>,
    { signal }: { signal?: AbortSignal } = {},
  ): Promise<MessageShape<Out>> {
    return this.caller.with({ signal }).call(method, request);
  }

  close(): void {
    this.caller.connection.close();
  }
}
