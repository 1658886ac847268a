// Schemas for the values that JSON and zod do not share.
import { z } from "zod";
import { Decimal } from "./values/decimal.js";
import { BatonFile } from "./values/file.js";

/** A check, unlike a transform or a custom type, leaves zod able to give JSON Schema in both directions. */
function converting<Output, Input>(
  expected: string,
  jsonSchema: Record<string, unknown>,
  convert: (value: unknown) => Output | undefined,
): z.ZodType<Output, Input> {
  const schema = z.unknown().check((payload) => {
    const converted = convert(payload.value);
    if (converted !== undefined) payload.value = converted;
    else payload.issues.push({ code: "custom", input: payload.value, message: `expected ${expected}` });
  });
  return schema.meta(jsonSchema) as unknown as z.ZodType<Output, Input>;
}

function toDecimal(value: unknown): Decimal | undefined {
  if (value instanceof Decimal) return value;
  const isNumber = typeof value === "bigint" || (typeof value === "number" && Number.isFinite(value));
  return isNumber ? new Decimal(value) : undefined;
}

/** A signed 64-bit integer, as a `bigint`. */
export const int64: z.ZodType<bigint, bigint | number> = converting(
  "a 64-bit integer",
  { type: "integer", format: "int64" },
  (value) => {
    const whole = toDecimal(value)?.asBigInt();
    return whole !== undefined && BigInt.asIntN(64, whole) === whole ? whole : undefined;
  },
);

/** Any number, as a `Decimal`. */
export const decimal: z.ZodType<Decimal, Decimal | bigint | number> = converting(
  "a number",
  { type: "number" },
  toDecimal,
);

/** A file that Baton stores. */
export const file: z.ZodType<BatonFile, BatonFile> = converting(
  "a file",
  {
    type: "object",
    properties: {
      baton_file: { type: "string" },
      size: { type: "integer", minimum: 0 },
      name: { type: "string" },
      media_type: { type: "string" },
    },
    required: ["baton_file", "size"],
  },
  (value) => (value instanceof BatonFile ? value : undefined),
);
