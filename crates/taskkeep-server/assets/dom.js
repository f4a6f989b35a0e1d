// Builds elements. A string always becomes a text node, never markup.

import { query } from "./api.js";
import { STATES, fullTime, relative, short, timeOfDay } from "./format.js";
import { nodesOf, patch } from "./patch.js";

/** `el("a.row", {href}, ...children)`. The attributes are optional. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.assign(node.style, value);
    else if (typeof value === "function") node[key] = value;
    else if (value || value === "") node.setAttribute(key, value === true ? "" : value);
  }
  node.append(...nodesOf(children));
  return node;
}

export const href = (page, fields = {}) => `#/${page}${query(fields)}`;
export const taskHref = (id) => href("task", { id });
export const taskLink = (id) => el("a.id", { href: taskHref(id), title: id }, short(id));
export const contextHref = ({ owner, agent, context }) =>
  href("context", { owner, agent, id: context });

export const badge = (state) => el(`span.badge.${state}`, STATES[state]);
export const empty = (text) => el("p.empty", text);

/** If there is more than one item of content, the first goes beside the title. */
export const panel = (title, ...content) =>
  el(
    "section.panel",
    el("header", el("h2", title), content.length > 1 && content.shift()),
    content,
  );

export const ago = (at) => el("time.ago", { datetime: at, title: fullTime(at) }, relative(at));
export const clock = (at) => el("time", { datetime: at, title: fullTime(at) }, timeOfDay(at));

setInterval(() => {
  for (const time of document.querySelectorAll("time.ago")) patch(time, relative(time.dateTime));
}, 1000);

/** Tells what came of an action, until the user moves on. */
export function announce(tone, ...words) {
  const close = el("button.quiet", { onclick: () => announce() }, "Close");
  patch(document.querySelector("#outcome"), tone && el(`div.${tone}`, el("p", words), close));
}

/** A button that is busy while `work` runs. It is not `disabled`, which would drop its focus. */
export function action(name, label, work) {
  const onclick = async ({ currentTarget: button }) => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    announce();
    try {
      await work();
    } catch (error) {
      announce("failed", error.message);
    }
    button.ariaDisabled = null;
  };
  return el(name, { type: "button", onclick }, label);
}
