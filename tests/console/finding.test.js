// What the console lets a person find and understand.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { follow, openTab, press, sidewaysScroll, startConsole } from "./browser.js";
import { startServer } from "./server.js";

const PHONE = { width: 390, height: 844 };
const LONG_NAME = "accounts_receivable_reconciliation_specialist_for_western_europe";
const GUARDED = { task: { permitted_tools: ["refund"] }, policy: { approval_required: ["refund"] } };
const REVIEWED = { return_contract: { reviewer: "editor" } };
const COUNTED = { return_contract: { output_schema: { type: "object", properties: { total: { type: "integer" } }, required: ["total"] } } };
const CLOCK = /\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC/;

const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const reads = async (locator, pattern) => assert.match(await locator.innerText(), pattern);
const visit = (page, id) => page.goto(`/console/handoffs/${id}`);
const titles = (page) => page.locator("td.wide > a").allInnerTexts();
const headlines = (page) => page.locator(".events b").allInnerTexts();
const to = (agent) => ({ route: { agent } });

// Takes the next work as `agent`, with the lease's own routes and commands.
async function hold({ url, baton }, agent = "analyst") {
  const post = (route, token, body) => fetch(url + route, { method: "POST", headers: { authorization: `Bearer ${token}` }, body });
  const received = await post("/v1/receive?wait=20s&lease=60s", await baton("token", "add", agent));
  const { handoff_id: id, lease } = await received.json();
  const call = async (route, body, status = 200) => {
    const response = await post(`/v1/handoff/${id}/${route}`, lease.token, JSON.stringify(body));
    assert.equal(response.status, status, await response.text());
  };
  return {
    call,
    run: (...words) => baton(...words, "--token", lease.token),
    spend: (model, micros) => call("usage", { model, usage: { cost_micros: micros } }),
    fail: (code, message) => call("result", { type: "handoff_error", error_code: code, error_message: message, rollback_required: true }),
  };
}

async function search(page, words) {
  await page.getByRole("searchbox").fill(words);
  await Promise.all([page.waitForEvent("load"), press(page, "Find")]);
}

// Where each character of `text` is drawn within an element, from the left.
function placesOf(locator, text) {
  return locator.evaluate((element, text) => {
    const walker = element.ownerDocument.createTreeWalker(element, 4 /* text nodes */);
    const characters = [];
    for (let node = walker.nextNode(); node; node = walker.nextNode()) {
      for (let offset = 0; offset < node.length; offset++) characters.push([node, offset]);
    }
    const start = element.textContent.indexOf(text);
    if (start < 0) throw new Error(`"${element.textContent}" lacks "${text}"`);
    return characters.slice(start, start + text.length).map(([node, offset]) => {
      const range = element.ownerDocument.createRange();
      range.setStart(node, offset);
      range.setEnd(node, offset + 1);
      return range.getBoundingClientRect().left;
    });
  }, text);
}

async function assertLeftToRight(locator, ...texts) {
  const places = (await Promise.all(texts.map((text) => placesOf(locator, text)))).flat();
  assert.deepEqual(places, places.toSorted((a, b) => a - b), `${texts.join(", ")} are out of order`);
}

// Whether its text lies on the screen's width, and nothing around it cuts that off.
async function assertReadable(locator) {
  const isWhole = await locator.evaluate((element) => {
    const range = element.ownerDocument.createRange();
    range.selectNodeContents(element);
    const text = range.getBoundingClientRect();
    for (let box = element; box; box = box.parentElement) {
      const { left, right, top, bottom } = box.getBoundingClientRect();
      const cuts = element.ownerDocument.defaultView.getComputedStyle(box).overflow !== "visible";
      if (cuts && (text.left < left - 1 || text.right > right + 1 || text.top < top - 1 || text.bottom > bottom + 1)) return false;
    }
    return text.width > 0 && text.left >= 0 && text.right <= element.ownerDocument.documentElement.clientWidth;
  });
  assert.ok(isWhole, `"${await locator.textContent()}" is cut off`);
}

