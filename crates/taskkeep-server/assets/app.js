// Signs in, picks the page, and keeps it up to date.

import { Refusal, credential, readOverview } from "./api.js";
import { sendPage } from "./compose.js";
import { contextPage } from "./context.js";
import { el, fill, ownerName } from "./dom.js";
import { listPage } from "./list.js";
import { overviewPage } from "./overview.js";
import { taskPage } from "./task.js";

// Each gives `{title, view, refresh}`. `refresh` says how many milliseconds its result lasts.
const PAGES = new Map([
  ["", overviewPage],
  ["tasks", listPage],
  ["task", taskPage],
  ["context", contextPage],
  ["send", sendPage],
]);

const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
let session;
let visit = 0;
let wake = () => {};

async function open() {
  const own = ++visit;
  const [, name = "", search] = location.hash.match(/^#\/([^?]*)\??(.*)/s) ?? [];
  const fields = Object.fromEntries(new URLSearchParams(search));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  let page;
  while (own === visit) {
    const started = performance.now();
    let wait = 2000;
    let woken = false;
    wake = () => (woken = true);
    try {
      session ??= await readOverview().then(greet);
      page ??= (PAGES.get(name) ?? overviewPage)(fields, session, () => wake());
      wait = await page.refresh();
      if (own !== visit) return;
      if (!page.view.isConnected) {
        fill(main, page.view);
        scrollTo(0, 0);
        main.querySelector("[autofocus]")?.focus();
      }
      document.title = `${page.title} · taskkeep`;
      trouble.hidden = true;
    } catch (error) {
      if (own !== visit || !report(error)) return;
    }
    // A slow server is asked less often, and a hidden tab asks nothing.
    if (!woken) await nap(wait && Math.max(wait, 3 * (performance.now() - started)));
    while (document.hidden && own === visit) await nap(60_000);
  }
}

function nap(ms) {
  return new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, ms);
  });
}

/** Whether to try again. */
function report(error) {
  if (!(error instanceof Refusal)) reportError(error);
  const isFinal = !(error.status === 429 || error.status > 500);
  trouble.hidden = isFinal;
  if (!isFinal) {
    trouble.textContent = `${error.message} Trying again…`;
  } else if (error.status === 401) {
    signIn(credential.get() && error.message);
  } else {
    const title = error.status === 404 ? "Not found" : "Cannot show this";
    fill(main, el("div.notice", el("h1", title), el("p", error.message)));
  }
  return !isFinal;
}

function greet(overview) {
  const { owner, operator, takesCredentials } = overview;
  const button = credential.get()
    ? el("button.quiet", { onclick: () => switchTo("") }, "Sign out")
    : el("button.quiet", { onclick: () => signIn() }, "Sign in");
  fill(
    document.querySelector("#who"),
    takesCredentials && el("span.name", ownerName(owner)),
    operator && el("span.tag", "operator"),
    takesCredentials && button,
  );
  return overview;
}

function switchTo(token) {
  credential.set(token);
  session = undefined;
  open();
}

function signIn(problem) {
  visit++;
  credential.set("");
  session = undefined;
  fill(document.querySelector("#who"));
  const input = el("input", {
    type: "password",
    required: true,
    pattern: String.raw`\s*[!-~]+\s*`,
    title: "A key or a token has only ASCII letters, digits and signs.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    switchTo(input.value.trim());
  };
  const form = el(
    "form.panel.sign-in",
    { onsubmit },
    el("h1", "Sign in"),
    el("label", "API key or token", input),
    el("p.problem", { role: "alert" }, problem),
    el("button.primary", "Sign in"),
    el("p.hint", "It stays in this tab. To make one: ", el("code", "taskkeep key NAME --operator")),
  );
  fill(main, form);
  input.focus();
}

addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => wake());
open();
