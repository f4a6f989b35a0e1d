// The benchmark's steps as a workflow of Temporal.

import { proxyActivities } from "@temporalio/workflow";

import { steps } from "./steps.js";

const { kilobyte } = proxyActivities({ startToCloseTimeout: "1 minute" });

export const job = (text) => steps(text, () => kilobyte());