test("a search finds an order number, or words in any order", async (t) => {
  const { page, send } = await startConsole(t);
  await send("Refund ORD-4711");
  await send("Ship the parcel", { metadata: { labels: { order: "4711" } } });
  await send("Refund ORD-47110");
  await search(page, "4711");
  assert.deepEqual(await titles(page), ["Ship the parcel", "Refund ORD-4711"]);
  await search(page, "PARCEL ship");
  assert.deepEqual(await titles(page), ["Ship the parcel"]);
});

test("a search for an id opens that handoff", async (t) => {
  const { page, send } = await startConsole(t);
  await search(page, await send("Refund order 7"));
  await reads(page.locator("h1"), /Refund order 7/);
});

test("a search shows nothing of a handoff that the reader may not see", async (t) => {
  const { url, baton, send } = await startServer(t);
  const id = await send("Refund order 7");
  const page = await openTab(url);
  await baton("agent", "add", "stranger");
  await follow(page, await baton("console", "--as", "stranger"));
  for (const words of [id, "Refund"]) {
    await search(page, words);
    await reads(page.locator("#live h2"), /Nothing fits/);
  }
});

test("filters narrow a search, and stay filled in", async (t) => {
  const { page, send, take } = await startConsole(t);
  for (const batch of ["1", "2"]) {
    await send(`Refund batch ${batch}`, { metadata: { labels: { batch } } });
    await (await take()).fail("declined");
  }
  await send("Refund the rest", { metadata: { labels: { batch: "1" } } });
  await page.getByLabel("State").selectOption("failed");
  await page.getByText("More filters").click();
  await page.getByLabel("Label").fill("batch=1");
  await search(page, "refund");
  assert.deepEqual(await titles(page), ["Refund batch 1"]);
  assert.ok(await page.getByLabel("Label").isVisible());
  assert.equal(await page.getByLabel("Label").inputValue(), "batch=1");
});

test("a filter that cannot be read is named, and the form is kept", async (t) => {
  const { page } = await startConsole(t);
  assert.equal((await page.goto("/console?search=refund&since=lately")).status(), 400);
  await reads(page.getByRole("alert"), /since/);
  assert.equal(await page.getByRole("searchbox").inputValue(), "refund");
});

test("a row shows labels, cost, the reason for a failure and refused results", async (t) => {
  const server = await startConsole(t);
  const id = await server.send("Count the refunds", { ...COUNTED, metadata: { labels: { batch: "7" } } });
  const work = await hold(server);
  await work.spend("small", 1_250_000);
  await work.call("result", { total: "many" }, 422);
  await work.fail("LEDGER_LOCKED", "The ledger is locked");
  await server.page.reload();
  for (const pattern of [/batch=7/, /1\.25/, /LEDGER_LOCKED/, /refused results: 1/]) await reads(server.page.locator(`#row-${id}`), pattern);
});

test("a failed handoff opens with its outcome, and the receiver's code and message", async (t) => {
  const server = await startConsole(t);
  const { page, send } = server;
  const id = await send("Refund order 7");
  await (await hold(server)).fail("CARD_EXPIRED", "The card expired in May");
  await page.setViewportSize(PHONE);
  await visit(page, id);
  await reads(page.locator("#outcome h2"), /Failed after/);
  await reads(page.locator("#failure"), /by analyst CARD_EXPIRED\s+The card expired in May/);
  const { y, height } = await page.locator("#failure").boundingBox();
  assert.ok(y + height < PHONE.height);
});

test("refused text stands beside its violations, until a result fits", async (t) => {
  const server = await startConsole(t);
  const { page, send } = server;
  const id = await send("Count the refunds", COUNTED);
  const work = await hold(server);
  await work.call("result", { total: "many" }, 422);
  await visit(page, id);
  await reads(page.locator("#refused pre").first(), /"many"/);
  await reads(page.locator("#refused .violations"), /\/total .*integer/);
  await work.call("result", { total: 12 });
  await shows(page, "#result", "12");
  assert.equal(await page.locator("#refused").count(), 0);
});

