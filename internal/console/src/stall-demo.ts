import type { State } from "served:client.js";
import { DemoView } from "./demo-view.js";
import { byId, sleep } from "./dom.js";
import { explainWithRights } from "./explain.js";
import type { Follower, Gap } from "./follower.js";
import { counted } from "./format.js";
import { History, type TextEvent } from "./history.js";
import { publish, publishAll } from "./relay.js";

const STREAM = "demo.stall";
/** 20 MiB in all: the relay's default 8 MiB, the kernel's buffers on a new connection, and a wide margin. */
const EVENTS = 320;
/** One repeated character, so that Postgres stores little of it. */
const FILLER = ".".repeat(64 << 10);
/** Half a MiB, since proxies often refuse a body of more than one. */
const BATCH = 8;
/** The pauses only animate the demo. */
const PACE = matchMedia("(prefers-reduced-motion)").matches ? 0 : 1;
const BATCH_MS = 50 * PACE;
const PAUSE_MS = 1200 * PACE;
/** How long the demo waits for any progress. */
const TIMEOUT_MS = 30_000;

/** A StallDemo stalls a follower's reader under a flood, and reports what it then sees, whatever that is. */
class StallDemo {
  readonly #runId = Math.random().toString(36).slice(2, 8);
  /** The number of each event of this run, in the order of arrival. */
  readonly #arrivals: number[] = [];
  /** How many had arrived when the gap showed. */
  #beforeGap: number | undefined;
  #lastProgress = 0;

  constructor(
    readonly follower: Follower,
    readonly demoView: DemoView,
  ) {}

  async run(): Promise<void> {
    const { follower, demoView } = this;
    follower.onEvent = (event) => this.#count(event);
    follower.onGap = (gap) => this.#onRelayGap(gap);
    try {
      this.#stall();
      await this.#flood();
      demoView.addStep("Flooded.", `Meanwhile, other requests stored ${EVENTS} events, 20 MiB in all.`);
      if (!follower.stallsSocket) await this.#awaitClientGap();
      await sleep(PAUSE_MS);
      follower.gate.open();
      await this.#waitFor("the last event", (state) => state === "live" && this.#arrivals.includes(EVENTS));
      this.#verify();
    } finally {
      follower.onEvent = undefined;
      follower.onGap = undefined;
      follower.gate.open();
    }
  }

  #stall(): void {
    this.follower.gate.close();
    this.demoView.addStep(
      "Stalled.",
      this.follower.stallsSocket
        ? "This page stopped reading its socket."
        : "This browser cannot pause a socket (that takes WebSocketStream), so only the page’s loop stopped.",
    );
  }

  async #flood(): Promise<void> {
    for (let first = 0; first < EVENTS; first += BATCH) {
      this.follower.ended.throwIfAborted();
      const indexes = Array.from({ length: BATCH }, (_, offset) => first + offset);
      const data = (index: number) => JSON.stringify({ n: index + 1, run: this.#runId, filler: FILLER });
      await Promise.all([publishAll(indexes.map((index) => ({ stream: STREAM, data: data(index) }))), sleep(BATCH_MS)]);
      for (const index of indexes) this.demoView.mark(index, "stored");
    }
  }

  #count({ stream, data }: TextEvent): void {
    const [, digits, run] = /^\{"n":(\d+),"run":"(\w+)"/.exec(data) ?? [];
    if (stream !== STREAM || run !== this.#runId) return;
    const n = Number(digits);
    this.#arrivals.push(n);
    const repaired = this.#arrivals.length > (this.#beforeGap ?? EVENTS);
    this.demoView.mark(n - 1, repaired ? "repaired" : "received");
    this.#lastProgress = performance.now();
  }

  #onRelayGap({ after, dropped }: Gap): void {
    const { follower } = this;
    follower.onGap = undefined;
    follower.gate.close();
    // By then the loop has also taken the events that shared a message with the signal.
    setTimeout(() => {
      const found = `Reading again brought ${counted(this.#arrivals.length, "event")}, then SYNC_REQUIRED`;
      const lost = `the relay dropped ${counted(dropped, "frame")} and withheld everything after event ${after}`;
      this.#showGap(this.#arrivals.length, `${found}: ${lost}.`);
      setTimeout(() => follower.gate.open(), PAUSE_MS);
    });
  }

  async #awaitClientGap(): Promise<void> {
    await this.#waitFor("a gap", (state) => state === "repairing");
    // Other streams' events share the client's buffer, so this is an upper bound.
    const held = Math.min(EVENTS, (this.follower.subscription?.buffered ?? 0) + 1);
    this.#showGap(held, "It opened in the client, whose own buffer filled up.");
  }

  #showGap(before: number, detail: string): void {
    this.#beforeGap = before;
    for (let index = before; index < EVENTS; index++) this.demoView.mark(index, "missing");
    this.demoView.addStep("A gap.", detail);
  }

  async #waitFor(what: string, done: (state: State | undefined) => boolean): Promise<void> {
    const { ended, subscription } = this.follower;
    this.#lastProgress = performance.now();
    while (!done(subscription?.state)) {
      ended.throwIfAborted();
      if (subscription?.state === "degraded") throw subscription.cause;
      if (performance.now() - this.#lastProgress > TIMEOUT_MS) {
        throw new Error(`There is no sign of ${what} after ${TIMEOUT_MS / 1000} s; see the relay’s log`);
      }
      await sleep(50);
    }
  }

  #verify(): void {
    const { demoView } = this;
    const arrivals = this.#arrivals;
    const distinct = new Set(arrivals).size;
    const tally = `${distinct} of ${EVENTS} arrived`;
    if (arrivals.length !== EVENTS || arrivals.some((n, index) => n !== index + 1)) {
      demoView.showVerdict(
        "failed",
        `${tally}, with ${counted(arrivals.length - distinct, "repeat")}, or out of order.`,
      );
    } else if (this.#beforeGap === undefined) {
      demoView.showVerdict(
        "no-gap",
        `${tally}, but no gap was signalled. This relay buffers more for a reader than the demo sends.`,
      );
    } else {
      const how =
        this.follower.stallsSocket && !this.follower.reader?.stats.reconnects
          ? `answered SYNC, and the relay replayed the other ${EVENTS - this.#beforeGap} on the same socket`
          : "went on from its cursor, and the relay replayed the rest";
      demoView.addStep("Repaired.", `The client ${how}.`);
      demoView.showVerdict("passed", `${tally}, each once and in order.`);
    }
  }
}

/** `reopen` gives a follower that includes the stream, on a new connection: a used one's buffers may have grown. */
export function setUpStallDemo(reopen: (stream: string) => Promise<Follower>): void {
  const button = byId("stall");
  new DemoView(EVENTS); // draws the empty cells
  button.onclick = async () => {
    // Not `disabled`, which would lose the keyboard's focus.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    const demoView = new DemoView(EVENTS);
    try {
      // These fail if the token is too narrow for the demo, before anything on the page has changed.
      await new History([STREAM], false).before(1, 1);
      await publish({ stream: STREAM, data: '"The demo begins."' });
      const follower = await reopen(STREAM);
      follower.ended.throwIfAborted();
      if (!follower.subscription) throw follower.reader?.cause;
      await new StallDemo(follower, demoView).run();
    } catch (error) {
      demoView.showVerdict("failed", `The demo failed. ${await explainWithRights(error)}`);
    }
    button.ariaDisabled = null;
  };
}
