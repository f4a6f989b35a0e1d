// The one box that sends, answers, steers and follows up. What is typed in it is never dropped.

import { act, agentNamed, parse } from "./api.js";
import { el } from "./dom.js";
import { findsFault, schemaOf, typedFields } from "./fields.js";
import { arrange, patch } from "./patch.js";

const DRAFT = `taskkeep draft ${location.pathname}`;
const composers = new Map();

const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");

function filePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(reader.error);
    reader.onload = () => {
      const raw = reader.result.slice(reader.result.lastIndexOf(",") + 1);
      resolve({ raw: file.size ? raw : "", filename: file.name, mediaType: file.type });
    };
    reader.readAsDataURL(file);
  });
}

function dataPart(text) {
  try {
    return { data: parse(text) };
  } catch (error) {
    throw new Error(`The data is not JSON: ${error.message}`, { cause: error });
  }
}

/** The same box for the same viewer and `place`, however often its page is opened. */
export function composer({ owner }, place, options) {
  const key = `${DRAFT} ${JSON.stringify([owner, ...place])}`;
  if (!composers.has(key)) composers.set(key, new Composer(key, options));
  return composers.get(key);
}

export function forgetDrafts() {
  composers.clear();
  const keys = Object.keys(sessionStorage).filter((key) => key.startsWith(DRAFT));
  keys.forEach((key) => sessionStorage.removeItem(key));
}

/** Where a paused task's answer goes. */
export function answerTo({ id, scope, statuses, state }, sent) {
  const { message: question, event } = statuses.at(-1);
  const needsCredential = state === "auth-required";
  return {
    key: `${id} ${event}`,
    verb: "Answer",
    prompt: needsCredential || schemaOf(question) ? "Your answer, in words" : "Your answer",
    fields: { taskId: id, metadata: { inReplyTo: question?.messageId } },
    asked: { question, needsCredential },
    scope,
    sent,
  };
}

/** For a task that is under way, if its agent takes steering. */
export function steering({ id, scope }, session, sent) {
  const agent = agentNamed(session, scope.agent);
  const prompt = "A message for the working agent";
  return agent?.steering && { key: id, verb: "Steer", prompt, fields: { taskId: id }, scope, sent };
}

class Composer {
  #data = el("textarea.code", { rows: 3, "aria-label": "JSON data", placeholder: "JSON data" });
  #files = el("input", { type: "file", multiple: true, "aria-label": "Files" });
  #extras = el("details", el("summary", "Add data or files"), this.#data, this.#files);
  #choice = el("select", { "aria-label": "Send as", onchange: () => this.#choose() });
  #button = el("button.primary");
  #hint = el("p.hint", { role: "status" });
  #problem = el("p.problem", { role: "alert" });
  #targets = [];
  /** The texts that are on their way. They stay in the draft until the server has them. */
  #sending = [];
  #queue = Promise.resolve();