// The editor sends the analyst's first draft back.
async function sendDraftBack({ baton, send, take }) {
  const editor = await baton("agent", "add", "editor");
  const id = await send("Write to the customer", REVIEWED);
  await (await take()).finish("Dear customer, no.");
  await (await take(editor)).finish('{"verdict": "revise", "feedback": "Name the order"}');
  await take();
  return id;
}

test("a draft that was sent back is shown with its feedback", async (t) => {
  const server = await startConsole(t);
  await visit(server.page, await sendDraftBack(server));
  await reads(server.page.locator("#sent-back"), /editor sent back\s+Name the order[^]*Dear customer, no\./);
});

test("a handoff's files are listed, and can be saved", async (t) => {
  const { page, url, baton, send, take } = await startConsole(t);
  const headers = { authorization: `Bearer ${await baton("token", "add", "supervisor")}` };
  const list = await (await fetch(`${url}/v1/files?name=names.txt`, { method: "POST", headers, body: "b\na\n" })).json();
  const id = await send("Sort the names", { payload: { list }, return_contract: { output_schema: { type: "object" } } });
  const work = await take();
  await work.finish(JSON.stringify({ sorted: await work.upload("sorted & done.html", "a\nb\n") }));
  await visit(page, id);
  for (const [name, content] of [["names.txt", "b\na\n"], ["sorted & done.html", "a\nb\n"]]) {
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name }).click()]);
    assert.deepEqual([download.suggestedFilename(), readFileSync(await download.path(), "utf8")], [name, content]);
  }
});

test("a handoff's cost is that of its whole run", async (t) => {
  const server = await startConsole(t);
  const id = await server.send("Plan the trip");
  await (await server.take()).delegate("Find a train");
  await (await hold(server)).spend("large", 2_500_000);
  await visit(server.page, id);
  await reads(server.page.locator("#cost"), /2\.50/);
});

test("text streams in as it is written", async (t) => {
  const { page, send, take } = await startConsole(t);
  const id = await send("Tell a story");
  const work = await take();
  await visit(page, id);
  await work.report({ text: "Once upon" });
  await shows(page, "#text pre", "Once upon");
  await work.report({ text: " a time" });
  await shows(page, "#text pre", "Once upon a time");
});

// Opens a tree of 230 on a phone. One failure is early in it, and one is late.
async function openLargeTree(t) {
  const { page, baton, send, take } = await startConsole(t);
  const clerk = await baton("agent", "add", "clerk");
  const [ids, failed] = [[await send("Check every invoice")], []];
  const work = await take();
  for (let number = 1; number < 230; number++) {
    const fails = number === 40 || number === 225;
    ids.push(await work.delegate(`Check invoice ${number}`, to(fails ? "clerk" : "supervisor")));
    if (fails) {
      await (await take(clerk)).fail("unreadable");
      failed.push(ids.at(-1));
    }
  }
  await page.setViewportSize(PHONE);
  await visit(page, ids[0]);
  const lanes = (scope) => page.locator(`${scope} a.lane:visible`).evaluateAll((all) => all.map(({ href }) => href.split("/").at(-1)));
  return { page, ids, failed, lanes };
}

test("a large tree leads with all that failed, and folds the rest", async (t) => {
  const { ids, failed, lanes } = await openLargeTree(t);
  assert.deepEqual(await lanes("#tree"), [ids[0], ...failed]);
});

test("the events of a large tree are within two screens and twenty Tabs", async (t) => {
  const { page } = await openLargeTree(t);
  assert.ok((await page.locator("#events").boundingBox()).y < 2 * PHONE.height);
  for (let tabs = 0; (await page.locator("#events :focus").count()) === 0; tabs++) {
    assert.ok(tabs < 20);
    await page.keyboard.press("Tab");
  }
});

