// Signs in, picks the page, and keeps it up to date or says that it is not.

import { Refusal, credential, now, readOverview } from "./api.js";
import { chatPage } from "./chat.js";
import { forgetDrafts } from "./compose.js";
import { contextsPage } from "./contexts.js";
import { announce, el } from "./dom.js";
import { failuresPage } from "./failures.js";
import { ownerName, timeOfDay } from "./format.js";
import { listPage } from "./list.js";
import { renderMarkdown } from "./markdown.js";
import { overviewPage } from "./overview.js";
import { arrange, patch } from "./patch.js";
import { sendPage } from "./send.js";
import { taskPage } from "./task.js";
import { usagePage } from "./usage.js";

// Each gives `{title, view, refresh}`. `refresh` says how many milliseconds its result lasts.
const PAGES = new Map([
  ["", overviewPage],
  ["tasks", listPage],
  ["task", taskPage],
  ["contexts", contextsPage],
  ["context", chatPage],
  ["failures", failuresPage],
  ["usage", usagePage],
  ["send", sendPage],
]);
/** How long a refresh may take before the page says that it is behind. */
const LATE = 4000;

const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
let visit = 0;
let wake = () => {};

async function open() {
  const own = ++visit;
  const [, name = "", search] = location.hash.match(/^#\/([^?]*)\??(.*)/s) ?? [];
  const fields = Object.fromEntries(new URLSearchParams(search));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = [`#/${name}`, `#/${name}s`].includes(link.hash) ? "page" : null;
  }
  announce();
  let page, shownAt;
  const warn = (problem) => {
    const age = shownAt ? ` This page is out of date: it is from ${timeOfDay(shownAt)}.` : "";
    if (own === visit) patch(trouble, `${problem}${age} Trying again…`).hidden = false;
  };
  while (own === visit) {
    const started = performance.now();
    const lateness = setTimeout(warn, LATE, "The server is not answering.");
    let wait = 2000;
    let woken = false;
    wake = () => (woken = true);
    try {
      page ??= (PAGES.get(name) ?? overviewPage)(fields, await session(), () => wake());
      const lasts = await page.refresh();
      await renderMarkdown();
      if (own !== visit) return;
      if (!page.view.isConnected) show(page.view);
      document.title = `${page.title} · taskkeep`;
      trouble.hidden = true;
      // A slow server is asked less often.
      [shownAt, wait] = [now(), lasts && Math.max(lasts, backOff(started))];
    } catch (error) {
      if (own !== visit) return;
      if (!(error instanceof Refusal)) reportError(error);
      const mayPass = !(error.status < 500) || [408, 429].includes(error.status);
      if (mayPass) warn(error.message);
      else trouble.hidden = true;
      if (error.status === 401) return signIn(credential.get() && error.message);
      if (!mayPass || !shownAt) show(notice(error));
      if (!mayPass) return;
    } finally {
      clearTimeout(lateness);
    }
    if (!woken) await nap(wait);
    // A hidden tab asks nothing.
    while (document.hidden && own === visit) await nap(60_000);
  }
}

const backOff = (started) => Math.min(3 * (performance.now() - started), LATE);

function nap(ms) {
  return new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, ms);
  });
}

function show(view) {
  const name = document.activeElement.ariaLabel;
  arrange(main, view);
  scrollTo(0, 0);
  // A filter that leads to a new page keeps the focus.
  const controls = [...view.querySelectorAll(".filters [aria-label]")];
  (controls.find((it) => it.ariaLabel === name) ?? view.querySelector("[autofocus]"))?.focus();
}

function notice({ status, message }) {
  const title = status === 404 ? "Not found" : "Cannot show this";
  return el("div.notice", el("h1", title), el("p", message));
}

/** Read for each page, since a reload may have changed the agents. */
async function session() {
  const overview = await readOverview();
  const { owner, operator, takesCredentials } = overview;
  const button = credential.get()
    ? el("button.quiet", { onclick: signOut }, "Sign out")
    : el("button.quiet", { onclick: () => signIn() }, "Sign in");
  patch(
    document.querySelector("#who"),
    takesCredentials && el("span.name", ownerName(owner)),
    operator && el("span.tag", "operator"),
    takesCredentials && button,
  );
  return overview;
}

function signOut() {
  forgetDrafts();
  credential.set("");
  open();
}

function signIn(problem) {
  visit++;
  credential.set("");
  patch(document.querySelector("#who"));
  const input = el("input", {
    type: "password",
    required: true,
    autofocus: true,
    pattern: String.raw`\s*[!-~]+\s*`,
    title: "A key or a token has only ASCII letters, digits and signs.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    credential.set(input.value.trim());
    open();
  };
  show(
    el(
      "form.panel.sign-in",
      { onsubmit },
      el("h1", "Sign in"),
      el("label", "API key or token", input),
      el("p.problem", { role: "alert" }, problem),
      el("button.primary", "Sign in"),
      el(
        "p.hint",
        "It stays in this tab. To make one: ",
        el("code", "taskkeep key NAME --operator"),
      ),
    ),
  );
}

addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => wake());
open();
