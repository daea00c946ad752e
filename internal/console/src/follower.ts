import { type Client, connect, type Erasure, type GaplessEvent, type Subscription } from "served:client.js";
import { gatedSocket, ReadGate } from "./read-gate.js";
import { RELAY } from "./relay.js";

/** The relay's SYNC_REQUIRED for a durable event that it dropped. */
export interface Gap {
  after: number;
  dropped: number;
}

/** A Follower subscribes to some patterns, through a reader that can be stalled. */
export class Follower {
  readonly gate = new ReadGate();
  onGap: ((gap: Gap) => void) | undefined;
  onEvent: ((event: GaplessEvent) => void) | undefined;
  onErased: ((erasure: Erasure) => void) | undefined;
  reader: Client | undefined;
  subscription: Subscription | undefined;

  readonly #lifetime = new AbortController();
  readonly #WebSocket = gatedSocket(this.gate, (message) => this.#watchForGap(message));
  /** Whether the gate stalls the socket, or only the loop that takes events from the client. */
  readonly stallsSocket = this.#WebSocket !== undefined;
  /** Aborts when the follower ends, with the cause. */
  readonly ended = this.#lifetime.signal;

  constructor(
    readonly patterns: string[],
    readonly token: string,
  ) {}

  /** Resolves once the start is fixed or a first attempt to connect has failed. Only a final failure ends the follower. */
  async open(start: (head: number) => void, show: (event: GaplessEvent) => void): Promise<void> {
    try {
      const options = { token: this.token, signal: this.ended, WebSocket: this.#WebSocket, keepTrying: true };
      const reader = await connect(RELAY, options);
      this.reader = reader;
      const unreachable = new Promise((resolve) => reader.onState((state) => state === "connecting" && resolve(state)));
      await Promise.race([this.#subscribe(reader, start, show), unreachable]);
    } catch (error) {
      this.end(error);
    }
  }

  async #subscribe(reader: Client, start: (head: number) => void, show: (event: GaplessEvent) => void): Promise<void> {
    try {
      this.subscription = await reader.subscribe(this.patterns, { onErased: (erasure) => this.onErased?.(erasure) });
      this.ended.throwIfAborted();
      start(Number.parseInt(this.subscription.cursor, 10));
      this.#read(this.subscription, show).catch((error) => this.end(error));
    } catch (error) {
      this.end(error);
    }
  }

  async #read(subscription: Subscription, show: (event: GaplessEvent) => void): Promise<void> {
    for await (const event of subscription) {
      if (!this.stallsSocket && this.gate.wait) await this.gate.wait;
      if (this.ended.aborted) return;
      show(event);
      this.onEvent?.(event);
    }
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
