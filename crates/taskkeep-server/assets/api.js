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

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (credential.get()) headers.Authorization = `Bearer ${credential.get()}`;
  let response, text;
  try {
    response = await fetch(`console/api/${path}`, { ...options, headers });
    text = await response.text();
  } catch {
    throw new Refusal(503, "The server cannot be reached.");
  }
  if (response.ok) return parse(text);
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Refusal(response.status, isJson ? JSON.parse(text).error.message : text);
}

export const read = (path, fields = {}) => call(path + query(fields));

export const act = (action, { owner, agent }, fields) =>
  call("act", { method: "POST", body: JSON.stringify({ action, owner, agent, ...fields }) });

let skew = 0;

/** The server's time, so that ages are right even if this machine's clock is not. */
export const now = () => Date.now() + skew;

export async function readOverview() {
  const overview = await read("overview");
  skew = Date.parse(overview.now) - Date.now();
  return overview;
}
