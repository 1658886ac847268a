import { hasReason, messageOf } from "../faults.js";
import { onAbort } from "../signals.js";
import type { Lease, Report } from "./lease.js";

/** Each report is a commit, so the text of this long shares one. */
const GATHERING_MS = 100;
/** In UTF-16 units, each of which takes at most three bytes. */
const PIECE_LENGTH = 128 << 10;
const MAX_UNSENT_LENGTH = 16 << 20;

/** Progress and streamed text, for as long as the handoff's history has room. */
export class Notes {
  #unsent = "";
  #timer: NodeJS.Timeout | undefined;
  /** Keeps the pieces in order. */
  #sending = Promise.resolve();
  #isFull = false;

  constructor(private readonly lease: Lease) {
    onAbort(lease.ended.signal, () => clearTimeout(this.#timer));
  }

  async report(report: Report): Promise<void> {
    if (this.#isFull) return;
    try {
      await this.lease.report(report);
    } catch (error) {
      if (!hasReason(error, "LIMIT_EXCEEDED")) throw error;
      this.#giveUp(messageOf(error));
    }
  }

  write(text: string): void {
    if (this.#isFull || this.lease.ended.isSet) return;
    if (this.#unsent.length + text.length > MAX_UNSENT_LENGTH)
      return this.#giveUp("too much text waits for the server");
    this.#unsent += text;
    this.#timer ??= setTimeout(() => void this.send({ isWhole: false }), GATHERING_MS);
  }

  /** Unless the text is whole, an end that may be the start of a secret or of a character is kept for later. */
  send({ isWhole }: { isWhole: boolean }): Promise<void> {
    return (this.#sending = this.#sending.then(async () => {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      let text = this.lease.secrets.redacted(this.#unsent);
      const end = isWhole ? text.length : boundary(text, this.lease.secrets.doubtfulFrom(text));
      [text, this.#unsent] = [text.slice(0, end), text.slice(end)];
      try {
        while (text) {
          const length = boundary(text, PIECE_LENGTH);
          await this.report({ text: text.slice(0, length) });
          text = text.slice(length);
        }
      } catch (error) {
        // After a piece that is lost, the others would only mislead.
        this.#giveUp(messageOf(error));
      }
    }));
  }

  #giveUp(cause: string): void {
    if (!this.#isFull && !this.lease.ended.isSet) this.lease.log(`no more progress is recorded: ${cause}`);
    this.#isFull = true;
  }
}

/** Moves a cut back if it would split a surrogate pair. */
function boundary(text: string, index: number): number {
  return /[\ud800-\udbff]/.test(text.charAt(index - 1)) ? index - 1 : index;
}
