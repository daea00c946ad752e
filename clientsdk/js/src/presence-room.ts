import { abort, onAbort, throwIfAborted, unlessAborted } from "./abort.js";
import type { Client } from "./client.js";
import { closed, codeOf } from "./errors.js";
import { internalsOf } from "./internals.js";
import { type Member, Roster } from "./presence-roster.js";
import { PresenceSession } from "./presence-session.js";
import { toJSON } from "./requests.js";
import type { State } from "./status.js";
import { REJOIN_DELAY_MS, type Timer } from "./timing.js";

export interface PresenceOptions<Data = unknown> {
  /** Joins the stream, with at most 4 KiB of JSON. Without it, the room only watches. */
  data?: Data | undefined;
  /** The name to join under, on a relay without tokens. With them, it is the subject. */
  member?: string | undefined;
  /** Closes the room. */
  signal?: AbortSignal | undefined;
}

/** The members of one stream, kept up to date. */
export interface Room<Data = unknown> {
  /** By name, in no set order. It is always the same map, which changes just before the listeners are called. */
  readonly members: ReadonlyMap<string, Member<Data>>;
  /** It is `live` while `members` is current, and `closed` if the room cannot go on. */
  readonly state: State;
  /** Why the state is `degraded` or `closed`, if a failure is the reason, such as `forbidden` for a lost right. */
  readonly cause: Error | undefined;
  /**
   * Calls the listener after any of the above has changed, until the returned function is called. It gets the names of
   * those who have come, changed or gone since the last call.
   */
  readonly onChange: (listener: (names: ReadonlySet<string>) => void) => () => void;
  /** Sets the member's data, and joins if the room only watched so far. If the data is refused, the old data stays. */
  update(data: Data): Promise<void>;
  /** Leaves at once. It resolves when the relay has answered, or there is no connection. `members` stays as it is. */
  close(): Promise<void>;
}

/** Joins a stream if there is `data`, and resolves once it has the stream's members. It joins again after a reconnect. */
export async function presence<Data = unknown>(
  client: Client,
  stream: string,
  options: PresenceOptions<Data> = {},
): Promise<Room<Data>> {
  const room = new RoomState<Data>(client, stream, options);
  await room.open(options.data).catch((error: Error) => {
    void room.close(error);
    throwIfAborted(options.signal);
    throw error;
  });
  // Closures, because a class's private fields cannot be reached through a proxy such as Vue's `ref` makes.
  return {
    members: room.members,
    get state() {
      return room.state;
    },
    get cause() {
      return room.cause;
    },
    onChange(listener) {
      room.listeners.add(listener);
      return () => void room.listeners.delete(listener);
    },
    update: (data) => room.update(data),
    close: () => room.close(),
  };
}

/**
 * A RoomState shows what its roster holds. Changes are shown together, in a task after those that brought them.
 *
 * The relay sends no frame when it ends a session, as it does for a lost right. So a member that stays missing from its
 * own roster joins again, and is either back or told why not.
 */
class RoomState<Data> {
  readonly members = new Map<string, Member<Data>>();
  readonly listeners = new Set<(names: ReadonlySet<string>) => void>();
  state: State = "connecting";
  cause: Error | undefined;

  readonly #lifetime = new AbortController();
  readonly #session: PresenceSession;
  readonly #roster: Roster<Data>;
  /** The names for which the roster may hold something other than what is shown. */
  readonly #pending = new Set<string>();
  #onLoaded = () => {};
  #showTimer: Timer | undefined;
  #rejoinTimer: Timer | undefined;
  #left: Promise<void> | undefined;

  constructor(
    readonly client: Client,
    stream: string,
    { member, signal: outer }: PresenceOptions<Data>,
  ) {
    const { signal } = this.#lifetime;
    this.#session = new PresenceSession(client, stream, member, signal, (error) => this.#fail(error));
    this.#roster = new Roster(client, stream, signal, (name) => this.#changed(name));
    const removeListener = onAbort(outer, () => void this.close());
    onAbort(signal, removeListener);
  }

  async open(data: Data | undefined): Promise<void> {
    if (data !== undefined) await this.update(data);
    const loaded = new Promise<void>((resolve) => {
      this.#onLoaded = resolve;
    });
    this.#roster.run().then(
      () => this.close(),
      (error: Error) => this.#fail(error),
    );
    await unlessAborted(this.#lifetime.signal, loaded);
  }

  async update(data: Data): Promise<void> {
    throwIfAborted(this.#lifetime.signal);
    let text: string;
    try {
      text = toJSON(data, "data");
    } catch (error) {
      throw internalsOf(this.client).badRequest((error as Error).message);
    }
    await this.#session.set(text);
  }

  #changed(name?: string): void {
    if (this.#lifetime.signal.aborted) return;
    if (name) this.#pending.add(name);
    this.#showTimer ??= setTimeout(() => this.#show(), 0);
  }

  #show(): void {
    this.#showTimer = undefined;
    const names = new Set<string>();
    for (const name of this.#pending) {
      const member = this.#roster.members.get(name);
      if (JSON.stringify(member) === JSON.stringify(this.members.get(name))) continue;
      if (member) this.members.set(name, member);
      else this.members.delete(name);
      names.add(name);
    }
    this.#pending.clear();
    this.#rejoinIfMissing();
    const { state, cause } = this.#roster.status;
    if (names.size > 0 || state !== this.state || cause !== this.cause) this.#announce(state, cause, names);
    this.#onLoaded();
  }

  #rejoinIfMissing(): void {
    const { name } = this.#session;
    const isMissing = () => name && !this.#roster.members.has(name);
    if (!isMissing()) return;
    this.#rejoinTimer ??= setTimeout(() => {
      this.#rejoinTimer = undefined;
      if (isMissing()) this.#session.joinAgain();
    }, REJOIN_DELAY_MS);
  }

  // Listeners run apart from the change, so that one that throws or calls back in cannot leave it half done.
  #announce(state: State, cause: Error | undefined, names: ReadonlySet<string>): void {
    this.state = state;
    this.cause = cause;
    for (const listener of this.listeners) queueMicrotask(() => this.listeners.has(listener) && listener(names));
  }

  #fail(error: Error): void {
    void this.close(codeOf(error) === "closed" ? undefined : error);
  }

  /** Without a cause, the application closed it, or its client. */
  close(cause?: Error): Promise<void> {
    if (this.#left) return this.#left;
    abort(this.#lifetime, cause ?? closed());
    for (const timer of [this.#showTimer, this.#rejoinTimer]) clearTimeout(timer);
    this.#announce("closed", cause, new Set());
    this.#left = this.#session.leave();
    return this.#left;
  }
}
