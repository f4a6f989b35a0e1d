// The fields of a typed question, from its JSON Schema. The server does the checking.

import { parse } from "./api.js";
import { el } from "./dom.js";

const EXTENSION = "https://github.com/a2aproject/experimental-ext-structured-input/tree/main/v1";

const roleOf = (part) => "data" in part && part.metadata?.[EXTENSION]?.type;

export const schemaOf = (message) =>
  message?.parts.find((part) => roleOf(part) === "input_schema")?.data;

export const findsFault = (message) =>
  message?.parts.some((part) => roleOf(part) === "validation_error");

/** The form stands for a schema, and a text part says what the errors do. */
export const isForPrograms = (part) => ["input_schema", "validation_error"].includes(roleOf(part));

const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** `read` gives the field's value, or nothing if it is blank. */
function field(name, schema, isRequired) {
  const { type, title, description, default: preset } = Object(schema);
  const choices = type === "boolean" ? [true, false] : schema?.enum;
  const label = String(title ?? name);
  let input, read;
  if (Array.isArray(choices)) {
    const words = (choice) => (type === "boolean" ? (choice ? "Yes" : "No") : shown(choice));
    const options = choices.map((it) => el("option", { selected: it === preset }, words(it)));
    input = el("select", el("option"), options);
    read = () => choices[input.selectedIndex - 1];
  } else {
    const isLine = ["string", "number", "integer"].includes(type);
    input = el(isLine ? "input" : "textarea.code", { placeholder: !isLine && "JSON" });
    input.defaultValue = preset === undefined ? "" : shown(preset);
    read = () => {
      if (!input.value) return undefined;
      try {
        return type === "string" ? input.value : parse(input.value);
      } catch {
        // The schema may allow text. If not, the server says what it wants.
        return input.value;
      }
    };
  }
  input.setAttribute("aria-label", label);
  const hint = [!isRequired && "Optional.", description && String(description)].filter(Boolean);
  return { node: el("label", label, input, hint.length && el("span.hint", hint.join(" "))), read };
}

/** The nodes of the form, and `read`, which gives its data, or nothing if all of it is blank. */
export function typedFields(schema) {
  const properties = Object.entries(Object(schema.properties));
  if (!properties.length) {
    const { node, read } = field("Answer", schema, true);
    return { nodes: [node], read };
  }
  const required = [schema.required].flat();
  const fields = properties.map(([name, each]) => [
    name,
    field(name, each, required.includes(name)),
  ]);
  const read = () => {
    const values = fields.map(([name, { read }]) => [name, read()]);
    const filled = values.filter(([, value]) => value !== undefined);
    return filled.length ? Object.fromEntries(filled) : undefined;
  };
  return { nodes: fields.map(([, { node }]) => node), read };
}
