import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

const read = (path: string): string => readFileSync(new URL(`../../../../${path}`, import.meta.url), "utf8");

void test("the manual's code is the example's", () => {
  const blocks = [...read("docs/typescript.md").matchAll(/```ts\n(?:\/\/ (\S+)\n)?([^]*?)```/g)];
  assert.ok(blocks.length > 0);
  for (const [, name = "", code] of blocks) assert.equal(code, read(`examples/typescript/${name}`));
});
