// examples/page, served from an origin of its own.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { openTab } from "./browser.js";
import { startModel } from "./model.js";
import { listen, start, startServer } from "./server.js";

const FILES = { "/": ["index.html", "text/html"], "/page.js": ["page.js", "text/javascript"] };
const MARKUP = '<img src="x.svg" onerror="alert(1)"><b>bold</b>';

function startSite(t) {
  return listen(t, ({ url }, reply) => {
    const [path] = url.split("?");
    if (!FILES[path]) return reply.writeHead(404).end();
    const [name, type] = FILES[path];
    reply.writeHead(200, { "content-type": type }).end(readFileSync(new URL(`page/${name}`, import.meta.url)));
  });
}

// A server with one queued handoff. `open` gives a tab that follows it.
async function startRun(t, goal = "Tell a story", more = {}) {
  const allowed = await startSite(t);
  const server = await startServer(t, "--allow-origin", allowed);
  const id = await server.send(goal, more);
  const watch = (...flags) => server.baton("token", "watch", "--as", "supervisor", "--show-notes", id, ...flags);
  async function open({ site = allowed, token, expected, prepare } = {}) {
    const page = await openTab(site, { otherOrigins: [server.url], expected });
    await prepare?.(page);
    await page.goto(`/#${new URLSearchParams({ server: server.url, id, token: token ?? (await watch()) })}`);
    return page;
  }
  return { ...server, id, watch, open };
}

const shows = (locator, hasText) => locator.filter({ hasText }).waitFor();
const partOf = (page, id, name) => page.locator(`[id="${id}"] .${name}`).first();
const textOf = (page, id) => partOf(page, id, "text");
const hasEnded = (page) => shows(page.getByRole("status"), "The run has ended.");

test("a real model's tokens show while it works, and add up to the result", async (t) => {
  const model = await startModel(t);
  // Without a schema, so small a model may ask a question, or never stop.
  const contract = { return_contract: { output_schema: { type: "string", minLength: 40, maxLength: 200 } } };
  const { id, open, connection, status } = await startRun(t, "Tell a story about a lighthouse", contract);
  const page = await open();
  page.setDefaultTimeout(200_000);
  start(t, "work", ...connection, "--as", "analyst", "--once", ...model.flags, "--model-option", "temperature=0");

  await shows(textOf(page, id), /.{20}/);
  assert.equal(await partOf(page, id, "state").textContent(), "working");

  model.letEnd();
  await hasEnded(page);
  const output = JSON.parse((await status(id)).result.outputJson);
  for (const shown of [textOf(page, id), textOf(page, "result")]) assert.equal(JSON.parse(await shown.textContent()), output);
});

test("a child's text shows in a block within its parent's", async (t) => {
  const { id, open, take } = await startRun(t);
  const page = await open();
  const parent = await take();
  await parent.report({ text: "The outline" });
  await parent.delegate("Write the first chapter");
  const child = await take();
  await child.report({ text: "The first chapter" });
  await shows(page.locator(`[id="${id}"] > [id="${child.id}"] > .text`), "The first chapter");
  assert.equal(await textOf(page, id).textContent(), "The outline");
});

test("a block shows its agent, its state and its latest note", async (t) => {
  const { id, open, take } = await startRun(t);
  const page = await open();
  await shows(partOf(page, id, "state"), "queued");
  const work = await take();
  await work.report({ note: "reading" });
  await work.report({ note: "writing" });
  await shows(partOf(page, id, "note"), /^writing$/);
  assert.equal(await page.locator(".handoff h2").textContent(), "analyst working");
});

test("text that starts anew replaces the old", async (t) => {
  const { id, open, take } = await startRun(t);
  const page = await open();
  const first = await take();
  await first.report({ text: "A false start" });
  await shows(textOf(page, id), "A false start");
  await first.give({ status: "failed", error: { message: "The disk is busy", retryable: true } });
  const second = await take();
  await second.report({ text: "Once upon " });
  await second.report({ text: "a time" });
  await shows(textOf(page, id), "a time");
  assert.equal(await textOf(page, id).textContent(), "Once upon a time");
});

