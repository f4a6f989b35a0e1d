// How a webhook is doing.

import { act } from "./api.js";
import { action, ago, el, taskLink } from "./dom.js";
import { counted, number } from "./format.js";

/** With `namesTask`, for a page that is not its task's. */
export function webhook(
  { task, id, url, nextEvent, failures, lastError, retryAt },
  changed,
  namesTask,
) {
  const left = task.events + 1 - nextEvent;
  const retry = () => act("retryWebhook", task, { task: task.id, webhook: id }).then(changed);
  const [tone, verdict] = failures
    ? ["failed", retryAt ? "Failing" : "Given up"]
    : left > 0
      ? ["working", "Sending"]
      : ["completed", "Delivered"];
  return el(
    "div.webhook",
    { "data-key": `${task.id} ${id}` },
    el(
      "div.heading",
      el(`span.badge.${tone}`, verdict),
      el("span.id", url),
      failures && action("button", "Retry now", retry),
    ),
    el(
      "p.hint",
      namesTask && ["Task ", taskLink(task.id), " · "],
      left > 0
        ? `${number(left)} of ${number(task.events)} events left`
        : `Up to event ${number(task.events)}, the latest`,
      failures && ` · ${counted(failures, "failed call")}: ${lastError}`,
      failures && retryAt && [" · next try ", ago(retryAt)],
    ),
  );
}
