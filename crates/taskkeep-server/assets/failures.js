// The failed tasks by their cause, and the way to run them again.

import { post, read } from "./api.js";
import { action, ago, announce, el, empty, href, panel, taskLink } from "./dom.js";
import { filteredHeading, periodChoice, startOf } from "./filters.js";
import { counted, number } from "./format.js";
import { sync } from "./patch.js";

export function failuresPage(filters, session, refreshNow) {
  const results = el("div");
  const chosen = () => ({ ...filters, since: startOf(filters.since) });

  const retryButton = (name, label, tasks, which) =>
    action(name, label, async () => {
      if (!confirm(`Retry ${tasks}? Steps that finished are not run again.`)) return;
      await retry({ ...chosen(), ...which }).finally(refreshNow);
    });

  const group = ({ cause, example, tasks, agents, latest, ids }) =>
    el(
      "div.cause",
      { "data-key": cause },
      el("b.count", number(tasks)),
      el(
        "div",
        el("p.code", example),
        el(
          "p.hint",
          `${agents.join(", ")} · latest `,
          ago(latest),
          " · ",
          ids.map((id) => [taskLink(id), " "]),
        ),
      ),
      retryButton("button", `Retry ${number(tasks)}`, counted(tasks, "task"), { cause }),
    );

  return {
    title: "Failures",
    view: el(
      "div.stack",
      filteredHeading("Failures", "failures", filters, session, periodChoice(filters)),
      results,
    ),
    async refresh() {
      const { groups, more } = await read("failures", chosen());
      const count = groups.reduce((sum, { tasks }) => sum + tasks, 0);
      const all = (more ? "over " : "") + counted(count, "task");
      sync(results, [groups, more], () =>
        panel(
          count ? `Not yet retried: ${all}` : "Not yet retried",
          count && retryButton("button.quiet", "Retry all", all, { all: true }),
          count ? groups.map(group) : empty("No failure is waiting."),
        ),
      );
      return 3000;
    },
  };
}

async function retry(filter) {
  const outcomes = [];
  for (let more = true, until; more;) {
    let tasks;
    ({ tasks, more, until } = await post("retry", { ...filter, until }));
    outcomes.push(...tasks);
    // Those that were refused would come again and again.
    more &&= tasks.some((each) => each.retry);
  }
  const refused = outcomes.filter((each) => each.refused);
  announce(
    refused.length ? "failed" : "completed",
    `Retried ${counted(outcomes.length - refused.length, "task")}. `,
    refused.length && `Refused ${number(refused.length)}: ${refused[0].refused} `,
    el("a", { href: href("tasks") }, "See the tasks"),
  );
}
