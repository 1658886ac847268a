import assert from "node:assert/strict";
import { test } from "node:test";
import { Decimal, OutputError, parseJson, stringifyJson } from "../src/index.js";
import { decimal, file, int64 } from "../src/zod.js";
import { z } from "zod";
import { canonical } from "../src/values/json.js";
import { jsonSchemaOf, validate } from "../src/values/schema.js";

void test("a number is a double only where that changes no digit", () => {
  const json = "[7,0.1,1e+30,9007199254740993,0.10000000000000000001,1e999,1e-999]";
  const exact = ["0.10000000000000000001", "1e999", "1e-999"].map((text) => new Decimal(text));
  assert.deepEqual(parseJson(json), [7, 0.1, 1e30, 9007199254740993n, ...exact]);
  assert.equal(stringifyJson(parseJson(json)), json);
  assert.equal(parseJson(stringifyJson(1e20)), 1e20);
  assert.throws(() => Number(exact[0]), TypeError);
});

void test("a plain number's schema refuses what it would round", async () => {
  for (const json of ['{"n":9007199254740993}', '{"n":0.10000000000000000001}']) {
    const reading = validate(z.object({ n: z.number() }), parseJson(json));
    await assert.rejects(reading, (error) => error instanceof OutputError && "n" in error.fields);
  }
});

void test("int64 takes whole numbers in its range, however they are written", () => {
  const read = (json: string): bigint | undefined => int64.safeParse(parseJson(json)).data;
  assert.deepEqual(["7", "7.0", "1e18", "-9223372036854775808.0"].map(read), [7n, 7n, 10n ** 18n, -(2n ** 63n)]);
  for (const json of ["9223372036854775808", "1.5", '"7"', "1e999999999"]) assert.equal(read(json), undefined);
});

void test("zod's own bigint takes a small integer too", async () => {
  const Ids = z.object({ ids: z.array(z.bigint()), count: z.number() });
  assert.deepEqual(await validate(Ids, parseJson('{"ids":[7,9007199254740993],"count":2}')), {
    ids: [7n, 9007199254740993n],
    count: 2,
  });
  assert.match(jsonSchemaOf(Ids), /"items":\{"type":"integer"/);
  assert.throws(() => jsonSchemaOf(z.object({ when: z.date() })), /returns/);
});

void test("the ready-made schemas give JSON Schema inside an object", () => {
  const schema = z.object({ id: int64.describe("Its number"), total: decimal, scan: file.optional() });
  const { properties, required } = JSON.parse(jsonSchemaOf(schema)) as z.core.JSONSchema.ObjectSchema;
  assert.deepEqual(required, ["id", "total"]);
  assert.deepEqual(properties?.id, { type: "integer", format: "int64", description: "Its number" });
  assert.deepEqual(properties.total, { type: "number" });
  assert.match(JSON.stringify(properties.scan), /"required":\["baton_file","size"\]/);
  assert.deepEqual([z.string(), z.unknown()].map(jsonSchemaOf), ["", ""]);
});

void test("what JSON would lose is an error that names the field", () => {
  const circle: Record<string, unknown> = {};
  circle.again = circle;
  for (const lost of [Infinity, new Map(), Promise.resolve(), Buffer.from("x"), new Date(NaN), circle]) {
    assert.throws(() => stringifyJson({ outer: [lost] }), /outer\.0/);
  }
});

void test("keys do not depend on the order of members", () => {
  assert.equal(canonical('{"b":[{"y":1,"x":2}],"a":0}'), canonical('{"a":0, "b":[{"x":2,"y":1}]}'));
});
