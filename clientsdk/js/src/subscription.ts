import { onAbort, throwIfAborted, unlessAborted } from "./abort.js";
import { badRequest, closed } from "./errors.js";
import type { Feed } from "./feed.js";
import type { Stateful } from "./status.js";
import type { Cursor, GaplessEvent, SubscribeOptions } from "./types.js";
import { formatCursor, type Position } from "./wire.js";

/**
 * Yields every matching durable event once, in order, or throws an error that says why it cannot.
 * Leaving the loop keeps the subscription, and the next loop goes on from there.
 */
export interface Subscription<Data = unknown> extends Stateful, AsyncIterable<GaplessEvent<Data>> {
  /** The position taken so far, including the event in hand. */
  readonly cursor: Cursor;
  /** How many events can be taken without waiting. */
  readonly buffered: number;
  /** The same as looping over the subscription, with a signal that ends this loop alone. The next may start at once. */
  events(options?: { signal?: AbortSignal | undefined }): AsyncGenerator<GaplessEvent<Data>, void>;
  /** Ends the subscription and its loop, and discards the events that were not taken. */
  close(): void;
}

/** Resolves once the feed's start is fixed. */
export function follow<Data>(feed: Feed, options: SubscribeOptions): Promise<Subscription<Data>> {
  return new Promise((resolve, reject) => {
    feed.wake = () => {
      feed.wake = () => {};
      if (feed.started) resolve(subscriptionOf(feed, options));
      else reject(feed.cause ?? closed());
    };
    const forget = onAbort(options.signal, () => feed.end());
    feed.onState((state) => state === "closed" && forget());
    feed.proceed();
  });
}

// Closures, because a class's private fields cannot be reached through a proxy such as Vue's `ref` makes.
function subscriptionOf<Data>(feed: Feed, options: SubscribeOptions): Subscription<Data> {
  let taken = feed.received;
  let saved: Position | undefined;
  /** The last checkpoint, which a loop that was replaced may have left running. */
  let saving: Promise<unknown> | undefined;
  /** The loop that may take events. One that was aborted gives way, although it may not have unwound yet. */
  let current: { signal: AbortSignal | undefined } | undefined;

  async function checkpoint(position: Position): Promise<void> {
    await options.onCheckpoint?.(formatCursor(position));
    saved = position;
  }

  async function* events({ signal }: { signal?: AbortSignal | undefined } = {}) {
    if (current && !current.signal?.aborted) {
      throwIfAborted(signal);
      throw badRequest("another loop reads this subscription; use one loop, or subscribe twice");
    }
    const loop = { signal };
    current = loop;
    feed.wake();
    const forget = onAbort(signal, () => feed.wake());
    try {
      if (saving) await unlessAborted(signal, saving);
      for (;;) {
        if (options.onCheckpoint && saved !== taken && current === loop) {
          const done = checkpoint(taken);
          saving = done.catch(() => {});
          await done;
        }
        throwIfAborted(signal);
        throwIfAborted(options.signal);
        const item = feed.inbox.take();
        if (item) {
          taken = item.position;
          feed.proceed();
          if (item.loss) options.onEphemeralLoss?.();
          if (item.event) yield item.event as GaplessEvent<Data>;
        } else if (feed.state !== "closed") {
          await new Promise<void>((resolve) => {
            feed.wake = resolve;
          });
        } else if (feed.cause) throw feed.cause;
        else return;
      }
    } finally {
      forget();
      if (current === loop) current = undefined;
    }
  }

  return {
    get state() {
      return feed.state;
    },
    get cause() {
      return feed.cause;
    },
    get cursor() {
      return formatCursor(taken);
    },
    get buffered() {
      return feed.inbox.events;
    },
    onState: feed.onState,
    events,
    [Symbol.asyncIterator]: () => events(),
    close: () => feed.end(),
  };
}
