// A press settles the thing that was read, and only that.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { follow, logIn, openTab, press, shows, startConsole } from "./browser.js";
import { GUARDED, askToRefund, startServer } from "./server.js";

const PHONE = { hasTouch: true, isMobile: true, viewport: { width: 390, height: 844 } };
const NO_BREAKER = ["--breaker-failures", "0"];
const PAGE_SIZE = 20;

const button = (scope, name) => scope.getByRole("button", { name, exact: true });
const card = (page, id) => page.locator("article", { has: page.locator(`h3 a[href$="${id}"]`) });
const receipt = (page) => page.locator("#receipt, .receipt");
const isPending = ({ approvals }) => approvals[0].state === "APPROVAL_STATE_PENDING";

// The middle of a button, once it takes presses.
async function aimAt(target) {
  await target.click({ trial: true });
  // The trial scrolls at each try, and could leave the button where the next page has a link.
  await target.evaluate((element) => element.scrollIntoView({ block: "center" }));
  const { x, y, width, height } = await target.boundingBox();
  return [x + width / 2, y + height / 2];
}

// Each of these makes something wait, and gives its handoff's id.
async function approval(server, amount = 20) {
  return (await askToRefund(server, amount)).id;
}

async function question({ send, take }) {
  const id = await send("Compare error rates", { return_contract: { min_confidence: 0.9 } });
  await (await take()).finish("About equal.\nCONFIDENCE: 0.5");
  return id;
}

async function deadLetter({ send, take }, more) {
  const id = await send("Read the archive", more);
  await (await take()).fail("the archive is offline");
  return id;
}

async function several(count, make) {
  const ids = [];
  while (ids.length < count) ids.push(await make());
  return ids;
}

async function secondTab(page, path) {
  const tab = await page.context().newPage();
  await tab.goto(path);
  return tab;
}

// A browser does not keep a tab in the background up to date.
function hide(page) {
  return page.addInitScript(() => Object.defineProperty(globalThis.document, "hidden", { value: true }));
}

async function addApprover({ baton }) {
  await baton("role", "add", "approver", "--right", "approve");
  return baton("agent", "add", "clerk", "--role", "approver");
}

const PRESSES = [
  { name: "Approve", make: approval, waits: isPending, said: "Approved the call of analyst to refund" },
  { name: "Dismiss", make: deadLetter, waits: ({ deadLetter }) => deadLetter === true, said: "Dismissed" },
  { name: "Redrive", make: deadLetter, waits: ({ redrivenAs }) => !redrivenAs, said: "Redrove it as" },
  { name: "Take the draft", make: question, waits: ({ state }) => state === "HANDOFF_STATE_NEEDS_INPUT", said: "Took the draft of" },
];

describe("arrivals", () => {
  for (const [pointer, options, hit] of [
    ["mouse", {}, (page, point) => page.mouse.click(...point)],
    ["touch", PHONE, (page, point) => page.touchscreen.tap(...point)],
  ]) {
    test(`a request that arrives does not slide under a press by ${pointer}`, async (t) => {
      const server = await startConsole(t, options);
      const { page, status } = server;
      const small = await approval(server, 20);
      await page.goto("/console/waiting");
      const point = await aimAt(button(page, "Approve"));
      const large = await approval(server, 9000);
      await button(page, "1 new").waitFor();
      await hit(page, point);
      await shows(page, ".receipt", "Refund 20");
      assert.deepEqual([isPending(await status(small)), isPending(await status(large))], [false, true]);
    });

    test(`a card that is settled elsewhere does not yield to the next, under a press by ${pointer}`, async (t) => {
      const server = await startConsole(t, options);
      const { page, baton, status } = server;
      const [small, large] = [await approval(server, 20), await approval(server, 9000)];
      await page.goto("/console/waiting");
      const target = button(card(page, small), "Approve");
      const point = await aimAt(target);
      await baton("approvals", "deny", (await status(small)).approvals[0].id);
      await page.locator("article.gone").waitFor();
      const { x, y, width, height } = await target.boundingBox();
      assert.deepEqual([x + width / 2, y + height / 2], point);
      assert.ok(await target.isDisabled());
      await hit(page, point);
      assert.ok(isPending(await status(large)));
    });
  }

  test("the control counts what has arrived, and shows it below what waited longer", async (t) => {
    const server = await startConsole(t);
    const { page } = server;
    await approval(server, 1);
    await page.goto("/console/waiting");
    await approval(server, 2);
    await approval(server, 3);
    await button(page, "2 new").waitFor();
    assert.equal(await page.locator("article").count(), 1);
    await press(page, "2 new");
    const shown = await page.locator("article pre").allInnerTexts();
    assert.deepEqual(shown.map((text) => JSON.parse(text).amount), [1, 2, 3]);
    assert.ok(await page.locator("#arrivals").isHidden());
  });
});

