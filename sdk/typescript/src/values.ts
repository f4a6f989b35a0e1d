/**
 * Stores a step's result or a checkpoint as JSON, with its types beside it.
 *
 * The types are a list of `[path, kind]`, innermost first. They are never inside the value, where
 * a client's JSON could name one.
 */

import { roundTrip } from "./json.ts";

/** The server's limit. */
const MAX_DEPTH = 64;

type Path = (string | number)[];
type Types = [Path, string][];

/** How one kind of value becomes a simpler one, and comes back from that. */
interface Kind {
  takeApart(value: never): unknown;
  putTogether(simpler: never): unknown;
}

function base64({ buffer, byteOffset, byteLength }: ArrayBufferView): string {
  return Buffer.from(buffer, byteOffset, byteLength).toString("base64");
}

/** A copy, since a small `Buffer` is a view of a pool. */
function bytesOf(text: string): ArrayBuffer {
  return new Uint8Array(Buffer.from(text, "base64")).buffer;
}

const VIEWS = [
  Int8Array,
  Uint8Array,
  Uint8ClampedArray,
  Int16Array,
  Uint16Array,
  Int32Array,
  Uint32Array,
  Float32Array,
  Float64Array,
  BigInt64Array,
  BigUint64Array,
  DataView,
] as (new (bytes: ArrayBuffer) => ArrayBufferView)[];

const CLASSES: [{ name: string; prototype: unknown }, Kind["takeApart"], Kind["putTogether"]][] = [
  [Date, (date: Date) => date.getTime(), (time: number) => new Date(time)],
  [Map, (map: Map<unknown, unknown>) => [...map], (pairs: [unknown, unknown][]) => new Map(pairs)],
  [Set, (set: Set<unknown>) => [...set], (items: unknown[]) => new Set(items)],
  [
    RegExp,
    ({ source, flags, lastIndex }: RegExp) => ({ source, flags, lastIndex }),
    ({ source, flags, lastIndex }: RegExp) => Object.assign(RegExp(source, flags), { lastIndex }),
  ],
  [URL, String, (text: string) => new URL(text)],
  [URLSearchParams, String, (text: string) => new URLSearchParams(text)],
  [Buffer, base64, (text: string) => Buffer.from(text, "base64")],
  [ArrayBuffer, (bytes: ArrayBuffer) => base64(new DataView(bytes)), bytesOf],
  ...VIEWS.map((View): (typeof CLASSES)[number] => [
    View,
    base64,
    (text: string) => new View(bytesOf(text)),
  ]),
];
const KIND_BY_PROTOTYPE = new Map(CLASSES.map(([{ prototype, name }]) => [prototype, name]));

/** A number, string, array or object comes here only if JSON cannot hold it. */
const KINDS = new Map<string, Kind>([
  ...CLASSES.map(([{ name }, takeApart, putTogether]) => [name, { takeApart, putTogether }] as const),
  ...Object.entries<Kind>({
    undefined: { takeApart: () => null, putTogether: () => undefined },
    bigint: { takeApart: String, putTogether: BigInt },
    number: {
      takeApart: (number: number) => (Object.is(number, -0) ? "-0" : String(number)),
      putTogether: Number,
    },
    string: {
      takeApart: (text: string) => base64(Buffer.from(text, "utf16le")),
      putTogether: (text: string) => Buffer.from(text, "base64").toString("utf16le"),
    },
    // One with holes, or with named properties, as a regular expression's match has.
    array: {
      takeApart: (array: unknown[]) => [array.length, Object.fromEntries(Object.entries(array))],
      putTogether: ([length, own]: [number, object]) =>
        Object.defineProperties(Array<unknown>(length), Object.getOwnPropertyDescriptors(own)),
    },
    object: { takeApart: Object.entries, putTogether: Object.fromEntries },
    "bare object": {
      takeApart: (bare: object) => ({ ...bare }),
      putTogether: (own: object): unknown => Object.setPrototypeOf(own, null),
    },
  }),
]);

