// `@a2a-js/sdk` on express, with no logs and tasks in memory.
// Usage: NODE_ENV=production node a2a_js_server.js AGENT PORT

import { TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const agents = {
  echo(text, say) {
    say(text, { append: false, lastChunk: true });
  },

  chunks(text, say) {
    const [count, tag] = text.split(" ");
    const last = Number(count) - 1;
    for (let index = 0; index <= last; index++) {
      say(`${tag}.${index} `, { append: index > 0, lastChunk: index === last });
    }
  },
};

const [agent, port] = process.argv.slice(2);

const status = (state) => ({ state, timestamp: new Date().toISOString() });

// Takes a task through the states that Tercet's go through: submitted, working, completed.
const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const moveTo = (state) =>
      bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: status(state) }));
    const say = (value, flags) => {
      const artifact = { artifactId: "reply", parts: [{ content: { $case: "text", value } }] };
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, ...flags }));
    };

    const submitted = status(TaskState.TASK_STATE_SUBMITTED);
    bus.publish(
      AgentEvent.task({ id: taskId, contextId, status: submitted, history: [userMessage] }),
    );
    moveTo(TaskState.TASK_STATE_WORKING);
    await agents[agent](userMessage.parts[0].content.value, say);
    moveTo(TaskState.TASK_STATE_COMPLETED);
    bus.finished();
  },
};

const card = {
  name: agent,
  supportedInterfaces: [
    { url: `http://127.0.0.1:${port}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
  ],
  capabilities: { streaming: true },
};
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);

express()
  .disable("etag") // or express hashes every reply
  .disable("x-powered-by")
  .use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .get("/readyz", (request, response) => response.end())
  .listen(Number(port), "127.0.0.1");
