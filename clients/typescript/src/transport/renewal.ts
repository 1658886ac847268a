import { readFileSync } from "node:fs";
import { invalid, messageOf } from "../faults.js";

const REREAD_MS = 1000;

/** A value that is made from files, and made anew when they change. The last good one is kept. */
export class Renewed<T> {
  readonly #paths: (string | undefined)[];
  readonly #make: (texts: string[]) => T;
  #texts: string[];
  #value: T;
  #readAt = performance.now();

  constructor(field: string, paths: (string | undefined)[], make: (texts: string[]) => T) {
    this.#paths = paths;
    this.#make = make;
    try {
      this.#texts = this.#read();
      this.#value = make(this.#texts);
    } catch (error) {
      throw invalid(field, `cannot use ${paths.filter(Boolean).join(", ")}: ${messageOf(error)}`);
    }
  }

  get(): T {
    return performance.now() - this.#readAt < REREAD_MS ? this.#value : this.fresh();
  }

  fresh(): T {
    this.#readAt = performance.now();
    try {
      const texts = this.#read();
      if (texts.some((text, index) => text !== this.#texts[index])) this.#value = this.#make(texts);
      this.#texts = texts;
    } catch {
      // A renewal may be half written.
    }
    return this.#value;
  }

  #read(): string[] {
    // `trim` also removes a byte order mark.
    return this.#paths.map((path) => (path ? readFileSync(path, "utf8").trim() : ""));
  }
}
