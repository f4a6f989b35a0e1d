// One task, live.

import { now, read } from "./api.js";
import { answerTo, composer, steering } from "./compose.js";
import { clock, contextHref, el, empty, panel, taskHref } from "./dom.js";
import { short } from "./format.js";
import { Artifact } from "./parts.js";
import { arrange, sync } from "./patch.js";
import { Story } from "./story.js";
import { errors, heading } from "./task-head.js";
import { Thread } from "./thread.js";
import { timeline } from "./timeline.js";
import { tree } from "./tree.js";
import { usageTable } from "./usage.js";
import { webhook } from "./webhooks.js";

const EXTRAS_LAST = 1500;

export function taskPage({ id = "" }, session, refreshNow) {
  const story = new Story(id);
  const [thread, box] = [new Thread(story), composer(session, [id])];
  const [head, faults, chart, family, used, hooks] = Array.from({ length: 6 }, () => el("div"));
  const [outputs, artifacts, none] = [el("div.artifacts"), new Map(), empty("None.")];
  let extrasRead = -Infinity;
  const changed = () => {
    extrasRead = -Infinity;
    refreshNow();
  };
  const log = session.operator && agentLog(story, changed);

  async function readExtras({ task, entries }) {
    const hasFamily = task.children || entries.some((entry) => entry.children?.length);
    const [webhooks, nodes] = await Promise.all([
      read("webhooks", { id }),
      hasFamily && read("tree", { id }),
      log && log.refresh(),
    ]);
    extrasRead = now();
    const rows = () => webhooks.map((each) => webhook({ ...each, task }, changed));
    sync(hooks, [webhooks, task.events], () => webhooks.length && panel("Webhooks", rows()));
    sync(family, nodes, () => nodes && tree(nodes));
  }

  function drawArtifacts({ task, outputs: all }) {
    const draw = ([id, output]) => {
      if (!artifacts.has(id)) artifacts.set(id, new Artifact());
      return !output.isAbandoned && artifacts.get(id).draw(output, task.activity === "running");
    };
    const nodes = [...all].map(draw);
    arrange(outputs, nodes.some(Boolean) ? nodes : none);
  }

  const followUp = ({ scope, task }) => ({
    key: "follow up",
    verb: "Follow up",
    prompt: "A new request that builds on this task",
    fields: { contextId: task.context, referenceTaskIds: [id] },
    scope,
    sent: (result) => (location.hash = resultHref(result)),
  });

  return {
    title: `Task ${short(id)}`,
    view: el(
      "div.stack",
      head,
      faults,
      panel("Timeline", chart),
      family,
      el(
        "div.halves",
        el("section.panel", el("header", el("h2", "Messages")), thread.node, box.node),
        el("div.stack", panel("Artifacts", outputs), used, hooks, log && log.node),
      ),
    ),
    async refresh() {
      // A failed task may yet be retried.
      if (!story.task || !story.hasEnded || story.state === "failed") await story.advance();
      const { task, state, entries, retriedAs, hasEnded, isPaused } = story;
      sync(head, [state, task, retriedAs], () => heading(story, changed));
      sync(faults, [state, entries.length], () => errors(story));
      sync(chart, hasEnded || now(), () => timeline(story));
      sync(used, task.usage, () => task.usage && panel("Usage", usageTable(task.usage, "model")));
      thread.draw();
      drawArtifacts(story);
      if (hasEnded) box.aim(followUp(story));
      else box.aim(isPaused ? answerTo(story, changed) : steering(story, session, changed));
      if (story.isBehind) return 0;
      if (now() - extrasRead > EXTRAS_LAST) await readExtras(story);
      return hasEnded ? 3000 : isPaused ? 1000 : 300;
    },
  };
}

const resultHref = (result) => (result.task ? taskHref(result.task) : contextHref(result));

/** What this node has logged. A process's lines may be about any of its tasks, so beside a
 * failure, where they would be taken for its cause, they are shown only on request. */
function agentLog(story, changed) {
  const lines = el("div.log");
  const shared = el("input", { type: "checkbox", onchange: () => choose() });
  let isChosen = false;
  const choose = () => {
    isChosen = true;
    changed();
  };
  const line = ({ at, level, task, text }) =>
    el(`div.${level.toLowerCase()}${task ? ".own" : ""}`, clock(at), el("span", text));
  return {
    node: panel("Agent log", el("label.toggle", shared, "With other tasks' lines"), lines),
    async refresh() {
      const { id, agent, created, updated } = story.task;
      // An agent's last lines may come just after its task has ended.
      const to = story.hasEnded ? new Date(Date.parse(updated) + 1000).toISOString() : undefined;
      const logged = await read("log", { agent, task: id, from: created, to });
      if (!isChosen) shared.checked = story.state !== "failed";
      const shown = logged.filter(({ task }) => task || shared.checked);
      const follows = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 8;
      sync(lines, shown, () =>
        shown.length ? shown.map(line) : empty("This node has logged nothing about it."),
      );
      if (follows) requestAnimationFrame(() => (lines.scrollTop = lines.scrollHeight));
    },
  };
}
