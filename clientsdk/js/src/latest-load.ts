import { abort, onAbort } from "./abort.js";
import type { Client, Patterns } from "./client.js";
import { codeOf, GaplessError } from "./errors.js";
import { LatestEvents, type Stale, type Unread } from "./latest-events.js";
import type { Stateful } from "./status.js";
import type { Subscription } from "./subscription.js";
import { now, repairDelay } from "./timing.js";
import type { AccessChange, Cursor, Erasure, GaplessEvent } from "./types.js";
import { sleep } from "./wait.js";
import { parseCursor } from "./wire.js";

/** How many streams or patterns one request reads. Their names fit in any relay's largest message. */
const STREAMS_PER_READ = 1000;
/** The failures of such a read that may pass. */
const RETRIED = ["unavailable", "too_many", "rate_limited", "cursor_expired", "cursor_invalid"];
/** How many times a read may be forbidden, as one that races with a change of access is, before the view is degraded. */
const QUIET_REFUSALS = 2;

type TakeAnswer<Data> = (asked: Stale | Unread, answer: AsyncIterable<GaplessEvent<Data>>) => Promise<void>;

export interface LoadListener {
  /** A stream's event has changed, or with no stream, something else may have. */
  changed(stream?: string): void;
  erased(erasure: Erasure): void;
  accessChanged(): void;
}

/** A Load is one subscription of a view, from the earliest event until it fails, with the reads that mend it. */
export class Load<Data> {
  readonly held: LatestEvents<Data>;
  /** It has caught up, and read what was stale or unread by then. */
  complete = false;

  readonly #lifetime = new AbortController();
  readonly #began = now();
  #subscription: Subscription<Data> | undefined;
  #mending = false;
  /** The loop waits, so it has not taken all that the subscription has received. */
  #checkingSkip = false;
  /** Why the last read failed, if it is being retried. */
  #readFailure: Error | undefined;

  constructor(
    readonly client: Client,
    readonly listener: LoadListener,
    readonly allowed: boolean | undefined,
  ) {
    this.held = new LatestEvents(listener.changed);
  }

  get status(): Pick<Stateful, "state" | "cause"> {
    const { state = "connecting", cause } = this.#subscription ?? {};
    if (state === "closed") return { state: "repairing", cause: undefined }; // the view decides what follows
    if (state !== "live") return { state, cause };
    if (this.#readFailure) return { state: "degraded", cause: this.#readFailure };
    return { state: this.held.needsReads || this.#checkingSkip ? "repairing" : "live", cause: undefined };
  }

  /** Resolves if the client is closed, and otherwise throws why it cannot go on. */
  async run(patterns: Patterns, outer: AbortSignal): Promise<void> {
    const { signal } = this.#lifetime;
    const removeListener = onAbort(outer, (reason) => abort(this.#lifetime, reason));
    const onErased = (erasure: Erasure) => {
      this.held.erase(erasure);
      this.listener.erased(erasure);
    };
    const onAccess = (change: AccessChange) => {
      this.held.changeAccess(change);
      this.listener.accessChanged();
    };
    // A loss of ephemeral events is reported at each resume.
    let wasCutOff = false;
    const onEphemeralLoss = () => {
      wasCutOff = true;
    };
    const onSkipped = async (through: Cursor) => {
      if (!wasCutOff || this.held.events.size === 0) return;
      this.#checkingSkip = true;
      if (!(await this.#predatesLoad(through, patterns))) {
        throw new GaplessError("cursor_expired", "retention may have removed the notice of an erase");
      }
      this.#checkingSkip = false;
      this.listener.changed();
    };
    const options = { latest: true, allowed: this.allowed, onErased, onAccess, onEphemeralLoss, onSkipped, signal };
    try {
      this.#subscription = await this.client.subscribe<Data>(patterns, options);
      this.#subscription.onState(() => this.listener.changed());
      this.listener.changed();
      for await (const event of this.#subscription) this.held.add(event);
    } finally {
      removeListener();
      this.#lifetime.abort();
    }
  }

  /**
   * Whether a position is older than this load, as any notice of an event that it holds is not. The database's clock is
   * at least at the head's time, which makes this one's clock needless.
   */
  async #predatesLoad(position: Cursor, patterns: Patterns): Promise<boolean> {
    const head = await this.client.subscribe(patterns, { allowed: this.allowed, signal: this.#lifetime.signal });
    head.close();
    const [ts, headTs = 0] = [position, head.cursor].map((cursor) => parseCursor(cursor)?.ts);
    return Boolean(ts && ts < headTs - (now() - this.#began) * 1000);
  }

  /**
   * Reads what is stale or unread, unless a replay is under way, whose later events may make that needless.
   * Call it from a task of its own: the loop has then taken all that the subscription has received.
   */
  mendIfLive(): void {
    if (this.#subscription?.state !== "live" || this.#mending || this.#checkingSkip) return;
    if (this.held.needsReads) void this.#mend();
    else this.complete = true;
  }

  async #mend(): Promise<void> {
    this.#mending = true;
    const { held } = this;
    try {
      await this.#readAll(held.unread, (asked, answer) => held.fill(asked, answer));
      await this.#readAll(held.stale, (asked, answer) => held.mend(asked, answer));
      this.complete = true;
    } catch (error) {
      abort(this.#lifetime, error as Error);
    }
    this.#mending = false;
    this.listener.changed();
  }

  async #readAll(due: Stale | Unread, take: TakeAnswer<Data>): Promise<void> {
    const patterns = [...due.keys()];
    while (patterns.length > 0) {
      const batch = patterns.splice(-STREAMS_PER_READ);
      await this.#untilAnswered(() => this.#read(batch, due, take));
    }
  }

  async #untilAnswered(read: () => Promise<void>): Promise<void> {
    for (let failures = 1; ; failures++) {
      try {
        await read();
        this.#readFailure = undefined;
        return;
      } catch (error) {
        const lostRight = this.allowed && codeOf(error) === "forbidden";
        if (this.#lifetime.signal.aborted || !(lostRight || RETRIED.includes(codeOf(error)))) throw error;
        if (!lostRight || failures > QUIET_REFUSALS) this.#readFailure = error as Error;
        this.listener.changed();
        await sleep(repairDelay(failures), this.#lifetime.signal);
      }
    }
  }

  /**
   * Reads those of the patterns that are still due. It never asks with `allowed`: a right that was away just then would
   * look like an empty stream, and a resume does not tell of one that went and came back.
   */
  async #read(patterns: string[], due: Stale | Unread, take: TakeAnswer<Data>): Promise<void> {
    const asked = new Map<string, number>();
    for (const pattern of patterns) {
      const version = due.get(pattern);
      if (version) asked.set(pattern, version);
    }
    if (asked.size === 0) return;
    const options = { latest: true, signal: this.#lifetime.signal };
    await take(asked, this.client.historyEvents<Data>([...asked.keys()], options));
  }
}
