import { Worker } from "baton-client";
import { Log } from "./models.js";

const analyst = new Worker({ payload: Log, concurrency: 4 }, async (log, job) => {
  await job.progress(`reading ${log.lines.length} lines`);
  return { errors: log.lines.filter((line) => line.includes("ERROR")).length };
});

await analyst.run();
