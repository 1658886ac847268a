import { DeniedError, StoppedError, TaskError } from "../errors.js";
import { ignore, messageOf } from "../faults.js";
import { rpc } from "../transport/events.js";
import { read, write } from "../values/json.js";
import { type Schema, validate } from "../values/schema.js";
import { type Scope, scopes } from "./keys.js";
import type { Run } from "./run.js";

/** Runs `work` unless its result is saved, and saves it. */
export async function once<T>(
  run: Run,
  begin: { name: string; atMostOnce: boolean },
  schema: Schema<T>,
  work: () => unknown,
): Promise<T> {
  const [{ lease }, { name, atMostOnce }] = [run, begin];
  run.unlessStopped();
  let json = (await lease.record(lease.holder.call(rpc.beginOnce, begin))).valueJson;
  if (!json) {
    const scope: Scope = { name };
    try {
      json = await save(run, name, await scopes.run([scope, ...(scopes.getStore() ?? [])], work));
      scope.isSaved = true;
    } catch (error) {
      if (!atMostOnce || didNothing(run, error, scope)) {
        // The work's own error says more than one from here would.
        await lease.record(lease.holder.call(rpc.finishOnce, { name, withdraw: true })).catch(ignore);
      }
      run.errorsOfOnce.add(error);
      throw error;
    }
  }
  // Every run reads the saved text, so that all see the same value.
  return validate(schema, read(json, lease.origin)).catch((error: unknown) => {
    const message = `the result of "${name}" cannot be read: ${messageOf(error)}`;
    throw new TaskError(message, { code: "result_not_read", retryable: false });
  });
}

async function save(run: Run, name: string, value: unknown): Promise<string> {
  try {
    const valueJson = await run.stored(write(value));
    await run.lease.record(run.lease.holder.call(rpc.finishOnce, { name, valueJson }));
    return valueJson;
  } catch (error) {
    if (error instanceof StoppedError) throw error;
    const message = `the result of "${name}" cannot be saved: ${messageOf(error)}`;
    throw new TaskError(message, { code: "result_not_saved", retryable: false });
  }
}

function didNothing(run: Run, error: unknown, scope: Scope): boolean {
  if (error instanceof TaskError) {
    return !run.errorsOfOnce.has(error) && (error.retryAfterMs !== undefined || error.retryable === true);
  }
  return (error instanceof DeniedError || error instanceof StoppedError) && !!scope.wasHeldBack && !scope.hasToolCall;
}
