// Shows agents' text as Markdown. The server renders and sanitizes it, and this is the only place
// where a string may become HTML.

import { ask } from "./api.js";
import { el } from "./dom.js";
import { patch } from "./patch.js";

const BATCH_CHARACTERS = 250_000;

const asIs = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("markdown", asIs) ?? asIs;

/** The text that each node has yet to show. */
const waiting = new Map();

/** Has `node` show `text` after the next `renderMarkdown`. */
export function setMarkdown(node, text) {
  waiting.set(node, text);
}

export async function renderMarkdown() {
  while (waiting.size) {
    let room = BATCH_CHARACTERS;
    const batch = [...waiting].filter(([, text], at) => (room -= text.length) >= 0 || at === 0);
    const texts = batch.map(([, text]) => text.toWellFormed());
    const rendered = await ask("markdown", texts).catch((error) => {
      // The server was built with no renderer, or takes no request that large.
      if (error.status < 500 && ![401, 429].includes(error.status)) return [];
      throw error;
    });
    batch.forEach(([node, text], at) => {
      if (waiting.get(node) !== text) return;
      waiting.delete(node);
      patch(node, rendered[at] ? parsed(rendered[at]) : el("pre.text", text));
    });
  }
}

function parsed(html) {
  const template = el("template");
  template.innerHTML = policy.createHTML(html);
  return [...template.content.childNodes];
}
