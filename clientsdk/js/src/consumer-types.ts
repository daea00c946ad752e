import type { Cursor, GaplessEvent } from "./types.js";

/** An event that a worker is to handle. */
export interface Job<Data = unknown> {
  event: GaplessEvent<Data>;
  /** 1 the first time, and more with each retry. */
  attempt: number;
  /** For `gapless.ack`, which acknowledges the event inside a transaction. */
  receipt: string;
  /** Aborts when the worker loses the event's partition, or its stop has waited for `stopTimeoutMs`. */
  signal: AbortSignal;
}

export type Handler<Data = unknown> = (job: Job<Data>) => unknown;

export interface ConsumeOptions<Data = unknown> {
  /** Where a new consumer begins, by default `"now"`. One that exists goes on from its stored position. */
  from?: "now" | "earliest" | undefined;
  /** In place of `from`: a new consumer begins after this cursor, or this event's id. */
  after?: Cursor | number | undefined;
  /** How many a new consumer has: 16 by default, and at most 256. Another number than it has is refused. */
  partitions?: number | undefined;
  /** How often an event is tried before it is parked. By default there is no limit. */
  maxAttempts?: number | undefined;
  /** Bounds the handlers that run at once, by default to 16. Partitions take turns. */
  concurrency?: number | undefined;
  /** Stops the worker. */
  signal?: AbortSignal | undefined;
  /** How long running handlers may go on after that, by default 30 s. */
  stopTimeoutMs?: number | undefined;
  /** Called once, when the consumer exists and the relay has accepted this worker. */
  onStart?: (() => void) | undefined;
  /** Told of what a handler throws, and without a job, of why the worker must start again. The default logs it. */
  onError?: ((error: unknown, job?: Job<Data>) => void) | undefined;
}
