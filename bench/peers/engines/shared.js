// The step that every engine runs, and Restate's HTTP path for the engines that have none.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export const PORT = 9080;

export const kilobyte = async () => "x".repeat(1000);

export function serve(job) {
  createServer(async (request, response) => {
    response.end(JSON.stringify(await job(await json(request))));
  }).listen(PORT, "127.0.0.1");
}
