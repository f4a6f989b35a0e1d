// Calls the server, and keeps the credential for as long as the tab is open.

const KEY = `taskkeep credential ${location.pathname}`;

export const credential = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => (value ? sessionStorage.setItem(KEY, value) : sessionStorage.removeItem(KEY)),
};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Parses JSON so that a number which a float would change keeps its digits. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** A read that takes longer is given up, so that a dead connection does not stop the page. */
const READ_TIME = 20_000;

async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (credential.get()) headers.Authorization = `Bearer ${credential.get()}`;
  let response, text;
  try {
    response = await fetch(`console/api/${path}`, { ...options, headers });
    text = await response.text();
    if (response.ok) return parse(text);
  } catch {
    throw new Refusal(503, "The server cannot be reached.");
  }
  throw new Refusal(response.status, reasonIn(response, text));
}

/** A proxy in between may answer with a page of its own. */
function reasonIn({ status, headers }, text) {
  const fallback = `The server answered with the error ${status}.`;
  try {
    return JSON.parse(text).error.message ?? fallback;
  } catch {
    return (status < 500 && /^text\/plain/.test(headers.get("Content-Type")) && text) || fallback;
  }
}

export const read = (path, fields = {}) =>
  call(path + query(fields), { signal: AbortSignal.timeout(READ_TIME) });

/** A read whose question is too long for an address. */
export const ask = (path, body) => post(path, body, AbortSignal.timeout(READ_TIME));

export const post = (path, body, signal) =>
  call(path, { method: "POST", body: JSON.stringify(body), signal });

export const act = (action, { owner, agent }, fields) =>
  post("act", { action, owner, agent, ...fields });

let skew = 0;

/** The server's time, so that ages are right even if this machine's clock is not. */
export const now = () => Date.now() + skew;

export async function readOverview() {
  const overview = await read("overview");
  skew = Date.parse(overview.now) - Date.now();
  return overview;
}

/** The agent of an overview that has, or had, that name. */
export const agentNamed = ({ agents }, name) =>
  agents.find((agent) => agent.name === name || agent.formerly.includes(name));
