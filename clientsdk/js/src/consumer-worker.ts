import { abort, onAbort } from "./abort.js";
import { type JobFrame, Jobs } from "./consumer-jobs.js";
import type { ConsumeOptions, Handler, Job } from "./consumer-types.js";
import { unsupported } from "./errors.js";
import type { Extension, Internals } from "./internals.js";
import {
  ALIVE_INTERVAL_MS,
  ANSWER_TIMEOUT_MS,
  CANCEL_TIMEOUT_MS,
  now,
  repairDelay,
  STABLE_AFTER_MS,
  STAGE_TIMEOUT_MS,
  STOP_TIMEOUT_MS,
  type Timer,
} from "./timing.js";
import { withTimeout } from "./wait.js";
import type { Frame } from "./wire.js";

type WorkerFrame = Frame | ({ sub: number } & (JobFrame | { type: "CONSUMING" }));

/**
 * One call of `consume`, and its standing with the relay.
 *
 * The relay keeps the positions and bounds what it sends ahead. So a worker has no cursor and nothing to repair: after
 * any interruption it drops all that it holds, and sends CONSUME again.
 */
export class Worker implements Extension {
  readonly #internals: Internals;
  readonly #request: object;
  readonly #options: ConsumeOptions;
  readonly #jobs: Jobs;
  /** Aborts, with the cause, when the worker has ended. */
  readonly #end = new AbortController();
  #onStart: ConsumeOptions["onStart"];
  /** Its number on the current connection, if it has one. */
  #sub: number | undefined;
  /** When that number's CONSUMING came. */
  #acceptedAt: number | undefined;
  /** For a retry, an overdue answer, or the next ALIVE. */
  #timer: Timer | undefined;
  #failures = 0;
  #lostWhileStopping = false;

  constructor(internals: Internals, request: object, handler: Handler, options: ConsumeOptions) {
    this.#internals = internals;
    this.#request = request;
    this.#options = options;
    this.#onStart = options.onStart;
    this.#jobs = new Jobs(handler, options, {
      send: (frame) => this.#send(frame),
      report: (error, job) => this.#report(error, job),
    });
  }

  async run(): Promise<void> {
    const ended = this.#end.signal;
    this.#internals.extensions.add(this);
    this.onConnect();
    await new Promise((resolve) => {
      onAbort(ended, onAbort(this.#options.signal, resolve));
      onAbort(ended, resolve);
    });
    const outcome = ended.aborted ? undefined : await this.#stop();
    if (ended.aborted) {
      await this.#jobs.finishWithin(CANCEL_TIMEOUT_MS);
      throw ended.reason;
    }
    this.onClose(outcome ?? new Error("the worker has stopped"));
    if (outcome) throw outcome;
  }

  /** Waits for the handlers, and then for the relay to store what they acknowledged. Returns what went wrong. */
  async #stop(): Promise<Error | undefined> {
    const timeout = this.#options.stopTimeoutMs ?? STOP_TIMEOUT_MS;
    const ended = this.#end.signal;
    let late: Error | undefined;
    if (!(await this.#jobs.finishWithin(timeout, ended)) && !ended.aborted) {
      late = this.#error(
        "stop_timeout",
        `handlers were still running ${timeout} ms after the worker was told to stop, so they were aborted, and their events may be handled again; shorten them, or raise stopTimeoutMs`,
      );
      this.#jobs.cancel(late);
      if (!(await this.#jobs.finishWithin(CANCEL_TIMEOUT_MS))) return late;
    }
    const sub = this.#sub;
    if (sub === undefined) return late;
    this.#jobs.sendAcks();
    try {
      await withTimeout(STAGE_TIMEOUT_MS, ended, (signal) =>
        this.#internals.submit("once", { type: "STOP", sub }, { signal }),
      );
    } catch (error) {
      return this.#unconfirmed(error as Error);
    }
    this.#sub = undefined;
    return this.#lostWhileStopping ? this.#unconfirmed(new Error("it lost a partition while it was stopping")) : late;
  }

  onConnect(): void {
    const offered = this.#internals.hasFeature("consumers");
    if (offered === undefined || this.#sub !== undefined || this.#options.signal?.aborted) return;
    if (!offered) {
      this.onClose(this.#internals.badRequest(unsupported("consumers").message));
      return;
    }
    this.#sub = this.#internals.nextNumber();
    this.#send(this.#request);
    this.#setTimer(ANSWER_TIMEOUT_MS, () => {
      this.#send({ type: "UNSUBSCRIBE" });
      this.#retry(this.#error("unavailable", `the relay did not answer CONSUME in ${ANSWER_TIMEOUT_MS / 1000} s`));
    });
  }

  onFrame(frame: WorkerFrame): void {
    if (!("sub" in frame) || frame.sub !== this.#sub) return;
    if (frame.type === "CONSUMING") {
      this.#acceptedAt = now();
      this.#keepAlive();
      if (this.#onStart) queueMicrotask(this.#onStart);
      this.#onStart = undefined;
    } else if (frame.type !== "CLOSED") {
      if (frame.type === "REVOKE" && frame.lost && this.#options.signal?.aborted) this.#lostWhileStopping = true;
      this.#jobs.receive(frame as JobFrame);
    } else if (frame.code === "unavailable") {
      this.#retry(this.#error(frame.code, frame.message));
    } else {
      this.#sub = undefined;
      this.onClose(this.#error(frame.code, frame.message));
    }
  }

  /** A worker that was stopping ends, since it has no way left to acknowledge. */
  onDisconnect(cause: Error): void {
    const stopping = this.#options.signal?.aborted && this.#acceptedAt !== undefined;
    this.#forgetSub(cause);
    if (stopping) this.onClose(this.#unconfirmed(cause));
  }

  onClose(cause: Error): void {
    this.#jobs.sendAcks();
    this.#send({ type: "UNSUBSCRIBE" });
    this.#forgetSub(cause);
    this.#internals.extensions.delete(this);
    abort(this.#end, cause);
  }

  /** The probe finds a frozen node or a dead network in time to tell the handlers that their partitions are moving. */
  #keepAlive(): void {
    this.#setTimer(ALIVE_INTERVAL_MS, () => {
      this.#send({ type: "ALIVE" });
      this.#internals.probe();
      this.#keepAlive();
    });
  }

  #retry(cause: Error): void {
    this.onDisconnect(cause);
    if (this.#options.signal?.aborted) return;
    this.#report(cause);
    this.#setTimer(repairDelay(++this.#failures), () => this.onConnect());
  }

  #forgetSub(cause: Error): void {
    if (now() - (this.#acceptedAt ?? Infinity) >= STABLE_AFTER_MS) this.#failures = 0;
    this.#sub = undefined;
    this.#acceptedAt = undefined;
    clearTimeout(this.#timer);
    this.#jobs.dropAll(cause);
  }

  #send(frame: object): void {
    if (this.#sub !== undefined) this.#internals.send({ ...frame, sub: this.#sub });
  }

  #setTimer(ms: number, then: () => void): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(then, ms);
  }

  #report(error: unknown, job?: Job): void {
    const what = job ? `failed to handle event ${job.event.id}, at attempt ${job.attempt}` : "must start again";
    const { onError = () => console.error(`A Gapless worker ${what}:`, error) } = this.#options;
    queueMicrotask(() => onError(error, job));
  }

  #error(code: string, message: string): Error {
    return this.#internals.errorIn({ code, message });
  }

  #unconfirmed({ message }: Error): Error {
    return this.#error(
      "unavailable",
      `the relay did not confirm the worker's last acknowledgements (${message}), so the next worker may handle those events again`,
    );
  }
}
