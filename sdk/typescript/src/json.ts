/** JSON in which an integer that a `number` cannot hold is a `bigint`. */

import { randomUUID } from "node:crypto";

// Node 20's JSON functions cannot see or write a number's digits, so those pass as marked strings.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const LONG_NUMBER = /(?:^|[:,[])\s*-?\d{16}/;
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d[\d.eE+-]*/g;
// `stringify` escapes a surrogate only when it is half of a pair, as `slice` can leave.
const BACKSLASH_OR_HALF_A_PAIR = /\\(?:\\|ud[89a-f]..)/g;

/** Half of a surrogate pair has no UTF-8, so it becomes U+FFFD. */
export function encode(value: unknown): string {
  const text = stringify(value);
  if (!text.includes("\\ud")) return text;
  return text.replace(BACKSLASH_OR_HALF_A_PAIR, (escape) => (escape === "\\\\" ? escape : "\ufffd"));
}

/** A replacer makes `stringify` several times as slow, and only a `bigint` needs one. */
function stringify(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    const mark = (_key: string, each: unknown) =>
      typeof each === "bigint" ? `${MARK}${each.toString()}` : each;
    return JSON.stringify(value, mark).replace(MARKED, "$1");
  }
}

export function decode(text: string): unknown {
  if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  let inString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') inString = !inString;
    const unsafe = !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return unsafe ? `"${MARK}${token}"` : token;
  });
  return JSON.parse(marked, (_key, each: unknown) =>
    typeof each === "string" && each.startsWith(MARK) ? BigInt(each.slice(MARK.length)) : each,
  );
}

/** What is left of `value` after a trip to the server and back. */
export function roundTrip<T>(value: T): T {
  return (decode(encode({ value })) as { value: T }).value;
}