/** Throws a `TypeError` that names `what`, unless the value will come back as it is. */
export function pack(value: unknown, what: string): { value: unknown; types?: Types } {
  const path: Path = [];
  const types: Types = [];
  try {
    return { value: simplify(value, path, types), types: types.length > 0 ? types : undefined };
  } catch (cause) {
    const keys = path.map((key) => `[${JSON.stringify(key)}]`).join("");
    throw explain(`${what} cannot be stored${keys && `, at ${keys}`}`, cause);
  }
}

/** A new copy of what was packed. */
export function unpack(value: unknown, types: unknown, what: string): unknown {
  const root = [typeof value === "object" ? roundTrip(value) : (value ?? null)];
  try {
    for (const [path, name] of (types ?? []) as Types) {
      let holder: object = root;
      let key: Path[number] = 0;
      for (const next of path) [holder, key] = [Reflect.get(holder, key) as object, next];
      Reflect.set(holder, key, kindNamed(name).putTogether(Reflect.get(holder, key) as never));
    }
  } catch (cause) {
    throw explain(`${what} cannot be restored`, cause);
  }
  return root[0];
}

function explain(problem: string, cause: unknown): TypeError {
  const why = cause instanceof Error ? cause.message : String(cause);
  return new TypeError(`${problem}: ${why}.`, { cause });
}

function kindNamed(name: string): Kind {
  const kind = KINDS.get(name);
  if (!kind) throw cannotStore(name);
  return kind;
}

function cannotStore(name: string): TypeError {
  return new TypeError(`${name} is not a type that can be stored`);
}

/** After an error, `path` leads to the value that caused it. */
function simplify(value: unknown, path: Path, types: Types): unknown {
  const name = kindOf(value);
  if (name !== undefined) {
    const plain = simplify(kindNamed(name).takeApart(value as never), path, types);
    types.push([[...path], name]);
    return plain;
  }
  if (typeof value !== "object" || value === null) return value;
  if (path.length >= MAX_DEPTH) {
    path.length = 0;
    throw new RangeError(`it holds itself, or is nested more than ${MAX_DEPTH.toString()} deep`);
  }
  const member = (item: unknown, key: Path[number]) => {
    path.push(key);
    const plain = simplify(item, path, types);
    path.pop();
    return plain;
  };
  if (Array.isArray(value)) return value.map(member);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, member(item, key)]));
}

/** `undefined` for what JSON holds as it is. */
function kindOf(value: unknown): string | undefined {
  if (value === null || typeof value === "boolean") return undefined;
  if (typeof value === "string") return value.isWellFormed() ? undefined : "string";
  if (typeof value === "number") {
    // A larger integer would be read as a bigint.
    const isPlain = Math.abs(value) <= Number.MAX_SAFE_INTEGER && !Object.is(value, -0);
    return isPlain ? undefined : "number";
  }
  if (typeof value !== "object") return typeof value;
  const prototype = Object.getPrototypeOf(value) as object | null;
  const isEnumerable = (key: symbol) => Object.prototype.propertyIsEnumerable.call(value, key);
  const isRecord = prototype === null || isBuiltIn(prototype, Object);
  if (isRecord && Object.getOwnPropertySymbols(value).some(isEnumerable)) {
    throw new TypeError("one of its keys is a symbol");
  }
  if (prototype === null) return "bare object";
  if (isBuiltIn(prototype, Array)) {
    const [keys, { length }] = [Object.keys(value), value as unknown[]];
    const isDense = keys.length === length && (length === 0 || keys.at(-1) === String(length - 1));
    return isDense ? undefined : "array";
  }
  if (isRecord) return Object.keys(value).every((key) => key.isWellFormed()) ? undefined : "object";
  const name = KIND_BY_PROTOTYPE.get(prototype);
  if (name !== undefined) return name;
  throw cannotStore(prototype.constructor.name || "its class");
}

/** Also true of another realm's, as when a test runner puts the agent in a `vm` context. */
function isBuiltIn(prototype: object, builtIn: ArrayConstructor | ObjectConstructor): boolean {
  if (prototype === builtIn.prototype) return true;
  return Object.hasOwn(prototype, "constructor") && String(prototype.constructor) === String(builtIn);
}
