// The benchmark's agent on @a2a-js/sdk, in memory.

import { AgentCard, TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const agent = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const status = (state) => ({ state, timestamp: new Date().toISOString() });
    const write = (value, append) => {
      const artifact = { artifactId: "echo", parts: [{ content: { $case: "text", value } }] };
      bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append }));
    };
    const working = status(TaskState.TASK_STATE_WORKING);
    bus.publish(
      AgentEvent.task({ id: taskId, contextId, status: working, history: [userMessage], artifacts: [] }),
    );
    const text = userMessage.parts[0].content.value;
    if (text.startsWith("chunks ")) {
      const count = Number(text.slice("chunks ".length));
      for (let chunk = 0; chunk < count; chunk++) write(String(chunk).padStart(20, "0"), chunk > 0);
    } else {
      write(text, false);
    }
    bus.publish(
      AgentEvent.statusUpdate({ taskId, contextId, status: status(TaskState.TASK_STATE_COMPLETED) }),
    );
    bus.finished();
  },
  async cancelTask() {
    throw new Error("The benchmark cancels nothing.");
  },
};

const card = AgentCard.fromJSON({
  name: "bench",
  capabilities: { streaming: true },
  supportedInterfaces: [{ url: "http://127.0.0.1", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), agent);
const server = express()
  .disable("etag")
  .disable("x-powered-by")
  .use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(0, "127.0.0.1", () => {
    console.error(`listening on http://127.0.0.1:${server.address().port}`);
  });
