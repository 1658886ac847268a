import { X509Certificate } from "node:crypto";
import { type ChannelCredentials, type ChannelOptions, Client, credentials } from "@grpc/grpc-js";
import { BatonError } from "../errors.js";
import { Renewed } from "./renewal.js";
import type { Endpoint } from "./settings.js";

const OPTIONS: ChannelOptions = {
  "grpc.initial_reconnect_backoff_ms": 50,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.dns_min_time_between_resolutions_ms": 1000,
  "grpc.keepalive_time_ms": 30_000,
  // The server bounds its responses, by a limit that its operator may raise.
  "grpc.max_receive_message_length": -1,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  "grpc.use_local_subchannel_pool": 1,
};

/** A channel to the server, which is replaced when its certificates are renewed. */
export class Connection {
  /** Until then the address may well be wrong, so calls give up soon. */
  hasAnswered = false;
  readonly #credentials: Renewed<ChannelCredentials>;
  #open?: { channel: Client; credentials: ChannelCredentials };
  #isClosed = false;

  constructor(readonly endpoint: Endpoint) {
    const { caCert, clientKey, clientCert, usesTls } = endpoint;
    this.#credentials = new Renewed("certificates", [caCert, clientKey, clientCert], (texts) => {
      if (!usesTls) return credentials.createInsecure();
      const [authority, key, certificate] = texts.map((text) => (text ? Buffer.from(text) : null));
      // TLS itself takes any text as a list of authorities, and then trusts nobody.
      if (caCert) new X509Certificate(authority ?? "");
      if (clientCert && !(key && certificate)) throw new Error("a file is empty");
      return credentials.createSsl(authority, key, certificate);
    });
  }

  channel(): Client {
    if (this.#isClosed) throw new BatonError("CLOSED", "the client is closed");
    const current = this.#credentials.get();
    if (this.#open?.credentials !== current) {
      this.#open?.channel.close();
      this.#open = { channel: new Client(this.endpoint.target, current, OPTIONS), credentials: current };
    }
    return this.#open.channel;
  }

  close(): void {
    this.#isClosed = true;
    this.#open?.channel.close();
  }
}
