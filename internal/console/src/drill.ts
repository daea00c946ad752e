import type { Client, GaplessEvent, State } from "served:client.js";
import { byId, counted, explain, sleep } from "./dom.js";
import { Story } from "./story.js";
import type { Desk, Gap, View } from "./view.js";

const STREAM = "demo.stall";
/** 20 MiB in all: the relay's default 8 MiB, the kernel's buffers on a new connection, and a wide margin. */
const EVENTS = 320;
/** One repeated character, so that Postgres stores little of it. */
const FILLER = ".".repeat(64 << 10);
const BATCH = 16;
/** The pauses only animate the drill. */
const PACE = matchMedia("(prefers-reduced-motion)").matches ? 0 : 1;
const BATCH_MS = 100 * PACE;
const PAUSE_MS = 1200 * PACE;
/** How long the drill waits for any progress. */
const PATIENCE_MS = 30_000;

/** A Drill stalls a view's reader under a flood, and reports what it then sees, whatever that is. */
class Drill {
  readonly #run = Math.random().toString(36).slice(2, 8);
  /** The number of each event of this run, in the order of arrival. */
  readonly #arrivals: number[] = [];
  /** How many had arrived when the gap showed. */
  #beforeGap: number | undefined;
  #lastProgress = 0;

  constructor(
    readonly view: View,
    readonly story: Story,
  ) {}

  async perform(publisher: Client): Promise<void> {
    const { view, story } = this;
    view.onEvent = (event) => this.#count(event);
    view.onGap = (gap) => this.#relayDropped(gap);
    try {
      this.#stall();
      await this.#flood(publisher);
      story.tell("Flooded.", `Meanwhile, a second connection stored ${EVENTS} events, 20 MiB in all.`);
      if (!view.stallsSocket) await this.#clientOverflows();
      await sleep(PAUSE_MS);
      view.valve.open();
      await this.#until("the last event", (state) => state === "live" && this.#arrivals.includes(EVENTS));
      this.#judge();
    } finally {
      view.onEvent = view.onGap = undefined;
      view.valve.open();
    }
  }

  #stall(): void {
    this.view.valve.shut();
    this.story.tell(
      "Stalled.",
      this.view.stallsSocket
        ? "This page stopped reading its socket."
        : "This browser cannot pause a socket (that takes WebSocketStream), so only the page’s loop stopped.",
    );
  }

  async #flood(publisher: Client): Promise<void> {
    for (let first = 0; first < EVENTS; first += BATCH) {
      this.view.ended.throwIfAborted();
      const signal = AbortSignal.timeout(PATIENCE_MS);
      const batch = Array.from({ length: BATCH }, async (_, offset) => {
        await publisher.publish(STREAM, { n: first + offset + 1, run: this.#run, filler: FILLER }, { signal });
        this.story.mark(first + offset, "stored");
      });
      await Promise.all([...batch, sleep(BATCH_MS)]);
    }
  }

  #count({ stream, data }: GaplessEvent): void {
    const { run, n } = (data ?? {}) as { run?: unknown; n: number };
    if (stream !== STREAM || run !== this.#run) return;
    const repaired = this.#arrivals.push(n) > (this.#beforeGap ?? EVENTS);
    this.story.mark(n - 1, repaired ? "repaired" : "received");
    this.#lastProgress = performance.now();
  }

  #relayDropped({ after, dropped }: Gap): void {
    const { view } = this;
    view.onGap = undefined;
    view.valve.shut();
    // By then the loop has also taken the events that shared a message with the signal.
    setTimeout(() => {
      const found = `Reading again brought ${counted(this.#arrivals.length, "event")}, then SYNC_REQUIRED`;
      const lost = `the relay dropped ${counted(dropped, "frame")} and withheld everything after event ${after}`;
      this.#showGap(this.#arrivals.length, `${found}: ${lost}.`);
      setTimeout(() => view.valve.open(), PAUSE_MS);
    });
  }

  async #clientOverflows(): Promise<void> {
    await this.#until("a gap", (state) => state === "repairing");
    // Other streams' events share the client's buffer, so this is an upper bound.
    const held = Math.min(EVENTS, (this.view.subscription?.buffered ?? 0) + 1);
    this.#showGap(held, "It opened in the client, whose own buffer filled up.");
  }

  #showGap(before: number, detail: string): void {
    this.#beforeGap = before;
    for (let index = before; index < EVENTS; index++) this.story.mark(index, "missing");
    this.story.tell("A gap.", detail);
  }

  async #until(what: string, done: (state: State | undefined) => boolean): Promise<void> {
    const { ended, subscription } = this.view;
    this.#lastProgress = performance.now();
    while (!done(subscription?.state)) {
      ended.throwIfAborted();
      if (subscription?.state === "degraded") throw subscription.cause;
      if (performance.now() - this.#lastProgress > PATIENCE_MS) {
        throw new Error(`There is no sign of ${what} after ${PATIENCE_MS / 1000} s; see the relay’s log`);
      }
      await sleep(50);
    }
  }

  #judge(): void {
    const { story } = this;
    const arrivals = this.#arrivals;
    const distinct = new Set(arrivals).size;
    const tally = `${distinct} of ${EVENTS} arrived`;
    if (arrivals.length !== EVENTS || arrivals.some((n, index) => n !== index + 1)) {
      story.conclude("failed", `${tally}, with ${counted(arrivals.length - distinct, "repeat")}, or out of order.`);
    } else if (this.#beforeGap === undefined) {
      story.conclude("no-gap", `${tally}, but no gap was signalled. Is --send-buffer above its default?`);
    } else {
      const how =
        this.view.stallsSocket && !this.view.reader?.stats.reconnects
          ? `answered SYNC, and the relay replayed the other ${EVENTS - this.#beforeGap} on the same socket`
          : "went on from its cursor, and the relay replayed the rest";
      story.tell("Repaired.", `The client ${how}.`);
      story.conclude("passed", `${tally}, each once and in order.`);
    }
  }
}

/** `reopen` gives a view that includes the stream, on a new connection: a used one's buffers may have grown. */
export function offerDrill(desk: Desk, reopen: (stream: string) => Promise<View>): void {
  const button = byId("stall");
  new Story(EVENTS);
  button.onclick = async () => {
    // Not `disabled`, which would take the keyboard's focus away.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    const story = new Story(EVENTS);
    try {
      const view = await reopen(STREAM);
      view.ended.throwIfAborted();
      if (!view.subscription) throw view.reader?.cause;
      await new Drill(view, story).perform(await desk.client());
    } catch (error) {
      story.conclude("failed", `Failed. ${explain(error)}`);
    }
    button.ariaDisabled = null;
  };
}