  /** With `isChat`, Enter sends. Ctrl+Enter always does. */
  constructor(key, { isChat, autofocus } = {}) {
    // The id lasts until a message has gone through, so that sending it again does the work once.
    const { text = "", data = "", id = newId() } = JSON.parse(sessionStorage.getItem(key) ?? "{}");
    Object.assign(this, { key, id });
    this.text = el("textarea", { rows: isChat ? 1 : 2, autofocus });
    [this.text.value, this.#data.value, this.#extras.open] = [text, data, Boolean(data)];
    const onkeydown = ({ key, ctrlKey, metaKey, shiftKey, isComposing, target }) => {
      const isBare =
        isChat && target === this.text && matchMedia("(pointer: coarse)").matches === false;
      if (key !== "Enter" || isComposing || !(ctrlKey || metaKey || (isBare && !shiftKey))) return;
      this.words.requestSubmit();
      return false;
    };
    this.words = this.#form(
      () => this.#sendWords(),
      this.text,
      el("div.controls", this.#extras, this.#choice, this.#button),
    );
    Object.assign(this.words, { onkeydown, oninput: () => this.#save() });
    this.node = el("div.composer");
  }

  /** Says where a message can go now, the likeliest first. With nowhere, only a draft is shown. */
  aim(...targets) {
    const former = this.target;
    this.#targets = targets.filter(Boolean);
    const find = (target) => this.#targets.find(({ key }) => key === target?.key);
    this.target = find(this.chosen) ?? this.#targets[0];
    if (former?.asked && !find(former) && former.key !== this.answered) this.#keepAnswer();
    const option = ({ key, label }) => el("option", { value: key, "data-key": key }, label);
    patch(this.#choice, this.#targets.map(option)).hidden = this.#targets.length < 2;
    if (this.target?.key !== former?.key || !this.node.firstChild) this.#show();
    this.#choice.value = this.target?.key;
    const isInUse = this.text.value || this.node.contains(document.activeElement);
    this.node.hidden = !this.target && !isInUse;
    return this.node;
  }

  #choose() {
    this.chosen = this.#targets[this.#choice.selectedIndex];
    this.target = this.chosen;
    this.#show();
  }

  /** The question is over, and its answer did not come from here. */
  #keepAnswer() {
    const values = this.typed?.isEdited ? this.typed.read() : undefined;
    if (values !== undefined && !this.#data.value) {
      [this.#data.value, this.#extras.open] = [JSON.stringify(values), true];
      this.#save();
    }
    if (this.text.value || this.#data.value) {
      patch(this.#hint, "That question is no longer open. Your draft is kept.");
    }
    this.typed = undefined;
  }

  #show() {
    const { verb = "Send", prompt = "Your draft", asked = {} } = this.target ?? {};
    Object.assign(this.text, { placeholder: prompt, ariaLabel: prompt });
    patch(this.#button, verb).ariaDisabled = this.target ? null : "true";
    const schema = schemaOf(asked.question);
    const own = schema ? this.#typedForm(schema, asked) : asked.needsCredential && this.#keyForm();
    this.#button.className = own ? "" : "primary";
    const wasInForm = this.node.contains(document.activeElement);
    arrange(this.node, own, this.words, this.#hint, this.#problem);
    if (wasInForm && document.activeElement === this.node) this.text.focus();
  }

  #form(send, ...children) {
    const onsubmit = async (event) => {
      event.preventDefault();
      [this.#problem, this.#hint].forEach((line) => patch(line));
      try {
        await send();
      } catch (error) {
        patch(this.#problem, error.message);
      }
    };
    return el("form", { onsubmit }, children);
  }

  /** If the question is asked again for a fault in the answer, the form keeps its values. */
  #typedForm(schema, { question }) {
    if (this.typed && findsFault(question) && this.typed.task === question.taskId) {
      return this.typed.form;
    }
    const { nodes, read } = typedFields(schema);
    const send = () => {
      const data = read();
      if (data === undefined && !schema.properties) throw new Error("Fill it in first.");
      return this.#send(this.target, [{ data: data === undefined ? {} : data }]);
    };
    const form = this.#form(send, el("div.fields", nodes), el("button.primary", "Submit"));
    this.typed = { form, read, task: question.taskId };
    form.oninput = () => (this.typed.isEdited = true);
    return form;
  }

  #keyForm() {
    const input = el("input", {
      type: "password",
      required: true,
      autocomplete: "off",
      "aria-label": "Credential",
      placeholder: "Credential",
    });
    const send = async () => {
      const { key, scope, fields, sent } = this.target;
      this.answered = key;
      sent(await act("authorize", scope, { task: fields.taskId, credential: input.value }));
    };
    const hint = el("p.hint", "It goes to the agent alone, and is never part of the history.");
    return this.#form(send, input, el("div.controls", hint, el("button.primary", "Authorize")));
  }

  /** The box is emptied at once, for the next message. If this one fails, it comes back. */
  async #sendWords() {
    const { target, text: box } = this;
    const [text, data, files] = [box.value, this.#data.value, [...this.#files.files]];
    const parts = [text.trim() && { text }, data.trim() && dataPart(data)].filter(Boolean);
    if (!target) throw new Error("The task takes no message just now.");
    if (!parts.length && !files.length) throw new Error("Write something first.");
    this.#sending.push(text);
    this.#set("", "", []);
    patch(this.#hint, `Sending: ${text.slice(0, 200)}`);
    const send = async () =>
      this.#send(target, [...parts, ...(await Promise.all(files.map(filePart)))]);
    try {
      await (this.#queue = this.#queue.then(send, send));
    } catch (error) {
      const both = (sent, since) => [sent, since].filter(Boolean).join("\n");
      const attached = [...files, ...this.#files.files];
      this.#set(both(text, box.value), both(data, this.#data.value), attached);
      throw error;
    } finally {
      this.#sending.shift();
      this.#save();
      if (!this.#sending.length) patch(this.#hint);
    }
  }

  async #send({ key, scope, fields, sent, asked }, parts) {
    const message = { messageId: this.id, role: "ROLE_USER", parts, ...fields };
    this.answered = key;
    const result = await act("send", scope, { message }).catch((error) => {
      this.answered = undefined;
      if (asked && this.target?.key !== key) this.#keepAnswer();
      throw error;
    });
    [this.id, this.chosen] = [newId(), undefined];
    sent({ ...scope, ...result });
  }

  #set(text, data, files) {
    const list = new DataTransfer();
    files.forEach((file) => list.items.add(file));
    [this.text.value, this.#data.value, this.#files.files] = [text, data, list.files];
    this.#save();
  }

  #save() {
    // A send may end after its user has signed out.
    if (composers.get(this.key) !== this) return;
    const text = [...this.#sending, this.text.value].filter(Boolean).join("\n");
    const data = this.#data.value;
    try {
      if (text || data)
        sessionStorage.setItem(this.key, JSON.stringify({ text, data, id: this.id }));
      else sessionStorage.removeItem(this.key);
    } catch {
      // It is too large to store, and still lasts until the page is loaded again.
    }
  }
}
