// Ids, states, numbers and times, as people read them.

import { now } from "./api.js";

/** Ids start with the time, so their ends tell them apart. */
export const short = (id) => (id.length > 16 ? `…${id.slice(-8)}` : id);
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const ownerName = (owner) => owner || "anonymous";

export const STATES = {
  "input-required": "Needs input",
  "auth-required": "Needs auth",
  submitted: "Queued",
  working: "Working",
  failed: "Failed",
  rejected: "Rejected",
  canceled: "Canceled",
  completed: "Completed",
};
export const PAUSED = ["input-required", "auth-required"];

export const stateOf = (wire) => wire.slice("TASK_STATE_".length).toLowerCase().replace("_", "-");

/** A number that keeps its digits, such as `2.0`, is parsed as raw JSON. */
export const numeric = (value) => Number(value?.rawJSON ?? value ?? 0);

/** It has no currency sign, since agents choose the unit. It has as many digits as `least` needs. */
export function cost(amount, least = amount) {
  const digits = least >= 0.1 ? 2 : least >= 0.0001 ? 4 : 6;
  return amount.toLocaleString("en", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
}

export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const pair = (large, unit, small, smallUnit) =>
    `${Math.floor(large)} ${unit}${small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : ""}`;
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 10) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return pair(seconds / 60, "min", seconds % 60, "s");
  if (seconds < 86400) return pair(seconds / 3600, "h", (seconds / 60) % 60, "min");
  return pair(seconds / 86400, "d", (seconds / 3600) % 24, "h");
}

export function size(bytes) {
  const power = Math.min(2, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["bytes", "kB", "MB"][power]}`;
}

export function relative(at) {
  const ms = now() - Date.parse(at);
  if (Math.abs(ms) < 2000) return "now";
  const rough = duration(Math.abs(ms)).replace(/^(\d+)\S* (\S+).*/, "$1 $2");
  return ms > 0 ? `${rough} ago` : `in ${rough}`;
}

const FULL = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });
const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export const fullTime = (at) => FULL.format(new Date(at));

export function timeOfDay(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return (isToday ? "" : `${DAY.format(date)} `) + TIME.format(date);
}