test("the pages of a large tree reach every handoff", async (t) => {
  const { page, ids, lanes } = await openLargeTree(t);
  await page.getByText("The whole tree").click();
  const seen = await lanes("#whole-tree");
  const later = page.getByRole("link", { name: "Later handoffs" });
  while (await later.isVisible()) {
    await Promise.all([page.waitForEvent("load"), later.click()]);
    seen.push(...(await lanes("#whole-tree")));
  }
  assert.deepEqual(new Set(seen), new Set(ids));
});

test("events say who sent it, and to whom it was offered", async (t) => {
  const { page, url, baton, send } = await startConsole(t);
  const id = await send("Refund order 7");
  const headers = { authorization: `Bearer ${await baton("token", "add", "analyst")}` };
  await fetch(`${url}/v1/receive?wait=20s&accept=false`, { method: "POST", headers });
  await visit(page, id);
  assert.deepEqual((await headlines(page)).slice(0, 2), ["supervisor sent it to analyst", "Offered to analyst"]);
});

test("an event says whose breaker moved the work", async (t) => {
  const server = await startServer(t, "--breaker-failures", "1");
  const { url, baton, send, take } = server;
  await baton("agent", "add", "backup");
  await send("Keep the backup listening", to("backup"));
  await hold(server, "backup");
  await send("Open the breaker");
  await (await hold(server)).call("result", { type: "handoff_error", error_code: "DOWN", error_message: "down" });
  const id = await send("Refund order 7", { route: undefined, delivery: { steps: [{ routes: [{ agent: "analyst" }, { agent: "backup" }] }] } });
  await take(await baton("token", "add", "backup"));
  const page = await openTab(url);
  await follow(page, await baton("console"));
  await visit(page, id);
  const event = page.locator(".events li", { hasText: "breaker" });
  await reads(event, /breaker of analyst|analyst's breaker/);
  assert.doesNotMatch(await event.innerText(), /supervisor/);
});

test("the events of a review name the reviewer", async (t) => {
  const server = await startConsole(t);
  await visit(server.page, await sendDraftBack(server));
  const said = (await headlines(server.page)).filter((line) => line.includes("draft"));
  assert.deepEqual(said, ["The draft went to editor for review", "editor sent the draft back"]);
});

test("the event of a transfer names its target", async (t) => {
  const server = await startConsole(t);
  await server.baton("agent", "add", "billing");
  const id = await server.send("Refund order 7");
  await (await hold(server)).run("transfer", "--to", "billing");
  await visit(server.page, id);
  await reads(server.page.locator("#events"), /analyst transferred it to billing/);
});

test("the event of a decision names the approver, the requester and the tool", async (t) => {
  const { page, baton, send, take, status } = await startConsole(t);
  const id = await send("Refund order 7", GUARDED);
  await (await take()).authorize("refund", "{}");
  await baton("approvals", "deny", (await status(id)).approvals[0].id);
  await visit(page, id);
  await reads(page.locator("#events"), /admin denied the call of analyst to refund/);
});

test("clock times can be read without a hover", async (t) => {
  const { page, send, take } = await startConsole(t);
  const id = await send("Refund order 7");
  await (await take()).fail("declined");
  await page.setViewportSize(PHONE);
  for (const [path, selector, pattern] of [
    ["/console", `#row-${id} time`, CLOCK],
    ["/console/waiting", "article time", CLOCK],
    [`/console/handoffs/${id}`, "#event-1 time", /\d\d:\d\d:\d\d/],
  ]) {
    await page.goto(path);
    await reads(page.locator(selector), pattern);
    await assertReadable(page.locator(selector));
  }
});

test("a chart's values can be read without a hover", async (t) => {
  const { page, send, take } = await startConsole(t);
  await send("Refund order 7");
  await (await take()).fail("declined");
  await page.goto("/console/trends");
  const chart = page.locator("figure", { hasText: "Outcomes" });
  await chart.getByText("Values").press("Enter");
  await reads(chart.getByRole("table"), /From\s+Completed\s+Partial\s+Failed\s+Canceled\s+.*\d\d:\d\d.*\s+0\s+0\s+1\s+0$/);
});

// On a phone: a child of an agent with a long name has failed, at a cost.
async function failUnderLongName(t) {
  const server = await startConsole(t);
  await server.baton("agent", "add", LONG_NAME);
  const root = await server.send("Close the books");
  const child = await (await server.take()).delegate("Match the payments", to(LONG_NAME));
  const work = await hold(server, LONG_NAME);
  await work.spend("small", 1_250_000);
  await work.fail("THE_LEDGER_IS_LOCKED_BY_THE_MONTHLY_CLOSING_RUN", "locked");
  await server.page.setViewportSize(PHONE);
  return { page: server.page, root, child };
}

test("on a phone, a failed lane keeps its name", async (t) => {
  const { page, root, child } = await failUnderLongName(t);
  await visit(page, root);
  for (const part of [".task b", ".task .quiet", ".number", ".badge", ".trouble"]) await assertReadable(page.locator(`#lane-${child} ${part}`));
});

test("a long name hides no figure", async (t) => {
  const { page } = await failUnderLongName(t);
  for (const width of [PHONE.width, 920]) {
    await page.setViewportSize({ ...PHONE, width });
    for (const path of ["/console", "/console/agents", "/console/trends"]) {
      await page.goto(path);
      const figures = await page.locator("tr", { hasText: LONG_NAME }).locator("td[data-name]:not(:empty)").all();
      assert.ok(figures.length > 0, path);
      for (const figure of figures) await assertReadable(figure);
      assert.equal(await sidewaysScroll(page), 0, path);
    }
  }
});

test("a direction mark cannot make order 1234 read as 4321", async (t) => {
  const { page, send, take } = await startConsole(t);
  const text = "Refund order \u202e1234";
  const id = await send(text, GUARDED);
  await (await take()).authorize("refund", JSON.stringify({ text }));
  for (const [path, selector] of [
    ["/console", "td.wide > a"],
    ["/console/waiting", "article pre"],
    ["/console/waiting", "article h3 + p"],
    [`/console/handoffs/${id}`, "h1"],
    [`/console/handoffs/${id}`, ".lane .task"],
  ]) {
    await page.goto(path);
    await assertLeftToRight(page.locator(selector), "order", "1234");
  }
});

test("right-to-left text reorders nothing around it", async (t) => {
  const { page, send, take } = await startConsole(t);
  await send("שלום", { ...GUARDED, metadata: { labels: { שם: "1234" } } });
  await (await take()).authorize("refund", JSON.stringify({ מאת: "דנה", amounts: "א 12 34" }));
  await page.reload();
  await assertLeftToRight(page.locator(".labels"), "ש", "=", "1234");
  await page.goto("/console/waiting");
  await assertLeftToRight(page.locator("article pre"), "מ", "ד");
  await assertLeftToRight(page.locator("article pre"), "12", "34");
  await assertLeftToRight(page.locator("article h3 + p"), "“", "ש", "”");
});

test("right-to-left words still read from the right", async (t) => {
  const { page, send } = await startConsole(t);
  await visit(page, await send("הזמנה 1234 בוטלה"));
  await assertLeftToRight(page.locator("h1"), "ב", "1234", "ז");
});

test("trends opens on the window of `baton stats`", async (t) => {
  const { page, baton } = await startConsole(t);
  const [, window] = /--window[^]*?\[default: (\w+)\]/.exec(await baton("stats", "--help"));
  await page.goto("/console/trends");
  assert.equal(await page.locator(".choice [aria-current]").innerText(), window);
});

test("trends shows cost by agent and by model", async (t) => {
  const server = await startConsole(t);
  const { page, send } = server;
  await send("Plan the trip");
  const work = await hold(server);
  await work.spend("small", 250_000);
  await work.spend("large", 3_000_000);
  await work.call("result", "Take the train.");
  await page.goto("/console/trends");
  const cost = (table, hasText) => page.getByRole("table", { name: table }).locator("tr", { hasText }).locator("[data-name=Cost]").innerText();
  assert.deepEqual([await cost("By agent", "analyst"), await cost("By model", "small"), await cost("By model", "large")], ["3.25", "0.25", "3.00"]);
});
