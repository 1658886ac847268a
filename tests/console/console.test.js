import assert from "node:assert/strict";
import { test } from "node:test";

import { follow, hasFocus, logIn, openTab, press, shows, sidewaysScroll, startConsole } from "./browser.js";
import { GUARDED, findLine, start, startServer } from "./server.js";

// Has `text` stand wherever an agent's words are shown. Gives each page, with the places that show it.
async function fillWith(text, { baton, send, take }) {
  await baton("agent", "describe", "--as", "analyst", "--summary", text);
  const finished = await send(text, { payload: { text }, metadata: { labels: { note: text } } });
  const work = await take();
  await work.report({ note: text });
  await work.finish(text);
  await send(text);
  await (await take()).ask(text);
  await send(text);
  await (await take()).fail(text);
  await send(text, GUARDED);
  await (await take()).authorize("refund", JSON.stringify({ text }));
  return {
    "/console": ["td a"],
    [`/console/handoffs/${finished}`]: ["h1", ".lane", "#result pre", "#events", "#envelope pre", ".facts dd"],
    "/console/waiting": ["[id^=approval] pre", "[id^=question] blockquote", "[id^=dead] blockquote"],
    "/console/agents": ["#agent-analyst"],
    "/console/trends": [],
  };
}

test("a token logs in to the page that was asked for, until the log-out", async (t) => {
  const { url, adminToken } = await startServer(t);
  const page = await openTab(url);
  assert.equal((await page.goto("/console/agents")).status(), 401);
  await logIn(page, "wrong");
  await page.getByRole("alert").waitFor();
  await logIn(page, adminToken);
  await page.locator("#agent-analyst").waitFor();

  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, "Strict"]);
  assert.ok(!cookie.value.includes(adminToken));

  await press(page, "Log out");
  await shows(page, "h1", "Log in");
  assert.equal((await page.goto("/console")).status(), 401);
});

test("a link logs in one browser only", async (t) => {
  const { url, baton } = await startServer(t);
  const link = await baton("console");
  await follow(await openTab(url), link);
  const second = await openTab(url);
  await second.goto(link);
  assert.match(await second.getByRole("alert").innerText(), /was used/);
});

test("the list and a handoff's page follow the work without a reload", async (t) => {
  const { page, send, take } = await startConsole(t);
  await shows(page, "h2", "No handoffs yet");
  const id = await send("Sum up the incident");
  await shows(page, `#row-${id}`, "queued");
  await page.getByRole("link", { name: "Sum up the incident" }).click();
  await shows(page, "#state", "queued");
  const heading = await page.locator("h1").elementHandle();

  const work = await take();
  await work.report({ note: "read half of the logs" });
  const child = await work.delegate("Count the errors", { route: { agent: "supervisor" } });
  await shows(page, "#state", "working");
  await shows(page, "#events", "read half of the logs");
  await shows(page, `#lane-${child}`, "Count the errors");
  await work.finish("A certificate expired.");
  await shows(page, "#state", "completed");
  await shows(page, "#result", "A certificate expired.");
  await shows(page, "#audit", "verifies");
  assert.ok(await heading.evaluate((element) => element.isConnected));
});

test("live updates keep focus, typed text and open details", async (t) => {
  const { page, send, take } = await startConsole(t);
  const id = await send("Refund order 7", GUARDED);
  const work = await take();
  await work.authorize("refund", '{"order": 7}');

  await page.goto(`/console/handoffs/${id}`);
  await page.getByText("Arguments", { exact: true }).press("Enter");
  await page.getByLabel("Note").pressSequentially("half a");
  await work.report({ note: "still here" });
  await shows(page, "#events", "still here");
  await page.keyboard.type(" thought");
  assert.equal(await page.getByLabel("Note").inputValue(), "half a thought");
  assert.ok(await page.locator("#events details pre").isVisible());

  // Here a newer card arrives while another is in use.
  await page.goto("/console/waiting");
  const note = page.locator("article", { hasText: '"order": 7' }).getByLabel("Note");
  await note.pressSequentially("for 7");
  await send("Refund order 8", GUARDED);
  await (await take()).authorize("refund", '{"order": 8}');
  await shows(page, "#arrivals", "1 new");
  assert.ok(await hasFocus(note));
  await press(page, "1 new");
  await shows(page, "article", '"order": 8');
  assert.deepEqual(await page.getByLabel("Note").evaluateAll((all) => all.map(({ value }) => value)), ["for 7", ""]);
});