for (const javaScriptEnabled of [true, false]) {
  describe(`${javaScriptEnabled ? "with" : "without"} JavaScript`, () => {
    const start = (t, ...flags) => startConsole(t, { javaScriptEnabled, flags });

    for (const { name, make, waits, said } of PRESSES) {
      test(`two presses of ${name} settle one card`, async (t) => {
        const server = await start(t);
        const { page, status } = server;
        const ids = await several(3, () => make(server));
        for (const [round, gap] of [200, 400].entries()) {
          await page.goto("/console/waiting");
          const point = await aimAt(button(page, name).first());
          await page.mouse.click(...point);
          await sleep(gap);
          await page.mouse.click(...point);
          await receipt(page).filter({ hasText: said }).waitFor();
          const waiting = await Promise.all(ids.map(async (id) => waits(await status(id))));
          assert.deepEqual(waiting, ids.map((_, place) => place > round), `${gap} ms apart`);
        }
      });
    }

    for (const { name, make, said, text } of [
      ...PRESSES,
      { name: "Deny", make: approval, said: "Denied the call of analyst to refund" },
      { name: "Answer", make: question, said: "Answered the question in", text: "Yes" },
    ]) {
      test(`${name} says what was done, with a link`, async (t) => {
        const server = await start(t);
        const { page, status } = server;
        const id = await make(server);
        await page.goto("/console/waiting");
        if (text) await page.getByLabel("Answer").fill(text);
        await press(page, name);
        await receipt(page).filter({ hasText: said }).getByRole("link").click();
        await page.waitForURL(`/console/handoffs/${(await status(id)).redrivenAs ?? id}`);
      });
    }

    test("a stale tab cannot redrive what another has dismissed", async (t) => {
      const server = await start(t);
      const { page, status } = server;
      const id = await deadLetter(server, { delivery: { retry: { at_most_once: true } } });
      await hide(page);
      await page.goto("/console/waiting");
      await shows(page, "article", "was to run at most once");
      const other = await secondTab(page, "/console/waiting");
      await press(other, "Dismiss");
      await receipt(other).waitFor();
      await press(page, "Redrive");
      await shows(page, "[role=alert]", /dismissed|dead letter/);
      assert.equal((await status(id)).redrivenAs, undefined);
    });

    test("a stale tab cannot approve what another has denied", async (t) => {
      const server = await start(t);
      const { page, status } = server;
      const id = await approval(server);
      await hide(page);
      await page.goto("/console/waiting");
      const other = await secondTab(page, "/console/waiting");
      await press(other, "Deny");
      await receipt(other).waitFor();
      await press(page, "Approve");
      await shows(page, "[role=alert]", "denied");
      assert.equal((await status(id)).approvals[0].state, "APPROVAL_STATE_DENIED");
    });

    test("a tab does not act as the agent that logged in after it", async (t) => {
      const server = await start(t);
      const { page, status } = server;
      const id = await approval(server);
      await page.goto("/console/waiting");
      const other = await secondTab(page, "/console/login");
      await logIn(other, await addApprover(server));
      await shows(other, ".who", "clerk");
      // The refusal must hold after the page has heard of the other login, too.
      if (javaScriptEnabled) await shows(page, "#connection", "Another tab has logged in as clerk");
      await press(page, "Approve");
      await shows(page, "[role=alert]", "you are now logged in as clerk");
      assert.ok(isPending(await status(id)));
    });

    test("taking the draft does not drop a typed answer", async (t) => {
      const server = await start(t);
      const { page, status } = server;
      const id = await question(server);
      await page.goto("/console/waiting");
      await page.getByLabel("Answer").fill("Add Europe");
      await press(page, "Take the draft");
      await shows(page, "[role=alert]", "would drop your answer");
      assert.equal(await page.locator("textarea").inputValue(), "Add Europe");
      assert.equal((await status(id)).state, "HANDOFF_STATE_NEEDS_INPUT");
    });

    test("an error keeps the form, which can be mended and sent, and leads back", async (t) => {
      const server = await start(t, "--max-result-bytes", "1000");
      const { page, take } = server;
      await question(server);
      await page.goto("/console/waiting");
      const long = "Europe\n".repeat(200) + "Asia";
      await page.getByLabel("Answer").fill(long);
      await press(page, "Answer");
      await shows(page, "[role=alert]", "max_result_bytes");
      assert.equal(await page.locator("textarea").inputValue(), long);

      await page.locator("textarea").fill("Only Europe");
      await press(page, javaScriptEnabled ? "Answer" : "Try again");
      await receipt(page).waitFor();
      assert.match(JSON.stringify((await take()).packet.attempt.dialogue), /Only Europe/);
      if (!javaScriptEnabled) await page.getByRole("link", { name: "Back" }).click();
      await page.waitForURL("/console/waiting");
    });

    test("a refusal keeps the text, and leads back to the handoff", async (t) => {
      const server = await start(t);
      const { page, baton } = server;
      const id = await question(server);
      await hide(page);
      await page.goto(`/console/handoffs/${id}`);
      await page.getByLabel("Answer").fill("Too late");
      await baton("answer", id, "Someone was quicker");
      await press(page, "Answer");
      await page.getByRole("alert").waitFor();
      assert.equal(await page.locator("textarea:visible").inputValue(), "Too late");
      if (!javaScriptEnabled) await page.getByRole("link", { name: "Back" }).click();
      await shows(page, "h1", "Compare error rates");
    });

    test("an agent is paused, with a reason", async (t) => {
      const { page } = await start(t);
      await page.goto("/console/agents");
      await page.locator("#agent-analyst").getByRole("link", { name: "Pause" }).click();
      await page.getByLabel("Reason").fill("a bad build");
      await press(page, "Pause");
      await receipt(page).filter({ hasText: "Paused analyst" }).waitFor();
      await page.goto("/console/agents");
      await shows(page, "#agent-analyst", "paused by admin a bad build");
    });

    test("a paused agent is resumed, and gets its work", async (t) => {
      const { page, baton, send, take } = await start(t);
      await baton("agent", "pause", "analyst");
      const id = await send("Held work");
      await page.goto("/console/agents");
      await page.getByRole("link", { name: "Resume" }).click();
      await press(page, "Resume");
      await receipt(page).filter({ hasText: "Resumed analyst" }).waitFor();
      assert.equal((await take()).id, id);
    });

    test("an open breaker is reset", async (t) => {
      const { page, send, take } = await start(t, "--breaker-failures", "1", "--breaker-cooldown", "10m");
      await send("Read the archive");
      await (await take()).give({ status: "failed", error: { message: "the archive is offline", retryable: true } });
      await page.goto("/console/agents");
      await page.getByRole("link", { name: "Reset or pause" }).click();
      await press(page, "Reset the breaker");
      await receipt(page).filter({ hasText: "Reset the breaker of analyst" }).waitFor();
      await page.goto("/console/agents");
      await shows(page, "#agent-analyst .badge", "closed");
    });

    const team = (team) => ({ metadata: { labels: { team } } });
    for (const { name, make, waits, said } of [
      { name: "Cancel", make: ({ send }, more) => send("Queued work", more), waits: ({ isFinal }) => !isFinal, said: "Canceled" },
      PRESSES[1],
      { ...PRESSES[2], said: "Redrove" },
    ]) {
      test(`${name} all takes what the filter found, after a page that counts it`, async (t) => {
        const server = await start(t);
        const { page, status } = server;
        const ids = [await make(server, team("red")), await make(server, team("blue")), await make(server, team("red"))];
        const waiting = () => Promise.all(ids.map(async (id) => waits(await status(id))));
        await page.goto("/console?label=team%3Dred");
        await page.getByRole("link", { name: `${name} all` }).click();
        await shows(page, "h1", `${name} 2 handoffs?`);
        assert.deepEqual(await waiting(), [true, true, true]);
        await press(page, `${name} 2`);
        await receipt(page).filter({ hasText: `${said} 2 of` }).waitFor();
        assert.deepEqual(await waiting(), [false, true, false]);
        await page.getByRole("link", { name: "Back" }).click();
        assert.equal(await page.getByLabel("Label").inputValue(), "team=red");
      });
    }
  });
}

