import { abort, onAbort } from "./abort.js";
import type { ConsumeOptions, Handler, Job } from "./consumer-types.js";
import { isErasedBy } from "./erasure.js";
import { ACK_DELAY_MS, now, STARVED_MS, type Timer } from "./timing.js";
import type { Erasure, GaplessEvent } from "./types.js";

const DEFAULT_CONCURRENCY = 16;
/** Bounds how much of a handler's error is sent. */
const MAX_FAILURE_CHARACTERS = 250;

export type JobFrame =
  | ({ type: "JOB"; partition: number; attempt?: number } & GaplessEvent)
  | { type: "ASSIGNED"; partition: number; receipt: string }
  | { type: "REVOKE"; partition: number; lost?: boolean }
  | ({ type: "ERASED" } & Erasure);

interface Outlet {
  send(frame: object): void;
  report(error: unknown, job: Job): void;
}

/** Lasts from ASSIGNED until the partition is released, lost or assigned anew. */
interface Assignment {
  partition: number;
  receipt: string;
  lifetime: AbortController;
  queue: { event: GaplessEvent; attempt: number; erased?: boolean }[];
  /** The last event handled, until its ACK is sent. */
  dueAck?: number | undefined;
  running?: boolean;
  /** A NACK was sent, and JOBs still on their way are void. */
  failed?: boolean;
  revoked?: boolean;
}

/** Runs a worker's handlers, one at a time in each partition, and acknowledges their events. */
export class Jobs {
  readonly #handler: Handler;
  readonly #options: ConsumeOptions;
  readonly #outlet: Outlet;
  readonly #held = new Map<number, Assignment>();
  /**
   * The partitions that are ready or have a runner. It outlasts assignments and connections, which is what keeps a new
   * assignment's first job waiting until a handler of the last one has returned.
   */
  readonly #scheduled = new Set<number>();
  /** Those that wait for a runner, the longest first. */
  readonly #ready: number[] = [];
  #runners = 0;
  #onIdle: (() => void) | undefined;
  #heldBackAcks: { since: number; timer: Timer } | undefined;

  constructor(handler: Handler, options: ConsumeOptions, outlet: Outlet) {
    this.#handler = handler;
    this.#options = options;
    this.#outlet = outlet;
  }

