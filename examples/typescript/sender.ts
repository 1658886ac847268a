import { Client } from "baton-client";
import { Count } from "./models.js";

const log = { lines: ["ERROR disk full", "retrying", "ERROR disk full"] };
const count = await new Client().send("analyst", log, { goal: "Count the errors", returns: Count, timeoutMs: 60_000 });
console.log(count.errors);
