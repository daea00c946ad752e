import { onAbort } from "./abort.js";
import type { Client, Patterns } from "./client.js";
import { isErasedBy } from "./erasure.js";
import { codeOf } from "./errors.js";
import { Load } from "./latest-load.js";
import type { State } from "./status.js";
import { now, repairDelay, STABLE_AFTER_MS, type Timer } from "./timing.js";
import type { Erasure, GaplessEvent } from "./types.js";
import { sleep } from "./wait.js";

export interface LatestOptions {
  /** Holds the streams that the subject may read within the patterns, and follows those rights as they change. */
  allowed?: boolean | undefined;
  /** Closes the view. */
  signal?: AbortSignal | undefined;
}

/** The newest event of each matching stream, kept up to date. */
export interface LatestView<Data = unknown> {
  /** By stream, in no set order. It is always the same map, which changes just before the listeners are called. */
  readonly events: ReadonlyMap<string, GaplessEvent<Data>>;
  /** The first load is complete. Until then, `events` is empty. */
  readonly ready: boolean;
  /** It is `live` while `events` is current, and `closed` if the view cannot go on. */
  readonly state: State;
  /** Why the state is `degraded` or `closed`, if a failure is the reason. */
  readonly cause: Error | undefined;
  /**
   * Calls the listener after any of the above has changed, until the returned function is called. It gets the streams
   * whose event has come, changed or gone since the last call.
   */
  readonly onChange: (listener: (streams: ReadonlySet<string>) => void) => () => void;
  /** Ends the subscription. `events` stays as it is. */
  close(): void;
}

/** Follows the newest event of each stream that matches. It mends them after erases, and reloads if its cursor expires. */
export function latest<Data = unknown>(
  client: Client,
  patterns: Patterns,
  options: LatestOptions = {},
): LatestView<Data> {
  if (typeof client?.subscribe !== "function") {
    throw new TypeError("the first argument is not a Gapless client; pass what connect resolved with");
  }
  const view = new View<Data>(client, patterns, options);
  // Closures, because a class's private fields cannot be reached through a proxy such as Vue's `ref` makes.
  return {
    events: view.events,
    get ready() {
      return view.ready;
    },
    get state() {
      return view.state;
    },
    get cause() {
      return view.cause;
    },
    onChange(listener) {
      view.listeners.add(listener);
      return () => void view.listeners.delete(listener);
    },
    close: () => view.close(),
  };
}

/**
 * A View shows what its current load holds, and starts another when the log cannot continue from that one's cursor.
 *
 * A load is shown only once it is complete. So a listener that draws every stream does so once for a load of any size,
 * and a reload never empties the page. Later changes are shown together, in a task after those that brought them.
 */
class View<Data> {
  readonly events = new Map<string, GaplessEvent<Data>>();
  readonly listeners = new Set<(streams: ReadonlySet<string>) => void>();
  ready = false;
  state: State = "connecting";
  cause: Error | undefined;

  readonly #lifetime = new AbortController();
  #load: Load<Data> | undefined;
  /** The streams for which the load may hold something other than what is shown. */
  #pending = new Set<string>();
  /** Those whose shown event was erased, or whose right went. They go even while a load is incomplete. */
  readonly #withdrawn = new Set<string>();
  #timer: Timer | undefined;

  constructor(client: Client, patterns: Patterns, { allowed, signal }: LatestOptions) {
    const removeListener = onAbort(signal, () => this.close());
    onAbort(this.#lifetime.signal, removeListener);
    this.#run(client, patterns, allowed).then(
      () => this.close(),
      (error: Error) => this.close(codeOf(error) === "closed" ? undefined : error),
    );
  }

  async #run(client: Client, patterns: Patterns, allowed: boolean | undefined): Promise<void> {
    const { signal } = this.#lifetime;
    const listener = {
      changed: (stream?: string) => this.#changed(stream),
      erased: (erasure: Erasure) => this.#erase(erasure),
      accessChanged: () => this.#withdrawForbidden(),
    };
    for (let failures = 0; !signal.aborted; failures++) {
      const began = now();
      this.#load = new Load(client, listener, allowed);
      this.#pending = new Set(this.events.keys());
      try {
        return await this.#load.run(patterns, signal);
      } catch (error) {
        if (!["cursor_expired", "cursor_invalid"].includes(codeOf(error))) throw error;
      }
      if (this.#load.complete && now() - began >= STABLE_AFTER_MS) failures = 0;
      await sleep(repairDelay(failures), signal);
    }
  }

  #erase(erasure: Erasure): void {
    const shown = this.events.get(erasure.stream);
    if (shown && isErasedBy(shown, erasure)) this.#withdrawn.add(erasure.stream);
    this.#changed();
  }

  #withdrawForbidden(): void {
    const load = this.#load;
    // A complete load holds all that is shown, and has reported what it dropped.
    if (load && !load.complete) {
      for (const stream of this.events.keys()) if (!load.held.mayRead(stream)) this.#withdrawn.add(stream);
    }
    this.#changed();
  }

  #changed(stream?: string): void {
    if (this.#lifetime.signal.aborted) return;
    if (stream) this.#pending.add(stream);
    this.#timer ??= setTimeout(() => this.#update(), 0);
  }

  #update(): void {
    this.#timer = undefined;
    const load = this.#load;
    if (!load) return;
    load.mendIfLive();
    const streams = this.#show();
    const { state, cause } = load.status;
    const ready = this.ready || load.complete;
    if (streams.size === 0 && state === this.state && cause === this.cause && ready === this.ready) return;
    this.state = state;
    this.cause = cause;
    this.ready = ready;
    this.#notify(streams);
  }

  /** Brings `events` up to date, and returns the streams that changed. */
  #show(): Set<string> {
    const streams = new Set(this.#withdrawn);
    this.#withdrawn.clear();
    for (const stream of streams) this.events.delete(stream);
    if (!this.#load?.complete) return streams;
    for (const stream of this.#pending) {
      const [event, shown] = [this.#load.held.events.get(stream), this.events.get(stream)];
      // After a database was rewound, an id may stand for another event.
      if (event?.id === shown?.id && event?.ts === shown?.ts) continue;
      if (event) this.events.set(stream, event);
      else this.events.delete(stream);
      streams.add(stream);
    }
    this.#pending.clear();
    return streams;
  }

  // Listeners run apart from the change, so that one that throws or calls back in cannot leave it half done.
  #notify(streams: ReadonlySet<string>): void {
    for (const listener of this.listeners) queueMicrotask(() => this.listeners.has(listener) && listener(streams));
  }

  /** Without a cause, the application closed it, or its client. */
  close(cause?: Error): void {
    if (this.state === "closed") return;
    this.#lifetime.abort();
    clearTimeout(this.#timer);
    this.state = "closed";
    this.cause = cause;
    this.#notify(cause ? this.#show() : new Set());
    this.#load = undefined;
  }
}
