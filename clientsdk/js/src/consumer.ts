import { throwIfAborted } from "./abort.js";
import type { Client, Patterns } from "./client.js";
import type { ConsumeOptions, Handler } from "./consumer-types.js";
import { Worker } from "./consumer-worker.js";
import { internalsOf } from "./internals.js";
import { MAX_TIMER_MS } from "./timing.js";
import { afterFields, isWholeNumber, parseCursor } from "./wire.js";

export type { ConsumeOptions, Handler, Job } from "./consumer-types.js";

const MAXIMA = { partitions: 256, maxAttempts: 0x7fff_ffff, concurrency: 0x7fff_ffff, stopTimeoutMs: MAX_TIMER_MS };

/**
 * Works for the named consumer, which it creates if need be, until `signal` aborts. The consumer's workers share the
 * streams that match the patterns. Each stream's events are handled one at a time and in order.
 *
 * A handler that returns has acknowledged its event. One that throws gets it again, later each time, while only that
 * partition waits. A crash or a lost connection can repeat an event too, so only what commits together with the job's
 * `receipt` happens exactly once.
 *
 * After the abort, it lets running handlers finish, and resolves once their acknowledgements are stored. It outlasts
 * reconnects, and rejects when the client ends or with a refusal such as `cursor_expired`.
 */
export async function consume<Data = unknown>(
  client: Client,
  name: string,
  patterns: Patterns,
  handler: Handler<Data>,
  options: ConsumeOptions<Data> = {},
): Promise<void> {
  const internals = internalsOf(client);
  const { badRequest } = internals;
  if (typeof name !== "string" || name === "" || typeof handler !== "function") {
    throw badRequest("consume takes a client, the consumer's name, patterns and a handler; give all four");
  }
  for (const [option, most] of Object.entries(MAXIMA)) {
    const value = options[option as keyof typeof MAXIMA] ?? 1;
    if (!isWholeNumber(value) || value < 1 || value > most) {
      throw badRequest(`${option} is ${value}; use a whole number from 1 to ${most}, or leave it out`);
    }
  }
  const request = {
    type: "CONSUME",
    name,
    streams: [patterns].flat(),
    from: options.from,
    ...afterFields(parseCursor(options.after, badRequest)),
    partitions: options.partitions,
    max_attempts: options.maxAttempts,
  };
  internals.checkFrame(request);
  throwIfAborted(options.signal);
  return new Worker(internals, request, handler as Handler, options as ConsumeOptions).run();
}
