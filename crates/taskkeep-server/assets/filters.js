// The filters above a list, which are kept in the page's address.

import { now } from "./api.js";
import { el, href } from "./dom.js";

const HOURS = 3_600_000;
const PERIODS = [
  ["1h", "The last hour", HOURS],
  ["24h", "The last 24 hours", 24 * HOURS],
  ["7d", "The last 7 days", 7 * 24 * HOURS],
  ["30d", "The last 30 days", 30 * 24 * HOURS],
];

/** The start of a period. One that is not known goes to the server as it is, which refuses it. */
export function startOf(period) {
  const [, , ms] = PERIODS.find(([name]) => name === period) ?? [];
  return ms ? new Date(now() - ms).toISOString() : period;
}

const choice = (label, name, value, options) =>
  el(
    "select",
    { "aria-label": label, name, onchange: ({ target }) => target.form.requestSubmit() },
    options.map(([each, words]) => el("option", { value: each, selected: each === value }, words)),
  );

export const periodChoice = ({ since }) =>
  choice("Period", "since", since, [["", "All time"], ...PERIODS]);

/** A page's title, with its filters by agent and owner, and `more` of them. */
export function filteredHeading(title, page, filters, session, ...more) {
  const served = session.agents.flatMap(({ name, formerly }) => [name, ...formerly]);
  const names = [...new Set(served.concat(filters.agent ?? []))].map((name) => [name, name]);
  const owner = {
    "aria-label": "Owner",
    placeholder: "Owner",
    name: "owner",
    value: filters.owner,
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, it]) => [
      name,
      it.trim() || undefined,
    ]);
    location.hash = href(page, { ...filters, ...Object.fromEntries(given) });
  };
  return el(
    "div.heading",
    el("h1", title),
    el(
      "form.filters",
      { onsubmit },
      more,
      choice("Agent", "agent", filters.agent, [["", "Every agent"], ...names]),
      session.operator && el("input", owner),
      el("button", "Find"),
    ),
  );
}

/** The links to the first page of a list and to its next. */
export function pager(page, filters, isLater, next) {
  const link = (label, fields) => el("a.button", { href: href(page, fields) }, label);
  const links = [
    isLater && link("Latest", filters),
    next && link("Older", { ...filters, ...next }),
  ];
  return links.some(Boolean) && el("footer", links);
}
