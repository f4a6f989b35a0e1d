// Lists of tasks and of contexts.

import { ago, badge, el, taskHref } from "./dom.js";
import { ownerName, short, stateOf } from "./format.js";

/** How long rows stay where they are after the pointer has moved over them. */
const HOLD = 1000;
let movedAt = -Infinity;

addEventListener("pointermove", ({ target, movementX, movementY }) => {
  if ((movementX || movementY) && target.closest?.(".row")) movedAt = performance.now();
});

/** Gives a function that says whether to put off an update, since rows that move are hard to hit.
 * It never says so twice in a row. */
export function steadier() {
  let mayHold = false;
  return () => {
    const holds = mayHold && performance.now() - movedAt < HOLD;
    mayHold = !holds;
    return holds;
  };
}

export function row({ to, state, request, said, tags, agent, owner, id, at }, session) {
  return el(
    `a.row.${state ?? "nothing"}`,
    { href: to },
    state ? badge(state) : el("span.badge", "Replied"),
    el(
      "span.what",
      el("span.request", request.trim() || "(no text)"),
      said && el("span.said", said),
    ),
    el(
      "span.whose",
      tags,
      el("span", agent),
      session.operator && (owner || session.takesCredentials) && el("span", ownerName(owner)),
      el("span.id", short(id)),
    ),
    ago(at),
  );
}

export function taskRows(rows, session) {
  const draw = ({ task, request, status }) => {
    const crashes = task.attempt - 1;
    const tags = [
      task.activity === "damaged" && el("span.tag.failed", "damaged"),
      crashes && el("span.tag.failed", crashes > 1 ? `${crashes} crashes` : "1 crash"),
      task.retryOf && el("span.tag", "retry"),
    ];
    const [to, state, said] = [taskHref(task.id), stateOf(task.state), task.cause ?? status];
    return row({ ...task, to, state, request, said, tags, at: task.updated }, session);
  };
  return el("div.rows", rows.map(draw));
}

export function total(counts, states, agent) {
  return counts
    .filter((count) => states.includes(stateOf(count.state)) && (!agent || count.agent === agent))
    .reduce((sum, count) => sum + count.tasks, 0);
}
