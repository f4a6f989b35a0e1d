// Shows the content of messages and artifacts. Nothing in it is ever run or fetched.

import { el, taskLink } from "./dom.js";
import { isForPrograms } from "./fields.js";
import { number, size } from "./format.js";
import { setMarkdown } from "./markdown.js";
import { item } from "./output.js";
import { arrange, patch } from "./patch.js";

const MAX_CHARACTERS = 200_000;
const MAX_BLOCKS = 200;
const IMAGE = /^image\/(png|jpeg|gif|webp|avif|bmp|svg\+xml)$/;

const decoded = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const decodedLength = (base64) => (base64.length / 4) * 3 - base64.slice(-2).split("=").length + 1;
const bytesOf = ({ kind, pieces }) => (kind === "raw" ? pieces.map(decoded) : pieces);

/** Typed as bytes, so that even opened in a tab it cannot run in this origin. */
function saver(shown, name) {
  const onclick = () => {
    const bytes = new Blob(bytesOf(shown), { type: "application/octet-stream" });
    const ending = { text: ".txt", data: ".json" }[shown.kind] ?? "";
    const link = el("a", {
      href: URL.createObjectURL(bytes),
      download: shown.filename || name + ending,
    });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  };
  return el("button.quiet", { onclick }, "Download");
}

/** Shows one item, and follows it as it grows. */
class Block {
  node = el("div.block");
  #caption = el("div.file");

  /** With `asMarkdown`, loose text is rendered. */
  draw(shown, name, asMarkdown) {
    const { kind, filename, mediaType, pieces } = shown;
    if (this.shown === shown && this.count === pieces.length) return this.node;
    [this.shown, this.count] = [shown, pieces.length];
    const title = filename && el("b", filename);
    if (kind === "url") {
      const [url] = pieces;
      const attributes = { href: url, target: "_blank", rel: "noopener noreferrer" };
      const address = /^https?:\/\//i.test(url) ? el("a", attributes, url) : el("span", url);
      return arrange(this.node, patch(this.#caption, title, address));
    }
    if (kind === "raw") {
      const bytes = pieces.reduce((sum, piece) => sum + decodedLength(piece), 0);
      const facts = el("span", [mediaType, size(bytes)].filter(Boolean).join(" · "));
      patch(this.#caption, title || el("b", "File"), facts, saver(shown, name));
      return arrange(this.node, IMAGE.test(mediaType) && this.#image(shown), this.#caption);
    }
    const text = pieces.join("");
    const isCut = text.length > MAX_CHARACTERS;
    const isProse = kind === "text" && !filename && /^(text\/markdown|$)/.test(mediaType ?? "");
    const cut = isCut && el("span", `The start of ${number(text.length)} characters`);
    return arrange(
      this.node,
      asMarkdown && isProse && !isCut ? this.#prose(text) : this.#plain(shown, text),
      (title || cut) && patch(this.#caption, title, cut, saver(shown, name)),
    );
  }

  #prose(text) {
    this.prose ??= el("div.prose");
    setMarkdown(this.prose, text);
    return this.prose;
  }

  #plain({ kind, filename }, text) {
    const box = (this.box ??= el("pre", ""));
    box.className = filename ? "data" : kind;
    const follows = box.isConnected && box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    const [start, had] = [text.slice(0, MAX_CHARACTERS), box.textContent];
    // Appending keeps a selection.
    if (had && start.startsWith(had)) box.firstChild.appendData(start.slice(had.length));
    else patch(box, start);
    if (follows) box.scrollTop = box.scrollHeight;
    return box;
  }

  /** From a data: URL, which has an origin of its own wherever it is opened. */
  #image(shown) {
    this.image ??= el("img", {
      alt: shown.filename ?? "",
      onload: () => (this.image.hidden = false),
      onerror: () => (this.image.hidden = true),
    });
    this.reader?.abort();
    this.reader = new FileReader();
    this.reader.onload = ({ target }) => (this.image.src = target.result);
    this.reader.readAsDataURL(new Blob(bytesOf(shown), { type: shown.mediaType }));
    return this.image;
  }
}

/** Shows a list of items, and follows it as it changes. */
export class Blocks {
  node = el("div.blocks");
  #blocks = [];

  draw(items, name, asMarkdown) {
    const hidden = Math.max(0, items.length - MAX_BLOCKS);
    const draw = (each, at) =>
      (this.#blocks[hidden + at] ??= new Block()).draw(each, name, asMarkdown);
    return arrange(
      this.node,
      hidden && el("p.hint", `The last ${MAX_BLOCKS} of ${number(items.length)} parts`),
      items.slice(hidden).map(draw),
    );
  }
}

/** An artifact exactly as it is, under its name. */
export class Artifact {
  #header = el("header");
  #blocks = new Blocks();
  node = el("article.artifact", this.#header, this.#blocks.node);

  draw({ name, description, items, isWhole }, isLive) {
    const [first] = items;
    const isOneText = items.length === 1 && ["text", "data"].includes(first.kind);
    patch(
      this.#header,
      el("h3", name, el("small", description)),
      el(
        "div.facts",
        isLive && !isWhole && el("span.tag.working", "growing"),
        isOneText && !first.filename && saver(first, name),
      ),
    );
    this.#blocks.draw(items, name);
    return this.node;
  }
}

/** An agent's words are Markdown. A person's stay as they were typed. */
export function content({ role, parts = [], referenceTaskIds = [] }, asMarkdown = true) {
  const items = parts.filter((part) => !isForPrograms(part)).map(item);
  const node = new Blocks().draw(items, "message", asMarkdown && role === "ROLE_AGENT");
  const references = referenceTaskIds.slice(0, MAX_BLOCKS).map((id) => [" ", taskLink(id)]);
  if (references.length) node.append(el("p.hint", "Builds on", references));
  return node;
}
