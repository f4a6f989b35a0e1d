// The benchmark's steps on DBOS: `on_dbos.js POSTGRES_URL`.

import { DBOS } from "@dbos-inc/dbos-sdk";

import { kilobyte, serve } from "./shared.js";
import { steps } from "./steps.js";

const step = DBOS.registerStep(kilobyte, { name: "kilobyte" });
const job = DBOS.registerWorkflow((text) => steps(text, () => step()), { name: "job" });
DBOS.setConfig({
  name: "bench",
  systemDatabaseUrl: process.argv[2],
  runAdminServer: false,
  logLevel: "error",
});
await DBOS.launch();
serve(job);
