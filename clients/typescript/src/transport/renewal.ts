import { readFileSync, statSync } from "node:fs";
import { invalid, messageOf } from "../faults.js";

const REREAD_MS = 1000;
// A client that is made between the writes of a certificate and of its key waits for the second.
const TIME_FOR_RENEWAL_MS = 1000;
const PAUSE_MS = 50;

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
      [this.#texts, this.#value] = this.#first();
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
      if (!this.#canBeReread()) return this.#value;
      const texts = this.#read();
      if (texts.some((text, index) => text !== this.#texts[index])) this.#value = this.#make(texts);
      this.#texts = texts;
    } catch {
      // A renewal may be half written.
    }
    return this.#value;
  }

  #first(): [string[], T] {
    const end = performance.now() + TIME_FOR_RENEWAL_MS;
    for (;;) {
      const [isLast, texts] = [performance.now() >= end, this.#read()];
      try {
        return [texts, this.#make(texts)];
      } catch (error) {
        if (isLast || !this.#canBeReread()) throw error;
      }
      // A constructor cannot await.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, PAUSE_MS);
    }
  }

  /** A second read of a pipe would block. */
  #canBeReread(): boolean {
    return this.#paths.every((path) => !path || statSync(path).isFile());
  }

  #read(): string[] {
    // `trim` also removes a byte order mark.
    return this.#paths.map((path) => (path ? readFileSync(path, "utf8").trim() : ""));
  }
}
