// The task list, and its search.

import { read, readOverview } from "./api.js";
import { el, empty, href } from "./dom.js";
import { filteredHeading, pager } from "./filters.js";
import { STATES, number } from "./format.js";
import { sync } from "./patch.js";
import { steadier, taskRows, total } from "./rows.js";

const PAGE_SIZE = 50;
/** A search that is narrowed by a filter looks only so far at a time. */
const MAX_LOOKS = 10;

export function listPage(fields, session) {
  const { before, beforeId, cursor, ...filters } = fields;
  const [chips, results, holds] = [el("div.chips"), el("section.panel"), steadier()];
  const words = el("input.search", {
    type: "search",
    name: "q",
    value: filters.q,
    "aria-label": "Search",
    placeholder: "Words of a request, or an id",
  });
  const { context, ...ofAnyContext } = filters;
  return {
    title: "Tasks",
    view: el(
      "div.stack",
      filteredHeading("Tasks", "tasks", ofAnyContext, session, words),
      context !== undefined && el("p.hint", "In the context ", el("span.id", context)),
      chips,
      results,
    ),
    async refresh() {
      const [{ counts }, { rows, next }] = await Promise.all([
        readOverview(),
        filters.q ? search(filters, cursor) : latest(filters, { before, beforeId }),
      ]);
      sync(chips, counts, () => stateChips(filters, counts));
      if (holds()) return 1000;
      sync(results, [rows, next], () => [
        rows.length ? taskRows(rows, session) : empty(`No ${next ? "recent " : ""}task matches.`),
        pager("tasks", filters, before ?? cursor, next),
      ]);
      return filters.q ? 4000 : 2000;
    },
  };
}

async function latest(filters, place) {
  const found = await read("tasks", { ...filters, ...place, limit: PAGE_SIZE + 1 });
  const rows = found.slice(0, PAGE_SIZE);
  const last = rows.at(-1)?.task;
  return { rows, next: found.length > PAGE_SIZE && { before: last.updated, beforeId: last.id } };
}

/** What matches no request and no task may be a context's id. */
async function search({ q, ...filters }, cursor) {
  const [rows, isFirstPage] = [[], !cursor];
  for (let look = 0; look === 0 || (cursor && !rows.length && look < MAX_LOOKS); look++) {
    const found = await read("search", {
      q: q.replace(/^…/, ""),
      ...filters,
      cursor,
      limit: PAGE_SIZE,
    });
    rows.push(...found.tasks);
    cursor = found.next ?? undefined;
  }
  if (!rows.length && isFirstPage) rows.push(...(await latest({ ...filters, context: q })).rows);
  return { rows, next: cursor && { cursor } };
}

function stateChips(filters, counts) {
  const isCounted = [filters.owner, filters.context, filters.q].every((it) => it === undefined);
  const chosen = filters.state?.split(",") ?? [undefined];
  return [[undefined, "All"], ...Object.entries(STATES)].map(([state, label]) =>
    el(
      `a.chip.${state ?? "all"}`,
      {
        href: href("tasks", { ...filters, state }),
        "aria-current": chosen.includes(state) && "true",
      },
      label,
      isCounted &&
        el("small", number(total(counts, state ? [state] : Object.keys(STATES), filters.agent))),
    ),
  );
}
