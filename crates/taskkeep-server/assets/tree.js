// A parent's children, and theirs.

import { badge, el, panel, taskHref } from "./dom.js";
import { counted, duration, short, stateOf } from "./format.js";
import { usageInWords } from "./usage.js";

const MAX_INDENT = 8;

export function tree({ nodes, usage, more }) {
  const row = ({ task, depth, request, inherited }) => {
    const state = stateOf(task.state);
    const took = task.activity === "ended" && Date.parse(task.updated) - Date.parse(task.created);
    return el(
      `a.branch.${state}`,
      { href: taskHref(task.id), "aria-current": depth === 0 && "true" },
      el(
        depth ? "span.what.child" : "span.what",
        { style: { marginLeft: `${18 * Math.min(Math.max(0, depth - 1), MAX_INDENT)}px` } },
        el("span.request", el("b", task.agent), " ", request.trim() || short(task.id)),
        task.cause && el("span.said", task.cause),
      ),
      el(
        "span.whose",
        inherited && el("span.tag", "taken over"),
        el("span", usageInWords(task.usage)),
        took !== false && el("span", duration(took)),
      ),
      badge(state),
    );
  };
  const count = (more ? "The first " : "") + counted(nodes.length, "task");
  const sum = el("span.hint", [count, usageInWords(usage)].filter(Boolean).join(" · "));
  return panel("Tree", sum, el("div.tree", nodes.map(row)));
}
