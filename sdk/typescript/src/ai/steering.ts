/** Feeds the messages that steer a task to its next model call. */

import type { ModelMessage } from "ai";

import type { Chat } from "./chat.ts";

export class Steering {
  readonly #chat: Chat;
  /** Each with how many of the run's own messages came before it. */
  readonly #heard: [number, ModelMessage[]][] = [];

  constructor(chat: Chat) {
    this.#chat = chat;
  }

  async hear(soFar: ModelMessage[]): Promise<ModelMessage[]> {
    const messages = await this.#chat.hear();
    this.#heard.push([soFar.length, messages]);
    return messages;
  }

  /** The run's own messages, with those that were heard in their places. */
  among(own: ModelMessage[]): ModelMessage[] {
    const all = [...own];
    for (const [place, messages] of this.#heard.toReversed()) all.splice(place, 0, ...messages);
    return all;
  }
}