  receive(frame: JobFrame): void {
    if (frame.type === "ERASED") {
      // They keep their places, so that they are acknowledged in order.
      for (const { queue } of this.#held.values()) for (const job of queue) job.erased ||= isErasedBy(job.event, frame);
      return;
    }
    const held = this.#held.get(frame.partition);
    if (frame.type === "ASSIGNED") {
      const { partition, receipt } = frame;
      if (held) this.#drop(held);
      this.#held.set(partition, { partition, receipt, lifetime: new AbortController(), queue: [] });
    } else if (frame.type === "REVOKE" && held) {
      if (frame.lost) this.#drop(held);
      else if (held.running) held.revoked = true;
      else this.#release(held);
    } else if (frame.type === "JOB" && held && !held.failed) {
      const { type, sub, partition, attempt = 1, ...event } = frame as typeof frame & { sub: number };
      held.queue.push({ event, attempt });
      this.#schedule(partition);
    }
  }

  #schedule(partition: number): void {
    if (this.#scheduled.has(partition)) return;
    this.#scheduled.add(partition);
    this.#ready.push(partition);
    if (this.#runners < (this.#options.concurrency ?? DEFAULT_CONCURRENCY)) void this.#runJobs();
  }

  /** A runner takes one job from each ready partition in turn, until there are none. */
  async #runJobs(): Promise<void> {
    this.#runners++;
    await undefined; // the rest of the message may void or erase the first job
    while (this.#ready.length > 0 && !this.#options.signal?.aborted) {
      const partition = this.#ready.shift() as number;
      const held = this.#held.get(partition);
      if (held) await this.#runNext(held);
      if (this.#held.get(partition)?.queue.length) this.#ready.push(partition);
      else this.#scheduled.delete(partition);
      // Handlers that compute and never wait would keep every timer from firing, that of ALIVE too.
      if (now() - (this.#heldBackAcks?.since ?? Infinity) > STARVED_MS) await new Promise((go) => setTimeout(go));
    }
    if (--this.#runners === 0) this.#onIdle?.();
  }

  async #runNext(held: Assignment): Promise<void> {
    const next = held.queue.shift();
    if (!next) return;
    const { event, attempt } = next;
    const { id, ts } = event;
    const { signal } = held.lifetime;
    const job = { event, attempt, receipt: `${held.receipt}${id}-${ts}`, signal };
    const handler = this.#handler;
    let failure: string | undefined;
    held.running = true;
    try {
      if (!next.erased) await handler(job);
    } catch (error) {
      failure = describe(error);
      if (!signal.aborted) this.#outlet.report(error, job);
    }
    held.running = false;
    if (this.#held.get(held.partition) !== held) return;
    if (failure === undefined) {
      this.#acknowledge(held, id);
    } else {
      held.queue = [];
      held.failed = true;
      // Being aborted by a stop is not the event's fault.
      if (!signal.aborted) this.#sendAfterAck(held, { type: "NACK", id, message: failure });
    }
    if (held.revoked) this.#release(held);
  }

  /** While a partition has more jobs, the relay is not waiting, so a moment's delay makes one ACK of many. */
  #acknowledge(held: Assignment, id: number): void {
    held.dueAck = id;
    if (held.queue.length === 0) this.#sendAck(held);
    else this.#heldBackAcks ??= { since: now(), timer: setTimeout(() => this.sendAcks(), ACK_DELAY_MS) };
  }

  sendAcks(): void {
    clearTimeout(this.#heldBackAcks?.timer);
    this.#heldBackAcks = undefined;
    for (const held of this.#held.values()) this.#sendAck(held);
  }

  #sendAck(held: Assignment): void {
    const { partition, receipt, dueAck: id } = held;
    held.dueAck = undefined;
    if (id !== undefined) this.#outlet.send({ type: "ACK", partition, receipt, id });
  }

  #sendAfterAck(held: Assignment, frame: object): void {
    this.#sendAck(held);
    this.#outlet.send({ ...frame, partition: held.partition, receipt: held.receipt });
  }

  #release(held: Assignment): void {
    this.#sendAfterAck(held, { type: "RELEASE" });
    this.#drop(held);
  }

  #drop(held: Assignment, cause = new Error("the worker no longer holds the event's partition")): void {
    this.#held.delete(held.partition);
    abort(held.lifetime, cause);
  }

  dropAll(cause: Error): void {
    for (const held of this.#held.values()) this.#drop(held, cause);
  }

  /** Aborts the handlers and keeps the partitions, so that one that still succeeds is acknowledged. */
  cancel(cause: Error): void {
    for (const { lifetime } of this.#held.values()) abort(lifetime, cause);
  }

  /** Resolves with whether every handler has returned before the time has passed or the signal aborts. */
  async finishWithin(ms: number, signal?: AbortSignal): Promise<boolean> {
    if (this.#runners === 0) return true;
    let cleanUp = () => {};
    await new Promise<unknown>((resolve) => {
      const [timer, removeListener] = [setTimeout(resolve, ms), onAbort(signal, resolve)];
      this.#onIdle = () => resolve(undefined);
      cleanUp = () => {
        clearTimeout(timer);
        removeListener();
      };
    });
    cleanUp();
    return this.#runners === 0;
  }
}

/** Anything can be thrown, and the relay takes only valid Unicode. */
function describe(error: unknown): string {
  try {
    const text = String(error instanceof Error ? error.message : error);
    return text.slice(0, MAX_FAILURE_CHARACTERS).replace(/\p{Surrogate}/gu, "");
  } catch {
    return "the handler threw a value that has no text";
  }
}