for (const signal of ["SIGTERM", "SIGKILL"]) {
  test(`the text has no gap or repeat across a restart after ${signal}`, async (t) => {
    const { id, open, take, stop, startAgain } = await startRun(t);
    const page = await open();
    const work = await take();
    await work.report({ text: "before, " });
    await shows(textOf(page, id), "before");

    // Offline, so that the next piece is sure to be written while the page is away.
    await stop(signal);
    await shows(page.getByRole("status"), "Connecting again");
    await page.context().setOffline(true);
    const restarted = await startAgain();
    await work.report({ text: "between, " });
    await page.context().setOffline(false);

    await shows(textOf(page, id), "between");
    await work.report({ text: "after" });
    await work.finish("Told");
    await hasEnded(page);
    assert.equal(await textOf(page, id).textContent(), "before, between, after");
    await restarted.stop("SIGKILL");
  });
}

test("the page tries again when the server is busy", async (t) => {
  const { id, open, url } = await startRun(t);
  const busy = (route) => route.fulfill({ status: 503, headers: { "access-control-allow-origin": "*" } });
  const page = await open({ prepare: (page) => page.route(`${url}/**`, busy, { times: 2 }) });
  await shows(partOf(page, id, "state"), "queued");
});

test("a page that is opened after the end shows the whole run", async (t) => {
  const { id, open, take } = await startRun(t, "Count", { return_contract: { output_schema: { type: "object" } } });
  const work = await take();
  await work.report({ text: "One, two, three" });
  await work.finish('{"n": 3}');
  const page = await open();
  await hasEnded(page);
  assert.equal(await textOf(page, id).textContent(), "One, two, three");
  assert.deepEqual(JSON.parse(await textOf(page, "result").textContent()), { n: 3 });
});

test("a result's link saves its file", async (t) => {
  const { open, take } = await startRun(t);
  const page = await open();
  const work = await take();
  const file = await work.upload("Q&A #1.txt", "Once upon a time");
  await work.give({ status: "completed", result: { artifacts: [{ content: "Told" }, { file }] } });
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: file.name }).click()]);
  assert.equal(download.suggestedFilename(), "Q&A #1.txt");
  assert.equal(readFileSync(await download.path(), "utf8"), "Once upon a time");
});

test("markup stays text", async (t) => {
  const { id, open, take } = await startRun(t);
  const page = await open();
  const work = await take();
  await work.report({ text: MARKUP, note: MARKUP });
  await shows(partOf(page, id, "note"), MARKUP);
  const artifacts = [{ content: MARKUP }, { file: await work.upload(MARKUP, "bytes") }];
  await work.give({ status: "completed", result: { summary: MARKUP, artifacts } });
  for (const place of [".handoff .text", "#result .text", "#result .note", "#result a"]) await shows(page.locator(place), MARKUP);
  assert.equal(await page.locator("img, b").count(), 0);
});

test("a page on another origin is refused", async (t) => {
  const { open } = await startRun(t);
  const site = await startSite(t);
  const page = await open({ site, expected: /blocked by CORS policy/ });
  await shows(page.getByRole("alert"), `--allow-origin ${site}`);
  assert.equal(await page.locator(".handoff").count(), 0);
});

test("the page says when its token has expired", async (t) => {
  const { open, watch } = await startRun(t);
  const page = await open({ token: await watch("--lifetime", "3s") });
  await shows(page.getByRole("alert"), "The token has expired");
});

test("a token in the query is not taken", async (t) => {
  const site = await startSite(t);
  const page = await openTab(site);
  await page.goto("/?id=some-id&token=some-token");
  await shows(page.getByRole("alert"), "#id=HANDOFF_ID&token=WATCH_TOKEN");
});
