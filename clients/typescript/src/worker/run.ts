import { StoppedError } from "../errors.js";
import { invalid } from "../faults.js";
import type { Refusal, WaitFor } from "../proto.js";
import { Switch } from "../signals.js";
import type { BatonFile } from "../values/file.js";
import type { Written } from "../values/json.js";
import { Keys, type Scope } from "./keys.js";
import type { Lease } from "./lease.js";
import type { Notes } from "./notes.js";

export type Ending = { question: string; key: string } | { waitFor: WaitFor };

export interface Checkpoint {
  json: string;
  number: number;
}

/** The state of one run of a handler. */
export class Run {
  readonly stop: Switch;
  readonly keys = new Keys();
  readonly attached: BatonFile[] = [];
  /** For each tool call that was allowed, the `once`s that it was made in. */
  readonly toolCalls: Scope[][] = [];
  /** Errors that have come out of a `once`, and so say nothing of what the code around that did. */
  readonly errorsOfOnce = new Set<unknown>();
  hasSavedCheckpoint = false;
  /** It holds whatever the handler returns. */
  ending: Ending | undefined;

  constructor(
    readonly lease: Lease,
    readonly notes: Notes,
    public checkpoint: Checkpoint,
    readonly refusal: Refusal | undefined,
  ) {
    this.stop = new Switch(lease.workplace.stop, lease.ended.signal);
  }

  unlessStopped(): void {
    if (this.stop.isSet) throw new StoppedError();
  }

  endWith(ending: Ending): never {
    this.ending ??= ending;
    this.stop.set();
    throw new StoppedError();
  }

  /** Checks a value that is to be stored, and uploads its files. */
  async stored({ json, files }: Written): Promise<string> {
    const { secrets, holder } = this.lease;
    if (secrets.areIn(json)) throw invalid("value", "it holds the lease token or the end user's, which is a secret");
    for (const file of files) await this.lease.record(file.store(holder));
    return json;
  }
}
