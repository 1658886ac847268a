import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { AnySchema, DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { Metadata, type ServiceError, status } from "@grpc/grpc-js";
import * as errors from "../errors.js";

const KINDS: Partial<Record<status, typeof errors.BatonError>> = {
  [status.INVALID_ARGUMENT]: errors.InvalidRequestError,
  [status.UNAUTHENTICATED]: errors.DeniedError,
  [status.PERMISSION_DENIED]: errors.DeniedError,
  [status.NOT_FOUND]: errors.NotFoundError,
  [status.ALREADY_EXISTS]: errors.ConflictError,
  [status.ABORTED]: errors.ConflictError,
  [status.FAILED_PRECONDITION]: errors.ConflictError,
  [status.UNAVAILABLE]: errors.UnavailableError,
  [status.RESOURCE_EXHAUSTED]: errors.UnavailableError,
};
/** A connection that is refused or cut shows as any of these. */
const LOST = [status.UNAVAILABLE, status.UNKNOWN, status.INTERNAL, status.CANCELLED, status.DEADLINE_EXCEEDED];

export function isStatus(error: unknown): error is ServiceError {
  return error instanceof Error && "metadata" in error && error.metadata instanceof Metadata;
}

/** The error that Baton gave, unless the status came from the network or a proxy. */
export function fromServer(failure: ServiceError): errors.BatonError | undefined {
  const [encoded] = failure.metadata.get("grpc-status-details-bin");
  if (!(encoded instanceof Uint8Array)) return undefined;
  try {
    const details = fieldsOf(encoded, 3).map((bytes) => fromBinary(AnySchema, bytes));
    const detail = (name: string): Uint8Array | undefined =>
      details.find(({ typeUrl }) => typeUrl.endsWith(`/google.rpc.${name}`))?.value;
    const info = detail("ErrorInfo");
    if (textOf(info, 2) !== "baton") return undefined;
    const reason = textOf(info, 1);
    const [delay] = fieldsOf(detail("RetryInfo"), 1);
    const Kind = reason === "MAY_HAVE_RUN" ? errors.MayHaveRunError : (KINDS[failure.code] ?? errors.BatonError);
    return new Kind(reason, failure.details, {
      metadata: pairsOf(info, 3),
      fields: pairsOf(detail("BadRequest"), 1),
      retryAfterMs: delay && durationMs(fromBinary(DurationSchema, delay)),
    });
  } catch {
    // Details that cannot be read are not Baton's.
    return undefined;
  }
}

export function fromElsewhere({ code, details }: ServiceError, target: string): errors.BatonError {
  // Node ends a connection with ENHANCE_YOUR_CALM when a peer resets many streams.
  if (LOST.includes(code) || (code === status.RESOURCE_EXHAUSTED && details.startsWith("Bandwidth exhausted"))) {
    return new errors.UnavailableError("UNAVAILABLE", `no Baton server answered at ${target}: ${details}`);
  }
  return new (KINDS[code] ?? errors.BatonError)(status[code], `${target} refused the call: ${details}`);
}

/** The `google.rpc` messages hold only strings and messages, so they are read by field number. */
function fieldsOf(message: Uint8Array | undefined, wanted: number): Uint8Array[] {
  const reader = new BinaryReader(message ?? new Uint8Array());
  const found: Uint8Array[] = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) found.push(reader.bytes());
    else reader.skip(type, number);
  }
  return found;
}

function textOf(message: Uint8Array | undefined, number: number): string {
  return new TextDecoder().decode(fieldsOf(message, number)[0]);
}

function pairsOf(message: Uint8Array | undefined, number: number): Record<string, string> {
  return Object.fromEntries(fieldsOf(message, number).map((pair) => [textOf(pair, 1), textOf(pair, 2)]));
}
