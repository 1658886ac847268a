import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";

import { start, startServer } from "./server.js";

const RULES = readFileSync(process.env.ALERT_RULES, "utf8");

// Makes each counter that the rules use count something. Gives the scrape that shows it.
async function scrapeAfterTrouble(t) {
  const hook = createServer((_, response) => response.writeHead(410).end()).listen(0, "127.0.0.1");
  t.after(() => hook.close());
  await once(hook, "listening");
  const { url, connection, folder, baton, send, take } = await startServer(t, "--webhook-allow", "127.0.0.1", "--max-backlog", "1");
  await baton("role", "add", "monitor", "--right", "observe");
  const headers = { authorization: `Bearer ${await baton("agent", "add", "prometheus", "--role", "monitor")}` };
  async function scrapeUntil(wanted) {
    for (;;) {
      const response = await fetch(`${url}/metrics`, { headers, signal: t.signal });
      assert.equal(response.status, 200);
      const text = await response.text();
      if (text.includes(wanted)) return text;
    }
  }

  await send("Count the errors", {
    return_contract: { output_schema: { type: "object" }, return_path: `http://127.0.0.1:${hook.address().port}/` },
  });
  await assert.rejects(send("One too many"), /OVERLOADED/);
  // The command keeps trying, so it is stopped once it has been refused.
  const sending = start(t, "send", ...connection, "--as", "supervisor", "--to", "analyst", "--goal", "One too many");
  await scrapeUntil('method="SendHandoff"');
  await sending.stop("SIGKILL");

  const work = await take();
  await assert.rejects(work.finish("No object"));
  await work.fail("the log store is down");
  return { text: await scrapeUntil("baton_webhook_attempts_total"), folder };
}

test("Prometheus reads a real scrape, which has all that the alert rules select", async (t) => {
  const { text, folder } = await scrapeAfterTrouble(t);

  // `promtool check metrics` knows only the older format. An import uses the OpenMetrics parser, and needs times.
  const file = join(folder, "scrape.txt");
  writeFileSync(file, text.replace(/^baton_.*/gm, "$& 1000"));
  const imported = execFileSync("promtool", ["tsdb", "create-blocks-from", "openmetrics", file, join(folder, "blocks")], { encoding: "utf8" });
  const series = text.match(/^baton_.*/gm);
  assert.match(imported, new RegExp(`\\s${series.length}\\s+${series.length}\\s+${series.length}\\s`));

  const selectors = [...RULES.matchAll(/\b(baton_\w+)(?:\{(.*?)\})?/g)];
  assert.ok(selectors.length > 0);
  for (const [selector, name, matchers = ""] of selectors) {
    // No test can make a server fail inside, so of a pattern only the label's name is looked for.
    const labels = matchers.replace(/=~".*?"/g, '="').split(/,\s*/);
    const fits = (line) => line.split(/[{ ]/)[0] === name && labels.every((label) => line.includes(label));
    assert.ok(series.some(fits), `no series fits ${selector}`);
  }
  const shedCodes = /code=~"(.*?)"/.exec(RULES.slice(RULES.indexOf("BatonShedding")))[1].split("|");
  for (const code of shedCodes) assert.ok(text.includes(`code="${code}"`), `no call has the code ${code}`);
});