describe("acting on all that a filter finds", () => {
  test("it is refused when the filter has come to find more", async (t) => {
    const server = await startConsole(t);
    const { page, send, take, status } = server;
    await send("Slow work");
    const slow = await take();
    const dead = await deadLetter(server);
    await page.goto("/console/all/dismiss?agent=analyst");
    await page.getByLabel("Reason").fill("a known outage");
    await slow.fail("the archive is offline");
    await press(page, "Dismiss 1");
    await shows(page, "[role=alert]", "the filter now finds 2, and not the 1 that you were shown");
    assert.equal(await page.locator("textarea").inputValue(), "a known outage");
    for (const id of [slow.id, dead]) assert.ok((await status(id)).deadLetter);
  });

  test("what is sent after the count is left alone", async (t) => {
    const { page, send, status } = await startConsole(t);
    const counted = await send("Counted");
    await page.goto("/console/all/cancel?agent=analyst");
    const later = await send("Later");
    await press(page, "Cancel 1");
    await shows(page, "#receipt", "Canceled 1 of");
    assert.deepEqual([(await status(counted)).isFinal, (await status(later)).isFinal], [true, undefined]);
  });
});

describe("typed text", () => {
  test("it stays while another card is settled", async (t) => {
    const server = await startConsole(t);
    const { page } = server;
    const [first, second] = await several(2, () => approval(server));
    await page.goto("/console/waiting");
    await card(page, second).getByLabel("Note").fill("half a thought");
    await press(card(page, first), "Approve");
    await page.locator("article.settled.gone").waitFor();
    assert.equal(await card(page, second).getByLabel("Note").inputValue(), "half a thought");
  });

  test("it stays when its card stops waiting, also once arrivals are shown", async (t) => {
    const server = await startConsole(t);
    const { page, baton } = server;
    const id = await question(server);
    await page.goto("/console/waiting");
    await page.getByLabel("Answer").fill("half a thought");
    await baton("cancel", id);
    await question(server);
    await press(page, "1 new");
    assert.equal(await card(page, id).getByLabel("Answer").inputValue(), "half a thought");
  });

  test("it stays when more than a page of requests arrives", async (t) => {
    const server = await startConsole(t);
    const { page } = server;
    const id = await approval(server);
    await page.goto("/console/waiting");
    await page.getByLabel("Note").fill("half a thought");
    await several(PAGE_SIZE, () => approval(server));
    await press(page, `${PAGE_SIZE - 1} new`);
    assert.equal(await card(page, id).getByLabel("Note").inputValue(), "half a thought");
  });

  test("a warning comes before a link drops it", async (t) => {
    const server = await startConsole(t);
    const { page } = server;
    await approval(server);
    await page.goto("/console/waiting");
    await page.getByLabel("Note").click();
    await page.keyboard.type("half a thought");
    const warning = page.waitForEvent("dialog").then((dialog) => dialog.dismiss());
    await page.getByRole("link", { name: "Agents" }).click({ noWaitAfter: true });
    await warning;
    assert.equal(await page.getByLabel("Note").inputValue(), "half a thought");
  });

  test("without JavaScript, the page warns that it can be lost", async (t) => {
    const { page } = await startConsole(t, { javaScriptEnabled: false });
    await page.goto("/console/waiting");
    assert.match(await page.locator("main").innerText(), /settling one card drops what you have typed/);
  });
});

