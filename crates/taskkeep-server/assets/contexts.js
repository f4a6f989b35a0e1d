// The conversations, the latest first.

import { read } from "./api.js";
import { contextHref, el, empty } from "./dom.js";
import { filteredHeading, pager } from "./filters.js";
import { stateOf } from "./format.js";
import { sync } from "./patch.js";
import { row, steadier } from "./rows.js";

export function contextsPage({ cursor, ...filters }, session) {
  const [results, holds] = [el("section.panel"), steadier()];
  const draw = (each) => {
    const [to, state] = [contextHref(each), each.task && stateOf(each.task.state)];
    return row({ ...each, to, state, id: each.context, at: each.updated }, session);
  };
  return {
    title: "Contexts",
    view: el("div.stack", filteredHeading("Contexts", "contexts", filters, session), results),
    async refresh() {
      const { contexts, next } = await read("contexts", { ...filters, cursor, limit: 50 });
      if (holds()) return 1000;
      sync(results, [contexts, next], () => [
        contexts.length ? el("div.rows", contexts.map(draw)) : empty("No context matches."),
        pager("contexts", filters, cursor, next && { cursor: next }),
      ]);
      return 2000;
    },
  };
}
