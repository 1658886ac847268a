import { randomUUID } from "node:crypto";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { DescMessage, DescMethod, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { type Duration, durationFromMs, durationMs } from "@bufbuild/protobuf/wkt";
import { type ClientUnaryCall, Metadata, type requestCallback } from "@grpc/grpc-js";
import { BatonError } from "../errors.js";
import { ignore, invalid } from "../faults.js";
import { onAbort } from "../signals.js";
import { Connection } from "./connection.js";
import { Renewed } from "./renewal.js";
import { Retries } from "./retries.js";
import { type ClientOptions, endpointOf, variable } from "./settings.js";

/** A call that takes this much longer than its wait is taken for lost, and made again. */
const SILENCE_MS = 30_000;
/** Under the idle timeout of common proxies, and under the server's default limit. */
const WAIT_MS = 25_000;
const UNIT_MS: Record<string, number> = { m: 60_000, s: 1000, ms: 1 };

export type Method<Kind, In extends DescMessage, Out extends DescMessage> = DescMethod & {
  methodKind: Kind;
  input: In;
  output: Out;
};
type Token = string | Renewed<string>;

/** Makes calls with one credential, and repeats them safely. */
export class Caller {
  readonly #token: Token;

  constructor(
    readonly connection: Connection,
    token: Token,
    readonly patienceMs: number,
    readonly signal?: AbortSignal,
  ) {
    this.#token = token;
  }

  static from(options: ClientOptions): Caller {
    const { patienceMs = 60_000 } = options;
    if (!(patienceMs >= 0)) throw invalid("patienceMs", "expected 0 or more");
    return new Caller(new Connection(endpointOf(options)), tokenOf(options), patienceMs);
  }

  with(changes: { token?: string; patienceMs?: number; signal?: AbortSignal }): Caller {
    const { token = this.#token, patienceMs = this.patienceMs, signal = this.signal } = changes;
    return new Caller(this.connection, token, patienceMs, signal);
  }

  get hasTokenFile(): boolean {
    return typeof this.#token !== "string";
  }

  token({ fresh = false } = {}): string {
    if (typeof this.#token === "string") return this.#token;
    return fresh ? this.#token.fresh() : this.#token.get();
  }

  async call<In extends DescMessage, Out extends DescMessage>(
    method: Method<"unary", In, Out>,
    fields: MessageInitShape<In>,
  ): Promise<MessageShape<Out>> {
    const request = { ...create<In>(method.input, fields) } as MessageShape<In> & { wait?: Duration };
    const key = "requestId" in request ? "requestId" : method.name === "SendHandoff" ? "idempotencyKey" : undefined;
    if (key && !Reflect.get(request, key)) Reflect.set(request, key, randomUUID());
    const askedMs = request.wait ? durationMs(request.wait) : 0;
    const waitEnd = performance.now() + askedMs;
    const retries = new Retries(this);
    for (;;) {
      const headers = this.#headers(retries.begin());
      // Encoded here, since gRPC would report a bad field as INTERNAL, which is repeated.
      const bytes = toBinary(method.input, request);
      const options = { deadline: Date.now() + askedMs + SILENCE_MS };
      try {
        const reply = await this.#reply((done) =>
          this.connection.channel().makeUnaryRequest(pathOf(method), toBuffer, toBuffer, bytes, headers, options, done),
        );
        retries.succeeded();
        return fromBinary<Out>(method.output, reply);
      } catch (failure) {
        await retries.pauseAfter(failure, this.connection.hasAnswered && performance.now() < waitEnd);
      }
      if (askedMs > 0) request.wait = durationFromMs(Math.max(0, Math.floor(waitEnd - performance.now())));
    }
  }

  /** Makes a call with a long wait, or with the longest that the server allows. */
  async waiting<T>(call: (wait: Duration) => Promise<T>): Promise<T> {
    try {
      return await call(durationFromMs(WAIT_MS));
    } catch (error) {
      if (!(error instanceof BatonError) || error.metadata.limit !== "max_wait") throw error;
      const terms = [...(error.metadata.maximum ?? "").matchAll(/(\d+)([a-z]+)/g)];
      const maximumMs = terms.reduce((sum, [, count, unit = ""]) => sum + Number(count) * (UNIT_MS[unit] ?? 0), 0);
      if (maximumMs === 0) throw error;
      return call(durationFromMs(maximumMs));
    }
  }

  /** A stream that is opened again whenever it breaks, with whatever `request` gives by then. */
  async *stream<In extends DescMessage, Out extends DescMessage>(
    method: Method<"server_streaming", In, Out>,
    request: () => MessageInitShape<In>,
  ): AsyncGenerator<MessageShape<Out>> {
    const retries = new Retries(this);
    for (;;) {
      const headers = this.#headers(retries.begin());
      const bytes = toBinary(method.input, create<In>(method.input, request()));
      const call = this.connection
        .channel()
        .makeServerStreamRequest(pathOf(method), toBuffer, toBuffer, bytes, headers);
      let wasOpen = false;
      call.on("error", ignore).on("metadata", () => (wasOpen = true));
      const detach = onAbort(this.signal, () => call.cancel());
      // Silence for longer than keepalives take means a dead connection.
      const silence = setTimeout(() => call.cancel(), 2 * SILENCE_MS).unref();
      try {
        for await (const reply of call as AsyncIterable<Buffer>) {
          retries.succeeded();
          silence.refresh();
          yield fromBinary<Out>(method.output, reply);
        }
        return;
      } catch (failure) {
        await retries.pauseAfter(failure, wasOpen);
      } finally {
        clearTimeout(silence);
        detach();
        call.cancel();
      }
    }
  }

  /** Sends a stream, from its start at each try. */
  async upload<In extends DescMessage>(
    method: Method<"client_streaming", In, DescMessage>,
    requests: () => AsyncIterable<MessageInitShape<In>>,
  ): Promise<void> {
    const retries = new Retries(this);
    for (;;) {
      const headers = this.#headers(retries.begin());
      try {
        await this.#reply((done, fail) => {
          const call = this.connection
            .channel()
            .makeClientStreamRequest(pathOf(method), toBuffer, toBuffer, headers, done);
          let hasEnded = false;
          let resume: () => void = ignore;
          // A write to a call that has failed may never be confirmed.
          call.on("error", ignore).on("status", () => {
            hasEnded = true;
            resume();
          });
          const feed = async (): Promise<void> => {
            for await (const request of requests()) {
              if (hasEnded) return;
              const bytes = toBinary(method.input, create<In>(method.input, request));
              await new Promise<void>((resolve) => call.write(bytes, (resume = resolve)));
            }
            call.end();
          };
          feed().catch((error: unknown) => {
            fail(error);
            call.cancel();
          });
          return call;
        });
        return retries.succeeded();
      } catch (failure) {
        await retries.pauseAfter(failure);
      }
    }
  }

  #reply(
    start: (done: requestCallback<Buffer>, fail: (error: unknown) => void) => Pick<ClientUnaryCall, "cancel">,
  ): Promise<Buffer> {
    let detach: () => void = ignore;
    return new Promise<Buffer>((resolve, reject) => {
      const call = start((error, reply) => (error ? reject(error) : resolve(reply ?? Buffer.alloc(0))), reject);
      detach = onAbort(this.signal, () => call.cancel());
    }).finally(() => detach());
  }

  #headers(token: string): Metadata {
    const { agent, namespace } = this.connection.endpoint;
    const headers = new Metadata();
    if (token) headers.set("authorization", `Bearer ${token}`);
    if (agent) headers.set("baton-as", agent);
    if (namespace) headers.set("baton-namespace", namespace);
    return headers;
  }
}

function tokenOf(options: ClientOptions): Token {
  const hasArgument = options.token !== undefined || options.tokenFile !== undefined;
  const token = hasArgument ? options.token : variable("BATON_TOKEN");
  const path = hasArgument ? options.tokenFile : variable("BATON_TOKEN_FILE");
  if (token) return checked(token.trim());
  return path ? new Renewed("tokenFile", [path], ([text = ""]) => checked(text)) : "";
}

/** gRPC's own complaint would quote the token. */
function checked(token: string): string {
  if (!/^[!-~]+$/.test(token)) throw invalid("token", "expected one word of printable ASCII");
  return token;
}

function pathOf(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

function toBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}
