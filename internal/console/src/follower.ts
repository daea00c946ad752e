import { type AccessChange, type Client, connect, type Erasure, type Subscription } from "served:client.js";
import { exactSocket } from "./exact-socket.js";
import { hasCode } from "./explain.js";
import { History, type TextEvent } from "./history.js";
import { gatedSocket, ReadGate } from "./read-gate.js";
import { RELAY } from "./relay.js";

/** The relay's SYNC_REQUIRED for a durable event that it dropped. */
export interface Gap {
  after: number;
  dropped: number;
}

export interface Audience {
  /** Called at the start, and again when what may be read has changed. Live events follow `head`. */
  start(head: number, history: History): void;
  add(event: TextEvent): void;
  erase(erasure: Erasure): void;
  /** Called with the part of the patterns that may be read. */
  access(readable: string[]): void;
}

/** A Follower subscribes to what the token may read of some patterns, through a reader that can be stalled. */
export class Follower {
  readonly gate = new ReadGate();
  onGap: ((gap: Gap) => void) | undefined;
  onEvent: ((event: TextEvent) => void) | undefined;
  reader: Client | undefined;
  subscription: Subscription<string> | undefined;

  readonly #lifetime = new AbortController();
  readonly #GatedSocket = gatedSocket(this.gate, (message) => this.#watchForGap(message));
  #readable: string[] | undefined;
  /** Whether the gate stalls the socket, or only the loop that takes events from the client. */
  readonly stallsSocket = this.#GatedSocket !== undefined;
  /** Aborts when the follower ends, with the cause. */
  readonly ended = this.#lifetime.signal;

  constructor(
    readonly patterns: string[],
    readonly token: string,
    readonly audience: Audience,
  ) {}

  /** Resolves once the start is fixed or a first attempt to connect has failed. Only a final failure ends the follower. */
  async open(): Promise<void> {
    try {
      const Socket = exactSocket(this.#GatedSocket ?? WebSocket);
      const reader = await connect(RELAY, {
        token: this.token,
        signal: this.ended,
        WebSocket: Socket,
        keepTrying: true,
      });
      this.reader = reader;
      const unreachable = new Promise((resolve) => reader.onState((state) => state === "connecting" && resolve(state)));
      await Promise.race([this.#subscribe(reader, true), unreachable]);
    } catch (error) {
      this.end(error);
    }
  }

  async #subscribe(reader: Client, allowed: boolean): Promise<void> {
    try {
      this.subscription = await reader.subscribe<string>(this.patterns, {
        allowed,
        onAccess: (change) => this.#changeAccess(change),
        onErased: (erasure) => this.audience.erase(erasure),
      });
      this.ended.throwIfAborted();
      this.audience.start(Number.parseInt(this.subscription.cursor, 10), new History(this.patterns, allowed));
      this.#read(this.subscription).catch((error) => this.end(error));
    } catch (error) {
      // A relay does not offer `allowed` until its upgrade is finished.
      if (allowed && hasCode(error, "bad_request")) await this.#subscribe(reader, false);
      else this.end(error);
    }
  }

  async #read(subscription: Subscription<string>): Promise<void> {
    for await (const event of subscription) {
      if (!this.stallsSocket && this.gate.wait) await this.gate.wait;
      if (this.ended.aborted) return;
      this.audience.add(event);
      this.onEvent?.(event);
    }
  }

  #changeAccess({ id, reset, added, removed }: AccessChange): void {
    const before = this.#readable;
    const gone = new Set(removed);
    const kept = reset ? [] : (before ?? []).filter((pattern) => !gone.has(pattern));
    this.#readable = [...new Set([...kept, ...added])].sort();
    if (this.ended.aborted || (before && `${before}` === `${this.#readable}`)) return;
    if (before) this.audience.start(id, new History(this.patterns, true));
    this.audience.access(this.#readable);
  }

  // The client repairs a gap without saying where it was, so the demo reads that from the socket's messages.
  #watchForGap(message: string): void {
    if (!this.onGap || !message.includes('"SYNC_REQUIRED"')) return;
    for (const frame of JSON.parse(message) as (Gap & { type: string; reason?: string })[]) {
      if (frame.type === "SYNC_REQUIRED" && frame.reason === "backpressure") this.onGap?.(frame);
    }
  }

  end(cause: unknown): void {
    this.#lifetime.abort(cause);
    this.gate.open();
  }
}
