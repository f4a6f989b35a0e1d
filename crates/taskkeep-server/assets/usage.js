// Tokens and cost, as agents have reported them.

import { read } from "./api.js";
import { el, empty, panel } from "./dom.js";
import { filteredHeading, periodChoice, startOf } from "./filters.js";
import { cost, counted, number, numeric, ownerName } from "./format.js";
import { sync } from "./patch.js";

const LABELS = { agent: "Agent", owner: "Owner", model: "Model" };

/** Input tokens, output tokens and cost. */
const sum = (rows) =>
  ["inputTokens", "outputTokens", "cost"].map((field) =>
    rows.reduce((total, row) => total + numeric(row[field]), 0),
  );

export function usageInWords(rows = []) {
  const [input, output, spent] = sum(rows);
  const words = [
    input + output && counted(input + output, "token"),
    spent && `cost ${cost(spent)}`,
  ];
  return words.filter(Boolean).join(" · ");
}

/** Summed for each value of `field`, the dearest first. */
export function usageTable(rows, field) {
  const groups = [...Map.groupBy(rows, (row) => row[field])].map(([name, own]) => [name, sum(own)]);
  groups.sort(([, a], [, b]) => b[2] - a[2] || b[0] + b[1] - a[0] - a[1]);
  const least = rows.reduce((low, row) => Math.min(low, numeric(row.cost) || low), Infinity);
  const line = ([name, [input, output, spent]]) =>
    el(
      "tr",
      el("th", { scope: "row" }, field === "owner" ? ownerName(name) : name || "(not named)"),
      [number(input), number(output), spent ? cost(spent, least) : "–"].map((cell) =>
        el("td", cell),
      ),
    );
  const head = [LABELS[field], "Tokens in", "Tokens out", "Cost"];
  return el(
    "table.usage",
    el(
      "thead",
      el(
        "tr",
        head.map((label) => el("th", { scope: "col" }, label)),
      ),
    ),
    el("tbody", groups.map(line)),
    groups.length > 1 && el("tfoot", line(["In all", sum(rows)])),
  );
}

export function usagePage(filters, session) {
  const results = el("div.stack");
  const fields = Object.keys(LABELS).filter((field) => field !== "owner" || session.operator);
  const none = "No usage has been reported. An agent does that with turn.usage().";
  return {
    title: "Usage",
    view: el(
      "div.stack",
      filteredHeading("Usage", "usage", filters, session, periodChoice(filters)),
      filters.since &&
        el("p.hint", "A period counts the tasks that began in it, by whole UTC days."),
      results,
    ),
    async refresh() {
      const rows = await read("usage", { ...filters, since: startOf(filters.since) });
      sync(results, rows, () =>
        rows.length
          ? fields.map((field) => panel(`By ${field}`, usageTable(rows, field)))
          : el("section.panel", empty(none)),
      );
      return 5000;
    },
  };
}
