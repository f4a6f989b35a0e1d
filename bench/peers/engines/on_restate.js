// The benchmark's steps on Restate.

import { createServer } from "node:http2";

import { createEndpointHandler, service } from "@restatedev/restate-sdk";

import { kilobyte, PORT } from "./shared.js";
import { steps } from "./steps.js";

const run = (ctx, text) => steps(text, (name) => ctx.run(name, kilobyte));
const services = [service({ name: "job", handlers: { run } })];
createServer(createEndpointHandler({ services, logger: () => {} })).listen(PORT, "127.0.0.1");
