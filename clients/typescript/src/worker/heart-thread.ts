// The thread that `Heart` starts. It posts the token of each lease that has ended.
import { parentPort, workerData } from "node:worker_threads";
import { Switch } from "../signals.js";
import { Caller } from "../transport/caller.js";
import { Connection } from "../transport/connection.js";
import type { Endpoint } from "../transport/settings.js";
import { type HeartOrder, beat } from "./heart.js";

const connection = new Connection(workerData as Endpoint);
// The server has granted the leases, so the address is right.
connection.hasAnswered = true;
const caller = new Caller(connection, "", Infinity);
const beating = new Map<string, Switch>();

parentPort?.on("message", ({ token, periodMs }: HeartOrder) => {
  beating.get(token)?.set();
  beating.delete(token);
  if (periodMs === undefined) return;
  const done = new Switch();
  beating.set(token, done);
  void beat(caller, token, periodMs, done.signal).then((hasEnded) => hasEnded && parentPort?.postMessage(token));
});
