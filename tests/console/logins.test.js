// Logins that end, links that no longer work, and both across replicas.
import assert from "node:assert/strict";
import { request } from "node:http";
import { test } from "node:test";

import { follow, logIn, openTab, press, shows } from "./browser.js";
import { askToRefund, listen, startReplicas, startServer } from "./server.js";

// A clerk who may approve, with a request that waits. A login and a link end with the token that made them.
async function startWithClerk(t) {
  const server = await startServer(t);
  const { baton } = server;
  await baton("role", "add", "approver", "--right", "approve");
  const token = await baton("agent", "add", "clerk", "--role", "approver");
  const [{ id: tokenId }] = JSON.parse(await baton("token", "list", "clerk", "--json")).tokens;
  const { id } = await askToRefund(server, 20);
  return {
    url: server.url,
    link: await baton("console", "--token", token),
    revoke: () => baton("token", "revoke", tokenId),
    newToken: () => baton("token", "add", "clerk"),
    approval: async () => (await server.status(id)).approvals[0],
  };
}

async function openWaiting({ url, link }, options) {
  const page = await openTab(url, options);
  await follow(page, link);
  await page.goto("/console/waiting");
  return page;
}

test("a page whose login has ended asks for another, and leads back", async (t) => {
  const clerk = await startWithClerk(t);
  const page = await openWaiting(clerk);
  await clerk.revoke();
  await shows(page, "[role=alert]", "your login has ended");
  await logIn(page, await clerk.newToken());
  await shows(page, "article", "asks to call");
});

test("typed text outlives its login, and is sent after a login in another tab", async (t) => {
  const clerk = await startWithClerk(t);
  const page = await openWaiting(clerk);
  await page.getByLabel("Note").fill("checked with the bank");
  await clerk.revoke();
  await shows(page, "#connection", "Your login has ended");
  await press(page, "Approve");
  await shows(page, "[role=alert]", "Your login has ended");
  assert.equal((await clerk.approval()).state, "APPROVAL_STATE_PENDING");

  const other = await page.context().newPage();
  await other.goto("/console");
  await logIn(other, await clerk.newToken());
  await page.locator("#connection:empty").waitFor({ state: "attached" });
  await press(page, "Approve");
  await shows(page, ".receipt", "Approved");
  assert.equal((await clerk.approval()).note, "checked with the bank");
});

test("without JavaScript, a press after the login's end shows the text, and the next login leads back", async (t) => {
  const clerk = await startWithClerk(t);
  const page = await openWaiting(clerk, { javaScriptEnabled: false });
  await page.getByLabel("Note").fill("checked with the bank");
  await clerk.revoke();
  await press(page, "Approve");
  await shows(page, "[role=alert]", "your login has ended");
  assert.equal(await page.getByLabel("Your text").inputValue(), "checked with the bank");
  await logIn(page, await clerk.newToken());
  await page.waitForURL("/console/waiting");
  assert.equal((await clerk.approval()).state, "APPROVAL_STATE_PENDING");
});

test("a link whose token has ended logs nobody in, and says how to get another", async (t) => {
  const { url, link, revoke } = await startWithClerk(t);
  await revoke();
  const page = await openTab(url);
  assert.equal((await page.goto(link)).status(), 401);
  await shows(page, "[role=alert]", "run `baton console` for another");
  assert.deepEqual(await page.context().cookies(), []);
});

test("a spent link does not bring back a login that was ended", async (t) => {
  const clerk = await startWithClerk(t);
  const page = await openWaiting(clerk);
  await press(page, "Log out");
  await shows(page, "h1", "Log in");
  await page.goto(clerk.link);
  await shows(page, "[role=alert]", "this link was used");
  assert.equal((await page.goto("/console")).status(), 401);
});

// Each kind of request takes its own turns, so any two in a row reach both replicas.
function startProxy(t, origins) {
  const turns = new Map();
  return listen(t, (incoming, outgoing) => {
    const { method, url, headers } = incoming;
    const kind = `${method} ${url.split(/[/?]/)[2]}`;
    const turn = turns.get(kind) ?? 0;
    turns.set(kind, turn + 1);
    const onward = request(origins[turn % origins.length] + url, { method, headers }, (answer) => {
      answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers));
    });
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
}

const database = process.env.BATON_TEST_DATABASE;
const skip = !database && process.env.CI !== "true" && "PostgreSQL is not installed";

test("two replicas behind a proxy share links, logins, forms and the log-out", { skip }, async (t) => {
  assert.ok(database, "this test needs PostgreSQL: install it, and run scripts/test-console");
  const server = await startReplicas(t, database);
  const url = await startProxy(t, server.origins);
  const link = await server.baton("console", "--http-url", url);
  const page = await openWaiting({ url, link });
  assert.equal((await fetch(link)).status, 401);

  const requests = [await askToRefund(server, 20), await askToRefund(server, 30)];
  await press(page, "2 new");
  for (const { id } of requests) {
    const card = page.locator("article", { has: page.locator(`h3 a[href$="${id}"]`) });
    await press(card, "Approve");
    await shows(card, ".receipt", "Approved");
    assert.equal((await server.status(id)).approvals[0].approver, "admin");
  }

  const [{ name, value }] = await page.context().cookies();
  const statusAt = async (origin) => (await fetch(`${origin}/console`, { headers: { cookie: `${name}=${value}` } })).status;
  assert.deepEqual(await Promise.all(server.origins.map(statusAt)), [200, 200]);
  await press(page, "Log out");
  await shows(page, "h1", "Log in");
  assert.deepEqual(await Promise.all(server.origins.map(statusAt)), [401, 401]);
});
