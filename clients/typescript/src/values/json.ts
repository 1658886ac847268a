import { parse } from "lossless-json";
import { invalid } from "../faults.js";
import { Decimal } from "./decimal.js";
import { BatonFile, type Origin } from "./file.js";

/** The most that a server can be set to take. It also ends a value that holds itself. */
const DEEPEST = 200;

/** A value as JSON, with the files in it, which have yet to be uploaded. */
export interface Written {
  json: string;
  files: BatonFile[];
}

/** As `JSON.parse`, but an unsafe integer is a `bigint`, and another number that would be rounded a `Decimal`. */
export function parseJson(json: string): unknown {
  return parse(json, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue });
}

/** As `JSON.stringify`, but a `bigint` or `Decimal` is a number, and what JSON would lose is an error. */
export function stringifyJson(value: unknown): string {
  return write(value).json;
}

function parseNumber(text: string): number | bigint | Decimal {
  if (/^-?\d+$/.test(text)) return Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text);
  const decimal = new Decimal(text);
  return decimal.asNumber() ?? decimal;
}

/** Also makes a file of each reference to one, and adds it to `files`. */
export function read(json: string, origin: Origin, files: BatonFile[] = []): unknown {
  const revive = (value: unknown): unknown => {
    if (typeof value !== "object" || value === null || value instanceof Decimal) return value;
    if (Array.isArray(value)) return value.map(revive);
    const { baton_file: sha256, size, name = "", media_type: mediaType = "" } = value as Record<string, unknown>;
    const hasTexts = typeof sha256 === "string" && typeof name === "string" && typeof mediaType === "string";
    if (hasTexts && typeof size === "number" && Number.isInteger(size)) {
      files.push(BatonFile.received({ sha256, size: BigInt(size), name, mediaType }, origin));
      return files.at(-1);
    }
    return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, revive(member)]));
  };
  return revive(parseJson(json || "null"));
}

export function write(root: unknown, { sortsKeys = false } = {}): Written {
  const files: BatonFile[] = [];
  const path: (string | number)[] = [];
  const refuse = (cause: string): never => {
    throw invalid(path.slice(0, 20).join(".") || "value", cause);
  };
  const writeAt = (key: string | number, value: unknown): string => {
    if (path.push(key) > DEEPEST) refuse("it holds itself, or is nested too deeply");
    const json = writeOne(value);
    path.pop();
    return json;
  };
  const writeOne = (given: unknown): string => {
    if (given instanceof Decimal || typeof given === "bigint") return given.toString();
    if (given instanceof BatonFile) files.push(given);
    if (given instanceof Date && Number.isNaN(given.getTime())) refuse("the date is invalid");
    if (ArrayBuffer.isView(given)) refuse("JSON cannot hold bytes: use a BatonFile");
    const value = hasToJson(given) ? given.toJSON() : given;
    if (value === null || value === undefined) return "null";
    if (typeof value === "string" || typeof value === "boolean") return JSON.stringify(value);
    if (typeof value === "number") {
      if (!Number.isFinite(value)) refuse(`JSON cannot hold ${value}`);
      // In plain digits, a large double would be read as an exact integer.
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
    }
    if (Array.isArray(value)) return `[${Array.from(value, (item, index) => writeAt(index, item)).join(",")}]`;
    const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
    if (kind !== "Object") refuse(`JSON cannot hold this ${kind}`);
    const members = Object.entries(value).filter(([, member]) => member !== undefined);
    if (sortsKeys) members.sort(([one], [other]) => (one < other ? -1 : 1));
    return `{${members.map(([key, member]) => `${JSON.stringify(key)}:${writeAt(key, member)}`).join(",")}}`;
  };
  return { json: writeOne(root), files };
}

/** The same text for equal values, in whatever order their keys were added. */
export function canonical(json: string): string {
  return write(parseJson(json || "null"), { sortsKeys: true }).json;
}

function hasToJson(value: unknown): value is { toJSON(): unknown } {
  return typeof value === "object" && value !== null && "toJSON" in value && typeof value.toJSON === "function";
}
