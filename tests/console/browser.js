// The system's Chromium, and tabs that fail their test if a page complains or calls out.
import assert from "node:assert/strict";
import { after, afterEach } from "node:test";
import { chromium } from "playwright-core";

import { startServer } from "./server.js";

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
after(() => browser.close());

const tabs = [];
afterEach(async () => {
  const done = tabs.splice(0);
  for (const { context } of done) await context.close();
  assert.deepEqual(done.flatMap(({ complaints }) => complaints), []);
});

// Chromium reports a breach of the content security policy as a console error.
// A page may also call `otherOrigins`, and log the errors that `expected` matches.
// Any other option is the browser context's, such as `hasTouch`.
export async function openTab(baseURL, { otherOrigins = [], expected, ...options } = {}) {
  const context = await browser.newContext({ baseURL, ...options });
  const page = await context.newPage();
  const complaints = [];
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => {
    // Tests assert the status of a page. That of an asset still counts here.
    const isPageStatus = message.text().startsWith("Failed to load resource") && !/\.(css|js|svg|ico)$/.test(message.location().url);
    if (message.type() === "error" && !isPageStatus && !expected?.test(message.text())) complaints.push(message.text());
  });
  page.on("request", (request) => {
    const isAllowed = [baseURL, ...otherOrigins].some((origin) => request.url().startsWith(`${origin}/`));
    if (!isAllowed) complaints.push(`called ${request.url()}`);
  });
  tabs.push({ context, complaints });
  return page;
}

export async function follow(page, link) {
  await page.goto(link, { waitUntil: "commit" });
  await page.getByRole("heading", { name: "Handoffs", exact: true }).waitFor();
}

// A fresh server, and a tab in which its operator is logged in.
export async function startConsole(test, { flags = [], ...options } = {}) {
  const server = await startServer(test, ...flags);
  const page = await openTab(server.url, options);
  await follow(page, await server.baton("console"));
  return { ...server, page };
}

export async function logIn(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
}

export function shows(scope, selector, hasText) {
  return scope.locator(selector, { hasText }).first().waitFor();
}

export function press(scope, name) {
  return scope.getByRole("button", { name, exact: true }).click();
}

export function hasFocus(locator) {
  return locator.evaluate((element) => element.matches(":focus"));
}

export function sidewaysScroll(page) {
  return page.locator("html").evaluate((root) => root.scrollWidth - root.clientWidth);
}
