import type { Lease } from "../proto.js";

/** The tokens of a lease, which must stay out of all that is stored. */
export class Secrets {
  readonly #tokens: string[];

  constructor(lease: Lease) {
    // A token that is only a word or two is a stand-in, and may well be ordinary text.
    this.#tokens = [lease.token, lease.userToken].filter((token) => token.length >= 8);
  }

  areIn(text: string): boolean {
    return this.#tokens.some((token) => text.includes(token));
  }

  redacted(text: string, maxBytes = Infinity): string {
    const clean = this.#tokens.reduce((rest, token) => rest.replaceAll(token, "[secret]"), text);
    if (clean.length * 3 <= maxBytes) return clean;
    return clean.slice(0, new TextEncoder().encodeInto(clean, new Uint8Array(maxBytes)).read);
  }

  /** Where the end of a text begins that more text could make into a secret. */
  doubtfulFrom(text: string): number {
    const longest = Math.max(0, ...this.#tokens.map((token) => token.length));
    let start = Math.max(0, text.length - longest);
    while (start < text.length && !this.#tokens.some((token) => token.startsWith(text.slice(start)))) start += 1;
    return start;
  }
}
