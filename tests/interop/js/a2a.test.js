// @a2a-js/sdk on each binding.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { ListTasksRequest, SendMessageRequest, TaskPushNotificationConfig, TaskState } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { TaskNotCancelableError, TaskNotFoundError } from "@a2a-js/sdk/errors";

import { startServer, takeWork } from "./server.js";

function say(text, fields = {}, configuration = {}) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...fields };
  return SendMessageRequest.fromJSON({ message, configuration });
}

const text = ({ parts }) => parts.map((part) => part.content.value).join("");

async function restOf(stream) {
  const events = [];
  for await (const { payload } of stream) events.push(payload);
  return events;
}

async function setUp(t, transport) {
  const { url, addAgent } = await startServer(t);
  const analyst = addAgent("analyst", "--capability", "log_analysis");
  const options = { serviceParameters: { Authorization: `Bearer ${addAgent("sender")}` } };
  // Without the last slash, the SDK would look for the card one level up.
  const client = await new ClientFactory({ transports: [transport] }).createFromUrl(`${url}/a2a/analyst/`);
  const start = () => client.sendMessage(say("Count", {}, { returnImmediately: true }), options);
  return { url, client, options, start, take: () => takeWork(url, analyst) };
}

for (const transport of [new JsonRpcTransportFactory(), new RestTransportFactory(), new GrpcTransportFactory()]) {
  const binding = transport.protocolName;

  test(`${binding}: a question, its answer and the output`, async (t) => {
    const { client, options, take } = await setUp(t, transport);
    const card = await client.getAgentCard(options);
    assert.deepEqual(card.skills.map((skill) => skill.id), ["log_analysis"]);

    const asking = client.sendMessage(say("Count the errors"), options);
    await (await take()).ask("Which day?");
    const { id, status } = await asking;
    assert.equal(status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
    assert.equal(text(status.message), "Which day?");

    const answering = client.sendMessage(say("Tuesday", { taskId: id }), options);
    const work = await take();
    assert.equal(work.packet.attempt.dialogue.at(-1).parts[0].content, "Tuesday");
    await work.finish("Three");
    for (const task of [await answering, await client.getTask({ id }, options)]) {
      assert.equal(task.status.state, TaskState.TASK_STATE_COMPLETED);
      assert.deepEqual(task.artifacts.map(text), ["Three"]);
    }
    const { tasks } = await client.listTasks(ListTasksRequest.fromJSON({}), options);
    assert.deepEqual(tasks.map((task) => task.id), [work.id]);
  });

  test(`${binding}: a stream of chunks`, async (t) => {
    const { client, options, take } = await setUp(t, transport);
    const stream = client.sendMessageStream(say("Write the report"), options);
    assert.equal((await stream.next()).value.payload.$case, "task");
    const work = await take();
    for (const [content, is_last] of [["One, ", false], ["two", true]]) {
      await work.report({ chunk: { artifact: { id: "report", parts: [{ content }] }, is_last } });
    }
    await work.finish("Written");
    const events = await restOf(stream);
    const chunks = events.filter((event) => event.$case === "artifactUpdate").map((event) => event.value);
    assert.deepEqual(
      chunks.map(({ artifact, append, lastChunk }) => [artifact.artifactId, text(artifact), append, lastChunk]),
      [["report", "One, ", false, false], ["report", "two", true, true], ["output", "Written", false, true]],
    );
    assert.equal(events.at(-1).value.status.state, TaskState.TASK_STATE_COMPLETED);
  });

  test(`${binding}: a subscription ends at a cancel`, async (t) => {
    const { client, options, start } = await setUp(t, transport);
    const { id } = await start();
    const stream = client.resubscribeTask({ id }, options);
    assert.equal((await stream.next()).value.payload.value.id, id);
    assert.equal((await client.cancelTask({ id }, options)).status.state, TaskState.TASK_STATE_CANCELED);
    assert.equal((await restOf(stream)).at(-1).value.status.state, TaskState.TASK_STATE_CANCELED);
  });

  test(`${binding}: push configurations`, async (t) => {
    const { url, client, options, start } = await setUp(t, transport);
    const { id: taskId } = await start();
    const all = { taskId, pageSize: 0, pageToken: "" };
    const listed = async () => (await client.listTaskPushNotificationConfig(all, options)).configs;
    // No work begins, so nothing is sent there.
    const config = TaskPushNotificationConfig.fromJSON({ taskId, url: `${url}/unused` });
    const { id } = await client.createTaskPushNotificationConfig(config, options);
    assert.equal((await client.getTaskPushNotificationConfig({ taskId, id }, options)).url, config.url);
    assert.deepEqual((await listed()).map((each) => each.id), [id]);
    await client.deleteTaskPushNotificationConfig({ taskId, id }, options);
    assert.deepEqual(await listed(), []);
  });

  test(`${binding}: errors have the SDK's types`, async (t) => {
    const { client, options, start, take } = await setUp(t, transport);
    await assert.rejects(client.getTask({ id: randomUUID() }, options), TaskNotFoundError);
    const { id } = await start();
    await (await take()).finish("Three");
    await assert.rejects(client.cancelTask({ id }, options), TaskNotCancelableError);
  });
}