describe("paging", () => {
  // The handoffs of a pile, page by page.
  async function pagesOf(page, pile) {
    await page.goto("/console/waiting");
    const [section, pages] = [page.locator(`#${pile}`), []];
    const later = section.getByRole("link", { name: "Later" });
    for (;;) {
      pages.push(await section.locator("h3 a").evaluateAll((links) => links.map(({ href }) => href.split("/").pop())));
      if ((await later.count()) === 0) return pages;
      await later.click();
      await page.waitForLoadState();
    }
  }

  // Makes a page and one more wait, in the reverse of the order in which they were sent.
  async function pileUp({ send, take }, wait) {
    const held = await several(PAGE_SIZE + 1, () => send("Refund", GUARDED).then(() => take()));
    for (const work of held.reverse()) await wait(work);
    const ids = held.map(({ id }) => id);
    return [ids.slice(0, PAGE_SIZE), ids.slice(PAGE_SIZE)];
  }

  const askForApproval = (work) => work.authorize("refund", "{}");
  for (const [pile, wait] of [
    ["approvals", askForApproval],
    ["questions", (work) => work.ask("Which order?")],
    ["dead_letters", (work) => work.fail("the bank is offline")],
  ]) {
    test(`it reaches all ${pile.replace("_", " ")}, in the order in which they began to wait`, async (t) => {
      const server = await startConsole(t, { flags: NO_BREAKER });
      const expected = await pileUp(server, wait);
      assert.deepEqual(await pagesOf(server.page, pile), expected);
    });
  }

  test("one who may only approve reaches the last approval, and decides it", async (t) => {
    const server = await startServer(t);
    const expected = await pileUp(server, askForApproval);
    const page = await openTab(server.url);
    await follow(page, await server.baton("console", "--token", await addApprover(server)));
    assert.deepEqual(await pagesOf(page, "approvals"), expected);
    await press(page, "Approve");
    await receipt(page).waitFor();
    assert.equal((await server.status(expected[1][0])).approvals[0].approver, "clerk");
  });
});

test("one's own request has no Approve, and another's has", async (t) => {
  const server = await startServer(t);
  const { url, baton, send, take } = server;
  const token = await addApprover(server);
  const own = await send("Refund order 7", { ...GUARDED, route: { agent: "clerk" } });
  await (await take(token)).authorize("refund", "{}");
  const others = await approval(server);
  const page = await openTab(url);
  await follow(page, await baton("console", "--token", token));
  await page.goto("/console/waiting");
  assert.equal(await button(card(page, others), "Approve").count(), 1);
  for (const path of ["/console/waiting", `/console/handoffs/${own}`]) {
    await page.goto(path);
    await shows(card(page, own), "p", "someone else must decide it");
    assert.equal(await card(page, own).getByRole("button").count(), 0);
  }
});
