import { type Client, connect, type GaplessEvent, type Subscription } from "served:client.js";
import { Valve, valvedSocket } from "./valve.js";

/** The relay's SYNC_REQUIRED for a durable event that it dropped. */
export interface Gap {
  after: number;
  dropped: number;
}

/** The relay that served this page, under whatever prefix a proxy gave it. */
const RELAY = new URL(".", location.href);

/** A View follows some patterns, through a reader that can be stalled. */
export class View {
  readonly valve = new Valve();
  onGap: ((gap: Gap) => void) | undefined;
  onEvent: ((event: GaplessEvent) => void) | undefined;
  reader: Client | undefined;
  subscription: Subscription | undefined;

  readonly #life = new AbortController();
  readonly #WebSocket = valvedSocket(this.valve, (message) => this.#overhear(message));
  /** Whether the valve stalls the socket, or only the loop that takes events from the client. */
  readonly stallsSocket = this.#WebSocket !== undefined;
  /** Aborts when the view ends, with the cause. */
  readonly ended = this.#life.signal;

  constructor(
    readonly patterns: string[],
    readonly token: string,
  ) {}

  /** Resolves once the start is fixed or a first attempt to connect has failed. Only a final failure ends the view. */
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
      this.subscription = await reader.subscribe(this.patterns);
      this.ended.throwIfAborted();
      start(Number.parseInt(this.subscription.cursor, 10));
      this.#read(this.subscription, show).catch((error) => this.end(error));
    } catch (error) {
      this.end(error);
    }
  }

  async #read(subscription: Subscription, show: (event: GaplessEvent) => void): Promise<void> {
    for await (const event of subscription) {
      if (!this.stallsSocket && this.valve.wait) await this.valve.wait;
      if (this.ended.aborted) return;
      show(event);
      this.onEvent?.(event);
    }
  }

  // The client repairs a gap without saying where it was, so the narration reads that off the wire.
  #overhear(message: string): void {
    if (!this.onGap || !message.includes('"SYNC_REQUIRED"')) return;
    for (const frame of JSON.parse(message) as (Gap & { type: string; reason?: string })[]) {
      if (frame.type === "SYNC_REQUIRED" && frame.reason === "backpressure") this.onGap?.(frame);
    }
  }

  end(cause: unknown): void {
    this.#life.abort(cause);
    this.valve.open();
  }
}

/** A Desk publishes and reads history on a connection of its own, since a stalled one would hear no answers. */
export class Desk {
  #token = "";
  #client: Promise<Client | undefined> = Promise.resolve(undefined);

  useToken(token: string): void {
    if (token !== this.#token) this.#client = this.#client.then((client) => void client?.close());
    this.#token = token;
  }

  /** Connects on first use, and again after a failure. */
  client(): Promise<Client> {
    const next = this.#client.then((client) =>
      client && client.state !== "closed" ? client : connect(RELAY, { token: this.#token }),
    );
    this.#client = next.catch(() => undefined);
    return next;
  }
}
