import { inspect } from "node:util";
import { BatonError, InvalidRequestError } from "./errors.js";

export function hasReason(error: unknown, ...reasons: string[]): boolean {
  return error instanceof BatonError && reasons.includes(error.reason);
}

export function isTransient(error: unknown): boolean {
  return hasReason(error, "UNAVAILABLE", "OVERLOADED");
}

export function invalid(field: string, cause: string): InvalidRequestError {
  return new InvalidRequestError("INVALID_REQUEST", `${field}: ${cause}`, { fields: { [field]: cause } });
}

/** Anything can be thrown, and `fetch` keeps what matters in the cause. */
export function messageOf(error: unknown, depth = 0): string {
  if (!(error instanceof Error)) return typeof error === "string" ? error : inspect(error);
  const message = String(error.message || error.name);
  return error.cause === undefined || depth === 5 ? message : `${message}: ${messageOf(error.cause, depth + 1)}`;
}

/** For a failure that shows again where it matters. */
export function ignore(): undefined {
  return undefined;
}
