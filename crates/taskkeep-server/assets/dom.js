// Builds elements. A string always becomes a text node, never markup.

import { now, query } from "./api.js";

/** `el("a.row", {href}, ...children)`. The attributes are optional. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.assign(node.style, value);
    else if (typeof value === "function") node[key] = value;
    else if (value || value === "") node.setAttribute(key, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

const shown = new WeakMap();

/** Rebuilds `node` only if `source` has changed, so that typing and selecting are not disturbed. */
export function sync(node, source, build) {
  const key = JSON.stringify(source);
  if (shown.get(node) !== key) fill(node, build());
  shown.set(node, key);
}

export const href = (page, fields = {}) => `#/${page}${query(fields)}`;
export const taskLink = (id) => el("a.id", { href: href("task", { id }), title: id }, short(id));
export const contextHref = ({ scope, context }) => href("context", { ...scope, id: context });

/** Ids start with the time, so their ends tell them apart. */
export const short = (id) => (id.length > 16 ? `…${id.slice(-8)}` : id);
export const number = (count) => count.toLocaleString("en");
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
export const badge = (state) => el(`span.badge.${state}`, STATES[state]);

export function total(counts, states, agent) {
  return counts
    .filter((count) => states.includes(stateOf(count.state)) && (!agent || count.agent === agent))
    .reduce((sum, count) => sum + count.tasks, 0);
}

export const panel = (title, ...content) =>
  el(
    "section.panel",
    el("header", el("h2", title), content.length > 1 && content.shift()),
    content,
  );

export const empty = (text) => el("p.empty", text);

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

function relative(at) {
  const ms = now() - Date.parse(at);
  if (Math.abs(ms) < 2000) return "now";
  const rough = duration(Math.abs(ms)).replace(/^(\d+)\S* (\S+).*/, "$1 $2");
  return ms > 0 ? `${rough} ago` : `in ${rough}`;
}

const fullTime = (at) =>
  new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });

export const ago = (at) => el("time.ago", { datetime: at, title: fullTime(at) }, relative(at));

export function clock(at) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  const time = date.toLocaleTimeString([], { hourCycle: "h23" });
  return el("time", { datetime: at, title: fullTime(at) }, day + time);
}

setInterval(() => {
  for (const time of document.querySelectorAll("time.ago")) {
    time.textContent = relative(time.dateTime);
  }
}, 1000);

/** Does `work` with `button` disabled, and shows in `problem` why it failed. */
export async function attempt(button, problem, work) {
  button.disabled = true;
  problem.textContent = "";
  try {
    await work();
  } catch (error) {
    problem.textContent = error.message;
  } finally {
    button.disabled = false;
  }
}
