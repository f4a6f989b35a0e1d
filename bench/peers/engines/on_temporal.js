// One process is Temporal's worker and its client.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Client } from "@temporalio/client";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";

import { kilobyte, serve } from "./shared.js";

async function connect() {
  for (;;) {
    try {
      const connection = await NativeConnection.connect({ address: "127.0.0.1:7233" });
      await new Client({ connection }).workflow.count();
      return connection;
    } catch {
      await sleep(20);
    }
  }
}

Runtime.install({ logger: new DefaultLogger("ERROR") });
const connection = await connect();
const worker = await Worker.create({
  connection,
  taskQueue: "jobs",
  workflowsPath: fileURLToPath(new URL("workflow.js", import.meta.url)),
  activities: { kilobyte },
});
const { workflow } = new Client({ connection });
const options = { taskQueue: "jobs", requestEagerStart: true };
serve((text) => workflow.execute("job", { ...options, workflowId: randomUUID(), args: [text] }));
await worker.run();
