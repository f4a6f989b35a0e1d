// Tells a task's story as bubbles and notes.

import { clock, el } from "./dom.js";
import { PAUSED, STATES, number, ownerName } from "./format.js";
import { beyond } from "./output.js";
import { Blocks, content } from "./parts.js";
import { arrange } from "./patch.js";

const MAX_ITEMS = 300;

export class Thread {
  node = el("div.story");
  #drawn = new WeakMap();

  /** A chat has each turn's output as a bubble, and no progress notes. */
  constructor(story, isChat) {
    Object.assign(this, { story, isChat });
  }

  draw() {
    const { statuses, replies, scope } = this.story;
    const isTold = ({ byClient, state, crashed, message, attempt }) =>
      byClient ||
      !["working", "submitted"].includes(state) ||
      (!this.isChat && (crashed || message || attempt));
    const written = this.isChat ? replies.filter((reply) => reply.event) : [];
    const told = [...statuses.filter(isTold), ...written].sort((a, b) => a.event - b.event);
    const draw = (item) => {
      if (!this.#drawn.has(item)) {
        this.#drawn.set(item, item.before ? new Reply(item, scope) : this.#status(item));
      }
      const drawn = this.#drawn.get(item);
      return item.before ? drawn.draw(this.story) : drawn;
    };
    const hidden = told.length - MAX_ITEMS;
    if (hidden <= 0) return arrange(this.node, told.map(draw));
    const gap = el("p.note", `${number(hidden)} entries are not shown`);
    return arrange(this.node, draw(told[0]), gap, told.slice(1 - MAX_ITEMS).map(draw));
  }

  #status({ at, state, message, crashed, attempt, byClient, operator, event }) {
    const { scope, task } = this.story;
    const by = operator === undefined ? "" : ` by ${operatorName(operator)}`;
    const note = (tone, title, said) =>
      el(
        `div.note.${tone}`,
        el("div", title && el("b", title), said && content(said, false)),
        clock(at),
      );
    if (byClient && !message) return note("auth-required", `Authorized${by}`);
    // A retry's request is the owner's, whoever asked for the retry.
    if (event === 1 && task.retryOf) {
      return el("div.story", note("submitted", `Retried${by}`), bubble(message, at, scope));
    }
    if (byClient) return bubble(message, at, { ...scope, operator });
    if (state === "working" && crashed)
      return note("failed", `Attempt ${crashed} crashed`, message);
    if (["working", "submitted"].includes(state)) {
      return note(state, attempt && `Attempt ${attempt} started`, message);
    }
    const said = message && bubble(message, at, scope, state);
    // A chat has the task's state under its last bubble.
    const isPlain = (said && PAUSED.includes(state)) || (this.isChat && !by);
    return isPlain ? said : el("div.story", said, note(state, STATES[state] + by));
  }
}

const operatorName = (name) => (name ? `the operator ${name}` : "an operator");

/** What the agent wrote between two things that the client said. */
class Reply {
  #parts = new Map();

  constructor(reply, { agent }) {
    this.reply = reply;
    this.header = el("header", el("b", agent), clock(reply.at));
    this.node = el("div.message.reply");
  }

  draw(story) {
    const { before, after = story.outputs } = this.reply;
    const nodes = [...after].map(([id, output]) => {
      if (!this.#parts.has(id)) this.#parts.set(id, { blocks: new Blocks(), title: el("h3") });
      const part = this.#parts.get(id);
      if (part.revision !== output.revision) {
        const added = output.isAbandoned ? [] : beyond(output.items, before.get(id)?.items);
        const items = added.filter(({ kind, pieces }) => kind !== "text" || pieces.some(Boolean));
        const hasTitle = !["output", id.startsWith("file:") && id.slice(5)].includes(output.name);
        part.title.textContent = output.name;
        part.blocks.draw(items, output.name, true);
        part.nodes = items.length && [hasTitle && part.title, part.blocks.node];
        part.revision = output.revision;
      }
      return part.nodes;
    });
    return nodes.some(Boolean) && arrange(this.node, this.header, nodes);
  }
}

export function bubble(message, at, { owner, agent, operator }, state) {
  const isClient = message.role === "ROLE_USER";
  const speaker =
    operator === undefined
      ? el("b", isClient ? owner || "client" : agent)
      : [el("b", operator || "An operator"), operator && " (operator)", ` for ${ownerName(owner)}`];
  return el(
    `div.message.${isClient ? "client" : (state ?? "reply")}`,
    el("header", speaker, PAUSED.includes(state) && " asks", clock(at)),
    content(message),
  );
}
