// A context, as the conversation that it is.

import { agentNamed, read } from "./api.js";
import { answerTo, composer, steering } from "./compose.js";
import { badge, el, empty, href, taskLink } from "./dom.js";
import { short } from "./format.js";
import { content } from "./parts.js";
import { arrange, sync } from "./patch.js";
import { Story } from "./story.js";
import { WAITING_FOR, cancelButton, retryButton } from "./task-head.js";
import { Thread, bubble } from "./thread.js";

const MAX_TASKS = 30;
/** How often the context is listed, and how often a task that is under way is read. */
const [LIST_LASTS, STREAM_LASTS] = [1000, 150];

export function chatPage({ owner = "", agent = "", id = "" }, session, refreshNow) {
  const context = { owner, agent, context: id };
  const all = href("tasks", context);
  const thread = el("div.story");
  const scroller = el("div.scroller", { tabindex: "0", role: "log" }, thread);
  const showTheEnd = keepAtTheEnd(scroller, thread);
  const box = composer(session, [owner, agent, id], { isChat: true, autofocus: true });
  const nothing = empty("Nothing has been said in this context.");
  const more = el(
    "p.hint.more",
    `The latest ${MAX_TASKS} tasks. `,
    el("a", { href: all }, "List all"),
  );
  const known = new Map();
  const once = (key, make) => known.get(key) ?? known.set(key, make()).get(key);
  let [rows, exchanges, listedAt] = [[], [], -Infinity];
  const changed = () => {
    listedAt = -Infinity;
    showTheEnd();
    refreshNow();
  };

  async function list() {
    // Set first, so that a message which is sent meanwhile has it listed again.
    listedAt = performance.now();
    [rows, exchanges] = await Promise.all([
      read("tasks", { ...context, limit: MAX_TASKS + 1 }),
      read("exchanges", context),
    ]);
  }

  /** An open question comes first, so that what is typed answers it. */
  function targets(stories) {
    const named = (story, target) =>
      target && { ...target, label: `${target.verb} task ${short(story.id)}` };
    const [paused, others] = [true, false].map((isPaused) =>
      stories.filter((story) => story.isPaused === isPaused && !story.hasEnded),
    );
    const fresh = { key: "new", label: "Start a new task", verb: "Send", prompt: "Your message" };
    // Where a context keeps its tasks in order, any message answers the open question.
    const mayStart = !(paused.length && agentNamed(session, agent)?.ordered);
    return [
      ...paused.map((story) => named(story, answerTo(story, changed))),
      ...others.map((story) => named(story, steering(story, session, changed))),
      mayStart && { ...fresh, scope: { owner, agent }, fields: { contextId: id }, sent: changed },
    ];
  }

  return {
    title: `Context ${short(id)}`,
    view: el(
      "div.stack.narrow.chat",
      el(
        "div.heading",
        el("h1", owner ? `${owner} and ${agent}` : `A conversation with ${agent}`),
        el("a.id", { href: all, title: id }, short(id)),
      ),
      el("section.panel", scroller, box.node),
    ),
    async refresh() {
      if (performance.now() - listedAt >= LIST_LASTS) await list();
      const listed = rows.slice(0, MAX_TASKS).map(({ task }) => task);
      const cards = listed.map(({ id }) => once(id, () => new Card(id, changed)));
      await Promise.all(cards.map((card, at) => card.advance(listed[at])));
      const said = exchanges.map(([at, request, reply]) => [
        at,
        once(reply.messageId, () =>
          el("div.story", bubble(request, at, context), bubble(reply, at, context)),
        ),
      ]);
      const retried = new Set(listed.map((task) => task.retryOf));
      const tasks = cards.map((card) => [card.story.task.created, card.draw(retried)]);
      const items = [...said, ...tasks].sort(([a], [b]) => Date.parse(a) - Date.parse(b));
      const nodes = items.map(([, node]) => node);
      arrange(thread, rows.length > MAX_TASKS && more, nodes.length ? nodes : nothing);
      box.aim(...targets(cards.map((card) => card.story)));
      return cards.some((card) => card.isLive) ? STREAM_LASTS : LIST_LASTS;
    },
  };
}

/** Follows what is added, unless the reader has scrolled up. The result goes back to following. */
function keepAtTheEnd(scroller, inner) {
  let [follows, top] = [true, 0];
  const follow = () => {
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  };
  scroller.onscroll = () => {
    const isAtTheEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
    [follows, top] = [isAtTheEnd || (follows && scroller.scrollTop >= top), scroller.scrollTop];
  };
  const observer = new ResizeObserver(follow);
  [scroller, inner].forEach((node) => observer.observe(node));
  return () => {
    follows = true;
    follow();
  };
}

/** One task of the chat. */
class Card {
  #foot = el("footer");
  #note = el("div.progress");

  constructor(id, changed) {
    this.story = new Story(id);
    this.thread = new Thread(this.story, true);
    this.node = el("article.task", this.thread.node, this.#note, this.#foot);
    this.changed = changed;
  }

  get isLive() {
    return this.story.isBehind || this.story.task.activity === "running";
  }

  async advance({ events, activity }) {
    const { task } = this.story;
    const hasNews = !task || events > task.events || activity !== task.activity;
    if (hasNews || this.isLive) await this.story.advance();
  }

  draw(retried) {
    const { story, changed } = this;
    const { id, task, state, statuses } = story;
    this.thread.draw();
    const { message, byClient, event } = statuses.at(-1);
    const isProgress = ["working", "submitted"].includes(state) && !byClient && message;
    if (this.noted !== event) arrange(this.#note, isProgress && content(message, false));
    this.noted = event;
    const isRetried = retried.has(id) || Boolean(story.retriedAs);
    sync(this.#foot, [state, task.activity, isRetried], () => [
      badge(state),
      el("span", "Task ", taskLink(id)),
      task.retryOf && el("span", "a retry of ", taskLink(task.retryOf)),
      WAITING_FOR[task.activity] && el("span", `waiting for ${WAITING_FOR[task.activity]}`),
      task.activity !== "ended" && cancelButton("button.quiet", story, changed),
      state === "failed" && !isRetried && retryButton("button.quiet", story, changed),
    ]);
    return this.node;
  }
}
