import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { OutputError } from "../errors.js";
import { invalid, messageOf } from "../faults.js";

/** A zod schema, or any other Standard Schema. */
export type Schema<T> = StandardSchemaV1<unknown, T>;
/** One that also gives JSON Schema, which the server checks results by. */
export type ResultSchema<T> = Schema<T> & StandardJSONSchemaV1<unknown, T>;

const jsonSchemas = new WeakMap<object, string>();

/** The error names each field at fault. */
export async function validate<T>(schema: Schema<T> | undefined, value: unknown): Promise<T> {
  if (!schema) return value as T;
  const outcome = await schema["~standard"].validate(value);
  if (!outcome.issues) return outcome.value;
  const holder = { value };
  if (widen(holder, outcome.issues)) return validate(schema, holder.value);
  // JSON has only `null` for what a function that returns nothing gives.
  const asNothing = value === null ? await schema["~standard"].validate(undefined) : outcome;
  if (!asNothing.issues) return asNothing.value;
  const faults = outcome.issues.map((issue) => [pathOf(issue).join(".") || "value", issue.message] as const);
  const message = faults.map((fault) => fault.join(": ")).join("; ");
  throw new OutputError("DOES_NOT_FIT", message, { fields: Object.fromEntries(faults) });
}

/** JSON does not say which small integers are a `bigint`, but a schema's complaints do. Says whether any was. */
function widen(holder: object, issues: readonly StandardSchemaV1.Issue[]): boolean {
  let hasWidened = false;
  for (const issue of issues) {
    if (!("expected" in issue) || issue.expected !== "bigint") continue;
    const path = ["value", ...pathOf(issue)];
    const key = path.pop() ?? "";
    const parent = path.reduce<object>((outer, step) => Object(Reflect.get(outer, step)) as object, holder);
    const found: unknown = Reflect.get(parent, key);
    if (Number.isSafeInteger(found) && Reflect.set(parent, key, BigInt(found as number))) hasWidened = true;
  }
  return hasWidened;
}

function pathOf({ path = [] }: StandardSchemaV1.Issue): string[] {
  return Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
}

/** zod has no JSON Schema of its own for a `bigint`. */
const ZOD_OPTIONS = {
  unrepresentable: ({ zodSchema }: { zodSchema: { _zod: { def: { type: string } } } }): object | undefined =>
    zodSchema._zod.def.type === "bigint" ? { type: "integer" } : undefined,
};

/** Empty for a schema that takes any text, or any value. */
export function jsonSchemaOf(schema: ResultSchema<unknown>): string {
  let json = jsonSchemas.get(schema);
  if (json !== undefined) return json;
  try {
    // The receiver writes what goes into the schema, before its defaults and transforms.
    const { jsonSchema, vendor } = schema["~standard"];
    const whole = jsonSchema.input({ target: "draft-2020-12", libraryOptions: vendor === "zod" ? ZOD_OPTIONS : {} });
    const rules = JSON.stringify({ ...whole, $schema: undefined, title: undefined });
    json = ["{}", '{"type":"string"}'].includes(rules) ? "" : JSON.stringify(whole);
  } catch (error) {
    throw invalid("returns", `it gives no JSON Schema: ${messageOf(error)}`);
  }
  jsonSchemas.set(schema, json);
  return json;
}
