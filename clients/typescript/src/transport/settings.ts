import { isIPv4 } from "node:net";
import { invalid } from "../faults.js";

export interface ClientOptions {
  /** `BATON_ADDR`, or `http://127.0.0.1:7470`. With no scheme it is TLS, unless the host is loopback. */
  address?: string;
  /** `BATON_TOKEN`. */
  token?: string;
  /** `BATON_TOKEN_FILE`: a file that is read again when it is renewed. */
  tokenFile?: string;
  /** `BATON_AS`: the agent that an administrator acts as. */
  agent?: string;
  /** `BATON_NAMESPACE`: the namespace that the operator acts in. */
  namespace?: string;
  /** `BATON_CA_CERT`: a PEM file, which may be renewed. */
  caCert?: string;
  /** `BATON_CLIENT_CERT`: a PEM file, which may be renewed. */
  clientCert?: string;
  /** `BATON_CLIENT_KEY`: a PEM file, which may be renewed. */
  clientKey?: string;
  /** How long a call is repeated: 60,000 unless set, and at most 2,000 until the server has answered once. */
  patienceMs?: number;
}

/** All that a connection needs, as plain data that another thread can be given. */
export interface Endpoint extends Pick<ClientOptions, "caCert" | "clientCert" | "clientKey" | "agent" | "namespace"> {
  target: string;
  usesTls: boolean;
}

export function variable(name: string): string | undefined {
  return process.env[name] || undefined;
}

export function endpointOf(options: ClientOptions): Endpoint {
  const endpoint: Endpoint = {
    ...parseAddress(options.address ?? variable("BATON_ADDR") ?? "http://127.0.0.1:7470"),
    agent: options.agent ?? variable("BATON_AS"),
    namespace: options.namespace ?? variable("BATON_NAMESPACE"),
    caCert: options.caCert ?? variable("BATON_CA_CERT"),
    clientCert: options.clientCert ?? variable("BATON_CLIENT_CERT"),
    clientKey: options.clientKey ?? variable("BATON_CLIENT_KEY"),
  };
  if (!endpoint.clientCert !== !endpoint.clientKey) throw invalid("clientCert", "it and clientKey go together");
  if ((endpoint.caCert || endpoint.clientCert) && !endpoint.usesTls) {
    throw invalid("address", "certificates need an https address");
  }
  return endpoint;
}

function parseAddress(address: string): Pick<Endpoint, "target" | "usesTls"> {
  const hasScheme = address.includes("://");
  const text = hasScheme ? address : `https://${address}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  // The address is not quoted, since a password may be what is wrong with it.
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`) {
    throw invalid("address", "expected HOST:PORT, with or without http:// or https://");
  }
  const { hostname, port, protocol } = url;
  const isLoopback = ["localhost", "[::1]"].includes(hostname) || (isIPv4(hostname) && hostname.startsWith("127."));
  return {
    target: `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`,
    usesTls: hasScheme ? protocol === "https:" : !isLoopback,
  };
}
