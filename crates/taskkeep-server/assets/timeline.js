// A task's time, drawn to scale: a lane for each kind of waiting and working, and one for each step.

import { now } from "./api.js";
import { clock, el } from "./dom.js";
import { STATES, duration, number } from "./format.js";
import { traceback } from "./task-head.js";
import { usageInWords } from "./usage.js";

const LANES = {
  submitted: "Queued",
  working: "Working",
  down: "Server down",
  recovering: "Recovering",
  sleeping: "On a timer",
  joining: "Waiting for children",
  "input-required": "Waiting for input",
  "auth-required": "Waiting for auth",
};
const MAX_BARS = 500;
const MAX_STEPS = 200;

const AFTER_ENTRY = { started: "working", waiting: "sleeping", joining: "joining" };

/** The stretches between changes of lane. An entry comes after the event that it goes with. */
function stretches({ statuses, entries, copied }, end) {
  const found = [];
  const current = () => found.at(-1)?.lane;
  const enter = (lane, at) => {
    if (lane === current()) return;
    const from = Math.max(found.at(-1)?.from ?? 0, Date.parse(at));
    if (found.length) found.at(-1).to = from;
    found.push({ lane, from, to: end });
  };
  const crashes = new Map(
    entries.filter((it) => it.type === "crashed").map((it) => [it.event, it]),
  );
  let lastHeard;
  const own = statuses.filter(({ event }) => event === 1 || event > copied);
  for (const item of [...own, ...entries].sort((a, b) => a.event - b.event)) {
    const { type, at, event, state, byClient } = item;
    const crash = type === "status" && crashes.get(event);
    if (crash) {
      found.at(-1).crashed = crash.attempt;
      // Such a crash is stored once the server is back, but it came after the last sign of life.
      if (crash.cause === "server") enter("down", crash.since ?? lastHeard);
      enter(state === "working" ? "recovering" : state, at);
    } else if (type !== "status") {
      if (type in AFTER_ENTRY) enter(AFTER_ENTRY[type], at);
    } else if (state !== "working") {
      enter(state, at);
    } else if (current() !== "working") {
      // An answer waits in the queue. Only a task's first attempt has no entry to say that it began.
      if (byClient) enter("submitted", at);
      else if (found.length === 1 || item.attempt) enter("working", at);
    }
    if (!["error", "crashed"].includes(type)) lastHeard = at;
  }
  return found.filter(({ lane }) => lane in LANES);
}

export function timeline(story) {
  const { statuses, entries, state, hasEnded } = story;
  const [start, latest] = [statuses[0], statuses.at(-1)].map((status) => Date.parse(status.at));
  const end = hasEnded ? latest : Math.max(latest, now());
  const share = (ms) => `${(100 * Math.max(0, ms)) / Math.max(1, end - start)}%`;
  const bar = (kind, from, to, title) =>
    el(`i${kind}`, { title, style: { left: share(from - start), width: share(to - from) } });

  const all = stretches(story, end);
  const lanes = Object.entries(LANES).map(([lane, label]) => {
    const own = all.filter((stretch) => stretch.lane === lane);
    const spent = own.reduce((sum, { from, to }) => sum + to - from, 0);
    const draw = (stretch) => {
      const { from, to, crashed } = stretch;
      const title = `${label}: ${duration(to - from)}${crashed ? `, then attempt ${crashed} crashed` : ""}`;
      return bar(
        crashed ? ".crashed" : !hasEnded && stretch === all.at(-1) ? ".open" : "",
        from,
        to,
        title,
      );
    };
    const track = el("div.track", own.slice(-MAX_BARS).map(draw));
    const row = [el("span", label), track, el("b", duration(spent))];
    return own.length > 0 && el(`div.lane.${lane}`, { "data-key": lane }, row);
  });

  const steps = entries.filter(({ type }) => type === "step");
  const step = ({ name, at, started, finished, attempt, usage, error }) => {
    const [from, to] = [started ?? at, at].map(Date.parse);
    const facts = [attempt > 1 && `attempt ${attempt}`, !finished && !error && "not finished"];
    const about = [...facts, usageInWords(usage)].filter(Boolean).join(" · ");
    return el(
      `div.lane.step.${finished ? "completed" : error ? "failed" : "canceled"}`,
      { "data-key": `${at} ${name}` },
      el("span", { title: name }, name),
      el("div.track", bar("", from, to, `${name}: ${duration(to - from)}`)),
      el("b", duration(to - from)),
      about && el("small", about),
      error &&
        el("details.error", el("summary", el("b", error.message)), traceback(error.traceback)),
    );
  };
  const hidden = steps.length - MAX_STEPS;
  const title = hidden > 0 ? `The last ${MAX_STEPS} of ${number(steps.length)} steps` : "Steps";

  const ticks = [1, 2, 3].map((quarter) =>
    el("span.tick", duration(((end - start) * quarter) / 4)),
  );
  const last = el("span", hasEnded ? [`${STATES[state]} `, clock(statuses.at(-1).at)] : "now");
  const axis = el("div.axis", el("span", clock(statuses[0].at)), ticks, last);
  return el(
    "div.timeline",
    lanes,
    steps.length > 0 && [el("h3", title), steps.slice(-MAX_STEPS).map(step)],
    el("div.lane.scale", el("span"), axis, el("b", duration(end - start))),
  );
}
