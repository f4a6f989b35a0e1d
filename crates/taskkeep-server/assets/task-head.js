// The top of a task's page: its facts, what can be done to it, and why it failed.

import { act } from "./api.js";
import {
  action,
  ago,
  badge,
  clock,
  contextHref,
  el,
  href,
  panel,
  taskHref,
  taskLink,
} from "./dom.js";
import { ownerName, short } from "./format.js";
import { usageInWords } from "./usage.js";

export const WAITING_FOR = {
  queued: "a free slot",
  behind: "an earlier task of its context",
  joining: "its children",
};

export const cancelButton = (name, { id, scope }, done) =>
  action(name, "Cancel task", async () => {
    if (confirm("Cancel this task? That cannot be undone.")) {
      done(await act("cancel", scope, { task: id }));
    }
  });

export const retryButton = (name, { id, scope }, done) =>
  action(name, "Retry", async () => done(await act("retry", scope, { task: id })));

export function heading(story, changed) {
  const { id, task, scope, statuses, state, entries, retriedAs } = story;
  const { activity, until } = task;
  const { parts, referenceTaskIds = [] } = statuses[0].message;
  const title = parts.find((part) => part.text?.trim())?.text.trim();
  const later = entries.filter(({ type }) => type === "version").map(({ version }) => version);
  const versions = [task.startedVersion, ...later].map((version) => version || "none");
  const builtOn = referenceTaskIds.filter((each) => each !== task.retryOf).slice(0, 5);
  const fact = (name, value) =>
    value && el("div", { "data-key": name }, el("dt", name), el("dd", value));
  const listed = (filter, label) => el("a", { href: href("tasks", filter) }, label);
  const showRetry = ({ task }) => (location.hash = taskHref(task));
  return [
    el(
      "div.heading",
      el("div.title", badge(state), el("h1", title?.slice(0, 240) ?? `A task for ${scope.agent}`)),
      activity !== "ended" && cancelButton("button.danger", story, changed),
      state === "failed" && !retriedAs && retryButton("button.primary", story, showRetry),
    ),
    el(
      "dl",
      fact("Agent", listed({ agent: scope.agent }, scope.agent)),
      fact("Version", (task.startedVersion || later.length) && versions.slice(-5).join(" → ")),
      fact("Owner", listed({ owner: scope.owner }, ownerName(scope.owner))),
      fact("Started", ago(task.created)),
      fact("Turn", String(task.turn)),
      fact("Crashes", task.attempt > 1 && `${task.attempt - 1} in this turn`),
      fact("Waiting for", WAITING_FOR[activity]),
      fact("Goes on", activity === "sleeping" && ago(until)),
      fact("Times out", ["paused", "joining"].includes(activity) && until && ago(until)),
      fact("Usage", usageInWords(task.usage)),
      fact("Parent", task.parent && taskLink(task.parent)),
      fact("Retry of", task.retryOf && taskLink(task.retryOf)),
      fact("Retried as", retriedAs && taskLink(retriedAs)),
      fact(
        "Context",
        el("a.id", { href: contextHref(task), title: task.context }, short(task.context)),
      ),
      fact("Builds on", builtOn.length && builtOn.map((each) => [taskLink(each), " "])),
      fact("Task", el("span.id.whole", id)),
    ),
  ];
}

export const traceback = (text) => text && el("pre.data.traceback", { tabindex: "0" }, text);

/** The task's own errors, the latest first. Only an operator is told of them. */
export function errors({ entries, state }) {
  const found = entries.filter(({ type, detail }) => type === "error" && detail).reverse();
  const error = ({ at, detail, traceback: text }, position) =>
    el(
      "details.error",
      { open: position === 0 && state === "failed", "data-key": at },
      el("summary", el("b", detail), clock(at)),
      traceback(text),
    );
  return (
    found.length && panel(found.length > 1 ? "Errors" : "Error", found.slice(0, 20).map(error))
  );
}
