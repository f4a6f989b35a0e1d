// What waits on whom, and how each agent is doing.

import { agentNamed, read, readOverview } from "./api.js";
import { el, empty, href, panel } from "./dom.js";
import { PAUSED, STATES, number } from "./format.js";
import { sync } from "./patch.js";
import { steadier, taskRows, total } from "./rows.js";
import { webhook } from "./webhooks.js";

const MAX_WEBHOOKS = 6;
const GROUPS = [
  { title: "Waiting for a person", states: PAUSED, none: "No task is waiting for anyone." },
  { title: "In progress", states: ["working", "submitted"], none: "Nothing is running." },
  { title: "Failed", states: ["failed"], none: "No task has failed." },
  { title: "Completed", states: ["completed"] },
];
const LISTED = GROUPS.filter((group) => group.none);

export function overviewPage(_, session, refreshNow) {
  const [tiles, hooks, agents, holds] = [el("div.tiles"), el("div"), el("div"), steadier()];
  const lists = LISTED.map(() => el("div"));
  return {
    title: "Overview",
    view: el("div.stack", tiles, hooks, lists[0], agents, el("div.halves", lists[1], lists[2])),
    async refresh() {
      const [overview, failing, ...found] = await Promise.all([
        readOverview(),
        read("failing-webhooks"),
        ...LISTED.map(({ states }) => read("tasks", { state: states.join(), limit: 6 })),
      ]);
      const { counts } = overview;
      sync(tiles, counts, () => GROUPS.map((group) => tile(group, total(counts, group.states))));
      sync(agents, [counts, overview.agents], () => panel("Agents", agentTable(overview)));
      sync(hooks, failing, () => failing.length && failingWebhooks(failing, refreshNow));
      if (holds()) return 1000;
      LISTED.forEach(({ title, states, none }, at) => {
        const [rows, all] = [found[at], total(counts, states)];
        sync(lists[at], [rows, all], () =>
          panel(
            title,
            el(
              "span.links",
              states[0] === "failed" && all && el("a", { href: href("failures") }, "By cause"),
              all > rows.length && el("a", { href: listOf(states) }, `All ${number(all)}`),
            ),
            rows.length ? taskRows(rows, session) : empty(none),
          ),
        );
      });
      return 2000;
    },
  };
}

const listOf = (states, agent) => href("tasks", { state: states.join(), agent });

function failingWebhooks(failing, changed) {
  const hidden = failing.length - MAX_WEBHOOKS;
  const draw = (each) => webhook(each, changed, true);
  const rest = el("summary", `${number(hidden)} more`);
  return panel("Failing webhooks", [
    failing.slice(0, MAX_WEBHOOKS).map(draw),
    hidden > 0 && el("details.rest", rest, failing.slice(MAX_WEBHOOKS).map(draw)),
  ]);
}

function tile({ title, states }, count) {
  const tone = count ? states[0] : "nothing";
  return el(`a.tile.${tone}`, { href: listOf(states) }, el("span", title), el("b", number(count)));
}

function agentTable({ agents, counts }) {
  const named = new Set([...agents.map((agent) => agent.name), ...counts.map((it) => it.agent)]);
  const row = (name) => {
    const agent = agentNamed({ agents }, name);
    const trouble = agent ? !agent.ready && "down" : "no longer served";
    const cell = ([state, label]) => {
      const count = total(counts, [state], name);
      const link = el(`a.count.${state}`, { href: listOf([state], name) }, number(count));
      return el(count ? "td" : "td.zero", { "data-label": label }, count ? link : "–");
    };
    return el(
      "tr",
      { "data-key": name },
      el(
        "th",
        { scope: "row" },
        el(
          `a.agent.${trouble ? "failed" : "completed"}`,
          { href: href("tasks", { agent: name }) },
          name,
        ),
        trouble && el("span.tag.failed", trouble),
        agent && agent.name !== name && el("span.tag.nothing", `now ${agent.name}`),
        agent?.version && el("span.tag.nothing", agent.version),
        el("small", { title: agent?.description }, agent?.description),
      ),
      Object.entries(STATES).map(cell),
    );
  };
  const head = ["Agent", ...Object.values(STATES)].map((label) =>
    el("th", { scope: "col" }, label),
  );
  return el("table.agents", el("thead", el("tr", head)), el("tbody", [...named].map(row)));
}
