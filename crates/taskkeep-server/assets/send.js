// Starts a new context.

import { composer } from "./compose.js";
import { contextHref, el, empty } from "./dom.js";
import { patch } from "./patch.js";

export function sendPage(fields, session) {
  const agents = session.agents.filter(({ internal }) => !internal);
  const [box, about] = [composer(session, ["send"], { autofocus: true }), el("p.hint")];
  const sent = (result) => {
    if (view.isConnected) location.hash = contextHref(result);
  };
  const aim = () => {
    const { name, description } = agents[choice.selectedIndex];
    patch(about, description);
    box.aim({
      key: name,
      prompt: "Your message",
      scope: { owner: session.owner, agent: name },
      sent,
    });
  };
  const wanted = fields.agent ?? box.target?.key;
  const choice = el(
    "select",
    { onchange: aim },
    agents.map(({ name }) => el("option", { selected: name === wanted }, name)),
  );
  if (agents.length) aim();
  const body = agents.length
    ? [el("label", "Agent", choice), about, box.node]
    : empty("No agent is served.");
  const view = el("div.stack.narrow", el("h1", "Send a message"), el("section.panel.padded", body));
  return { title: "Send", view, refresh: () => 3_600_000 };
}
