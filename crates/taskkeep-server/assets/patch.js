// Brings the page up to date in place, so that focus, a selection and a click under way survive.

export const nodesOf = (...children) =>
  children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(child)));

/** Makes `nodes` the children of `parent`, and leaves those that are in place as they are. */
export function arrange(parent, ...children) {
  const [nodes, focused] = [nodesOf(children), document.activeElement];
  const [wanted, hadFocus] = [new Set(nodes), parent.contains(focused)];
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (hadFocus && document.activeElement !== focused) {
    // Moving a node drops its focus. If it has gone, Tab goes on from where it was.
    if (!focused.isConnected) parent.tabIndex = -1;
    (focused.isConnected ? focused : parent).focus({ preventScroll: true });
  }
  return parent;
}

/** A node stands for another of its kind, unless they name different things. */
const kindOf = (node) =>
  [node.nodeName, node.dataset?.key, node.getAttribute?.("href"), node.classList?.[0]].join(" ");

/** What the user, or a button's own action, has set. */
const isLive = (name) => ["open", "aria-disabled", "tabindex"].includes(name);

/** Changes the children of `parent` to be like these, which are then thrown away. */
export function patch(parent, ...children) {
  const old = Map.groupBy(parent.childNodes, kindOf);
  const like = (model) => {
    const node = old.get(kindOf(model))?.shift();
    if (!node) return model;
    if (node instanceof Text) {
      if (node.data !== model.data) node.data = model.data;
      return node;
    }
    for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
      const value = model.getAttribute(name);
      if (isLive(name) || value === node.getAttribute(name)) continue;
      // The content security policy refuses a style that is set as an attribute.
      if (name === "style") node.style.cssText = model.style.cssText;
      else if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    node.onclick = model.onclick;
    return patch(node, ...model.childNodes);
  };
  return arrange(parent, nodesOf(children).map(like));
}

const shown = new WeakMap();

/** Patches `node` with what `build` gives, but only if `source` has changed. */
export function sync(node, source, build) {
  const key = JSON.stringify(source);
  if (shown.get(node) !== key) patch(node, build());
  shown.set(node, key);
  return node;
}
