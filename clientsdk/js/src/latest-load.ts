import { abort, onAbort } from "./abort.js";
import type { Client, Patterns } from "./client.js";
import { LatestEvents } from "./latest-events.js";
import type { Stateful } from "./status.js";
import type { Subscription } from "./subscription.js";
import { repairDelay } from "./timing.js";
import type { Erasure } from "./types.js";
import { sleep } from "./wait.js";

/** How many streams one request reads again. Their names fit in any relay's largest message. */
const STREAMS_PER_READ = 1000;
/** The failures of such a read that may pass. */
const RETRIED = ["unavailable", "too_many", "rate_limited", "cursor_expired", "cursor_invalid"];

/** `instanceof` would not do, since the modules that a relay serves are bundled apart. */
export const codeOf = (error: unknown) => (error as { code?: string } | undefined)?.code ?? "";

export interface LoadListener {
  /** A stream's event has changed, or with no stream, something else may have. */
  changed(stream?: string): void;
  erased(erasure: Erasure): void;
}

/** A Load is one subscription of a view, from the earliest event until it fails, with the reads that mend it. */
export class Load<Data> {
  readonly held: LatestEvents<Data>;
  /** It has caught up, and read again what was stale by then. */
  complete = false;

  readonly #lifetime = new AbortController();
  #subscription: Subscription<Data> | undefined;
  #mending = false;
  /** Why the last read failed, if it is being retried. */
  #readFailure: Error | undefined;

  constructor(
    readonly client: Client,
    readonly listener: LoadListener,
  ) {
    this.held = new LatestEvents(listener.changed);
  }

  get status(): Pick<Stateful, "state" | "cause"> {
    const { state = "connecting", cause } = this.#subscription ?? {};
    if (state === "closed") return { state: "repairing", cause: undefined }; // the view decides what follows
    if (state !== "live") return { state, cause };
    if (this.#readFailure) return { state: "degraded", cause: this.#readFailure };
    return { state: this.held.stale.size > 0 ? "repairing" : "live", cause: undefined };
  }

  /** Resolves if the client is closed, and otherwise throws why it cannot go on. */
  async run(patterns: Patterns, outer: AbortSignal): Promise<void> {
    const { signal } = this.#lifetime;
    const removeListener = onAbort(outer, (reason) => abort(this.#lifetime, reason));
    const onErased = (erasure: Erasure) => {
      this.held.erase(erasure);
      this.listener.erased(erasure);
    };
    try {
      this.#subscription = await this.client.subscribe<Data>(patterns, { latest: true, onErased, signal });
      this.#subscription.onState(() => this.listener.changed());
      this.listener.changed();
      for await (const event of this.#subscription) this.held.add(event);
    } finally {
      removeListener();
      this.#lifetime.abort();
    }
  }

  /**
   * Reads the stale streams again, unless a replay is under way, whose later events may make that needless.
   * Call it from a task of its own: the loop has then taken all that the subscription has received.
   */
  mendIfLive(): void {
    if (this.#subscription?.state !== "live" || this.#mending) return;
    if (this.held.stale.size > 0) void this.#mend();
    else this.complete = true;
  }

  async #mend(): Promise<void> {
    this.#mending = true;
    const streams = [...this.held.stale.keys()];
    try {
      while (streams.length > 0) await this.#readUntilAnswered(streams.splice(-STREAMS_PER_READ));
      this.complete = true;
    } catch (error) {
      abort(this.#lifetime, error as Error);
    }
    this.#mending = false;
    this.listener.changed();
  }

  async #readUntilAnswered(streams: string[]): Promise<void> {
    for (let failures = 1; ; failures++) {
      try {
        await this.#read(streams);
        this.#readFailure = undefined;
        return;
      } catch (error) {
        if (this.#lifetime.signal.aborted || !RETRIED.includes(codeOf(error))) throw error;
        this.#readFailure = error as Error;
        this.listener.changed();
        await sleep(repairDelay(failures), this.#lifetime.signal);
      }
    }
  }

  async #read(streams: string[]): Promise<void> {
    const asked = new Map<string, number>();
    for (const stream of streams) {
      const notice = this.held.stale.get(stream);
      if (notice) asked.set(stream, notice);
    }
    if (asked.size === 0) return;
    const options = { latest: true, signal: this.#lifetime.signal };
    await this.held.mend(asked, this.client.historyEvents<Data>([...asked.keys()], options));
  }
}