test("a call is approved by keyboard alone", async (t) => {
  const { page, send, take, status } = await startConsole(t);
  const id = await send("Refund order 7", GUARDED);
  const work = await take();
  assert.equal(await work.authorize("refund", '{"order": 7}'), "pending_approval");

  await page.goto("/console/waiting");
  // Skip to the content, then pass the card's link and its arguments.
  for (const key of ["Tab", "Enter", "Tab", "Tab", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.type("checked");
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await shows(page, ".receipt", "Approved the call of analyst to refund");
  assert.ok(await hasFocus(page.locator(".receipt")));

  const [{ approver, note }] = (await status(id)).approvals;
  assert.deepEqual([approver, note], ["admin", "checked"]);
  assert.equal(await work.authorize("refund", '{"order": 7}'), "allow");
});

test("a denied call stays denied", async (t) => {
  const { page, send, take } = await startConsole(t);
  const id = await send("Refund order 7", GUARDED);
  const work = await take();
  await work.authorize("refund", "{}");
  await page.goto(`/console/handoffs/${id}`);
  await press(page, "Deny");
  await shows(page, "#events", "admin denied");
  assert.equal(await work.authorize("refund", "{}"), "deny");
});

test("an observer sees what waits, and settles nothing", async (t) => {
  const { url, baton, send, take, status } = await startServer(t);
  const dead = await send("Read the archive");
  await (await take()).fail("the archive is offline");
  await send("Refund order 7", GUARDED);
  await (await take()).authorize("refund", "{}");
  await baton("role", "add", "auditor", "--right", "observe", "--clearance", "internal");

  const page = await openTab(url);
  await page.goto("/console/waiting");
  await logIn(page, await baton("agent", "add", "watcher", "--role", "auditor"));
  await shows(page, "article", "asks to call");
  assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);
  await shows(page, `#dead-${dead}`, "can redrive it");
  assert.equal(await page.getByRole("button", { name: "Redrive" }).count(), 0);
  const csrf = await page.locator("[name=csrf]").first().inputValue();
  const refusal = await page.request.post(`/console/handoffs/${dead}`, { form: { csrf, action: "redrive" } });
  assert.equal(refusal.status(), 403);
  assert.match(await refusal.text(), /sender may do this/);
  assert.ok((await status(dead)).deadLetter);
});

test("a dead letter is redriven, and its receiver gets it again", async (t) => {
  const { page, send, take, status } = await startConsole(t);
  await page.goto("/console/waiting");
  const id = await send("Read the archive");
  await (await take()).fail("the archive is offline");
  await press(page, "1 new");
  await shows(page, `#dead-${id}`, "the archive is offline");
  await press(page, "Redrive");
  await shows(page, ".receipt", "Redrove it");
  await page.reload();
  await shows(page, "p", "No failed handoff is left to settle");

  const again = await take();
  assert.equal((await status(again.id)).redriveOf, id);
  await again.finish("It is read.");
  await page.goto(`/console/handoffs/${id}`);
  await shows(page, ".lane .trouble", /^FAILED$/);
  await page.getByRole("link", { name: "Redriven as a later handoff" }).click();
  await shows(page, "#result", "It is read.");
});

test("a question is answered, and a cancel takes a second press", async (t) => {
  const { page, send, take } = await startConsole(t);
  const id = await send("Compare error rates");
  await (await take()).ask("Which region?");
  await page.goto(`/console/handoffs/${id}`);
  await page.getByLabel("Answer").fill("Europe");
  await press(page, "Answer");
  await shows(page, ".receipt", "Answered the question");
  assert.match(JSON.stringify((await take()).packet.attempt.dialogue), /Europe/);

  await shows(page, "#state", "working");
  await page.getByText("Cancel…").click();
  await press(page, "Cancel the handoff");
  await shows(page, "#state", "canceled");
});

test("filters narrow the list, and a wrong id gives a clear page", async (t) => {
  const { page, send } = await startConsole(t);
  await send("Red work", { metadata: { labels: { team: "red" } } });
  await send("Blue work", { metadata: { labels: { team: "blue" } } });
  await page.getByText("More filters").click();
  await page.getByLabel("Label").fill("team=red");
  await press(page, "Find");
  await page.waitForURL(/label=team/);
  assert.deepEqual(await page.locator("td a").allInnerTexts(), ["Red work"]);
  await page.getByLabel("Parent's id").fill("12");
  await press(page, "Find");
  await shows(page, "[role=alert]", /no handoff.*12/);
});

test("a page says when it is no longer up to date", async (t) => {
  // The browser may still be asking for the icon.
  const { page, stop } = await startConsole(t, { expected: /ERR_CONNECTION_REFUSED/ });
  await page.waitForLoadState();
  await stop("SIGTERM");
  await shows(page, "[role=status]", "Not up to date");
});

test("markup from agents stays text, when drawn and when patched in", async (t) => {
  const markup = "</pre></title><img src=x data-theirs><script data-theirs>alert(1)</script>'&amp;";
  const server = await startConsole(t);
  const { page } = server;
  const pages = await fillWith(markup, server);
  await shows(page, "td a", markup);
  assert.equal(await page.locator("[data-theirs]").count(), 0);

  // A quote would end an attribute.
  await page.goto(`/console/handoffs/${await server.send('" data-theirs="')}`);
  assert.equal(await page.locator("[data-theirs]").count(), 0);

  for (const [path, places] of Object.entries(pages)) {
    assert.equal((await page.goto(path)).status(), 200);
    for (const place of places) await shows(page, place, markup);
    assert.equal(await page.locator("[data-theirs]").count(), 0, path);
  }
});

test("no page scrolls sideways, even with long words", async (t) => {
  const server = await startConsole(t);
  const { page, baton, send } = server;
  const pages = await fillWith("W".repeat(200), server);
  const name = "w".repeat(63);
  const token = await baton("agent", "add", name, "--capability", name);
  const long = await send("Long names", { route: { agent: name } }, token);
  for (const path of [...Object.keys(pages), `/console/handoffs/${long}`, "/console?state=x", "/console/login"]) {
    await page.goto(path);
    for (const width of [320, 390, 830, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      assert.equal(await sidewaysScroll(page), 0, `${path} at ${width} px`);
    }
  }
});

test("`baton demo --console` has something on every page, and stops cleanly", async (t) => {
  const { child, stop } = start(t, "demo", "--console");
  const [link] = await findLine(child.stdout, /^http\S+/);
  const page = await openTab(new URL(link).origin);
  await follow(page, link);

  await page.getByRole("link", { name: "Waiting" }).click();
  for (const kind of ["approval", "question", "dead"]) await page.locator(`[id^=${kind}]`).first().waitFor();
  await page.getByRole("link", { name: "Agents" }).click();
  await page.getByRole("link", { name: "planner" }).click();
  await page.getByRole("link", { name: "Find out why checkout is failing" }).last().click();
  await shows(page, "a.lane", "load balancer");
  await shows(page, ".violations", "/affected");
  await page.getByRole("link", { name: "Trends" }).click();
  await page.getByRole("img", { name: "Outcomes" }).waitFor();

  await page.close();
  assert.deepEqual(await stop("SIGINT"), [0, null]);
});
