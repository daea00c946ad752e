import { onAbort } from "./abort.js";
import type { Client } from "./client.js";
import { codeOf } from "./errors.js";
import { type Extension, type Internals, internalsOf } from "./internals.js";
import { feature, mayPass, reconnectOften, untilAnswered } from "./presence-requests.js";
import { randomText } from "./random.js";
import { presenceDelay } from "./timing.js";
import { sleep } from "./wait.js";
import type { Answer } from "./wire.js";

/** Data that the application has set, as JSON, with the outcome that its callers wait for. */
interface Update {
  data: string;
  outcome: Promise<void>;
  resolve(): void;
  reject(error: unknown): void;
}

/**
 * A PresenceSession holds one session on one stream, on each of the client's connections in turn.
 *
 * One JOIN is unanswered at a time, so a retry never brings back older data. Updates that come meanwhile are sent as
 * one, and share its outcome.
 */
export class PresenceSession {
  /** The name that the relay accepted. */
  name: string | undefined;

  readonly #internals: Internals;
  readonly #key: { stream: string; session: string; member: string | undefined };
  readonly #extension: Extension = {
    onConnect: () => this.joinAgain(),
    onClose: () => this.#internals.send({ type: "LEAVE", ref: this.#internals.nextNumber(), ...this.#key }),
  };
  #accepted: string | undefined;
  #next: Update | undefined;
  #sending = false;
  #hasAsked = false;

  constructor(
    readonly client: Client,
    stream: string,
    member: string | undefined,
    readonly signal: AbortSignal,
    readonly onFailure: (error: Error) => void,
  ) {
    this.#internals = internalsOf(client);
    this.#key = { stream, session: randomText(), member };
  }

  set(data: string): Promise<void> {
    if (!this.#hasAsked) {
      this.#hasAsked = true;
      this.#internals.extensions.add(this.#extension);
      onAbort(this.signal, reconnectOften(this.client));
    }
    this.#next ??= newUpdate();
    this.#next.data = data;
    const { outcome } = this.#next;
    if (!this.#sending) void this.#send();
    return outcome;
  }

  /** A JOIN that is unanswered goes to the new connection by itself, and a second could undo another tab's data. */
  joinAgain(): void {
    if (!this.#sending && this.#accepted && !this.signal.aborted) void this.#send();
  }

  async #send(): Promise<void> {
    this.#sending = true;
    for (let isDue = true; isDue || this.#next; ) {
      const update = this.#next;
      this.#next = undefined;
      try {
        await this.#join(update?.data ?? this.#accepted);
        update?.resolve();
        isDue = false;
      } catch (error) {
        update?.reject(error);
        // A refused update may have stood in for the JOIN of a new connection.
        isDue = Boolean(update && this.#accepted) && !this.signal.aborted && codeOf(error) !== "forbidden";
        if (this.#accepted && !isDue) this.onFailure(error as Error);
      }
    }
    this.#sending = false;
  }

  async #join(data: string | undefined): Promise<void> {
    const answer = await untilAnswered(this.client, { type: "JOIN", ...this.#key }, this.signal, data);
    this.name = (answer as Answer & { type: "OK" }).member;
    this.#accepted = data;
  }

  /** Call it once the signal has aborted. It gives up without a connection, since the relay's grace then ends the session. */
  async leave(): Promise<void> {
    const isConnected = () => this.client.state !== "connecting" && this.client.state !== "closed";
    const fields = { type: "LEAVE", ...this.#key };
    while (this.#hasAsked && isConnected()) {
      const lost = new AbortController();
      const removeListener = this.client.onState(() => isConnected() || lost.abort());
      const answer = this.#internals.submit("once", fields, { signal: lost.signal, feature });
      const tryAgain = await answer.then(() => false, mayPass);
      if (tryAgain && isConnected()) await sleep(presenceDelay(), lost.signal);
      removeListener();
      if (!tryAgain) break;
    }
    this.#internals.extensions.delete(this.#extension);
  }
}

function newUpdate(): Update {
  const update: Partial<Update> = {};
  update.outcome = new Promise((resolve, reject) => Object.assign(update, { resolve, reject }));
  return update as Update;
}
