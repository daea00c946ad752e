import { onAbort, throwIfAborted, unlessAborted } from "./abort.js";
import { badRequest, closed } from "./errors.js";
import type { Item } from "./inbox.js";
import type { Stateful } from "./status.js";
import type { SubscriptionState } from "./subscription-state.js";
import type { Cursor, GaplessEvent, SubscribeOptions } from "./types.js";
import { formatCursor, type Position } from "./wire.js";

/**
 * Yields every matching durable event once, in order, or throws an error that says why it cannot.
 * Leaving the loop keeps the subscription, and the next loop goes on from there.
 */
export interface Subscription<Data = unknown> extends Stateful, AsyncIterable<GaplessEvent<Data>> {
  /** The position taken so far, including the event in hand. */
  readonly cursor: Cursor;
  /**
   * True from a start with `last`, `latest` or `from: "earliest"` until the cursor is where it first went live. So long,
   * it skips what retention removes. Save it with the cursor, and pass it as the option `firstReplay`.
   */
  readonly firstReplay: boolean;
  /** How many events can be taken without waiting. */
  readonly buffered: number;
  /** The same as looping over the subscription, with a signal that ends this loop alone. The next may start at once. */
  events(options?: { signal?: AbortSignal | undefined }): AsyncGenerator<GaplessEvent<Data>, void>;
  /** Ends the subscription and its loop, and discards the events that were not taken. */
  close(): void;
}

/** Resolves once the subscription's start is fixed. */
export function startSubscription<Data>(
  subscription: SubscriptionState,
  options: SubscribeOptions,
): Promise<Subscription<Data>> {
  return new Promise((resolve, reject) => {
    subscription.wake = () => {
      subscription.wake = () => {};
      if (subscription.started) resolve(publicSubscription(subscription, options));
      else reject(subscription.cause ?? closed());
    };
    const removeListener = onAbort(options.signal, () => subscription.end());
    subscription.onState((state) => state === "closed" && removeListener());
    subscription.sendDueRequest();
  });
}

// Closures, because a class's private fields cannot be reached through a proxy such as Vue's `ref` makes.
function publicSubscription<Data>(subscription: SubscriptionState, options: SubscribeOptions): Subscription<Data> {
  let taken = subscription.received;
  let saved: Position | undefined;
  let savedFirstReplay = false;
  /** The last call of a callback, which a loop that was replaced may have left running. */
  let calling: Promise<unknown> | undefined;
  /** The loop that may take events. One that was aborted may be replaced, although it may not have unwound yet. */
  let current: { signal: AbortSignal | undefined } | undefined;

  const inFirstReplay = () => taken.id < subscription.firstReplayEnd;
  const checkpointIsDue = () => options.onCheckpoint && (saved !== taken || savedFirstReplay !== inFirstReplay());

  function track(call: Promise<void>): Promise<void> {
    calling = call.catch(() => {});
    return call;
  }

  async function checkpoint(position: Position, firstReplay: boolean): Promise<void> {
    await options.onCheckpoint?.(formatCursor(position));
    saved = position;
    savedFirstReplay = firstReplay;
  }

  function take(): void {
    taken = subscription.inbox.take()?.position ?? taken;
    subscription.sendDueRequest();
  }

  /** A notice stays in the inbox until its callback has succeeded, so that the cursor never passes one that failed. */
  async function report({ erasure, skipped, access }: Item): Promise<void> {
    if (erasure) await options.onErased?.(erasure);
    if (skipped) await options.onSkipped?.(formatCursor(skipped));
    if (access) await options.onAccess?.(access);
    take();
  }

  async function* events({ signal }: { signal?: AbortSignal | undefined } = {}) {
    if (current && !current.signal?.aborted) {
      throwIfAborted(signal);
      throw badRequest("another loop reads this subscription; use one loop, or subscribe twice");
    }
    const loop = { signal };
    current = loop;
    subscription.wake();
    const removeListener = onAbort(signal, () => subscription.wake());
    try {
      if (calling) await unlessAborted(signal, calling);
      for (;;) {
        if (current === loop && checkpointIsDue()) await track(checkpoint(taken, inFirstReplay()));
        throwIfAborted(signal);
        throwIfAborted(options.signal);
        const item = subscription.inbox.first;
        if (item?.erasure || item?.skipped || item?.access) {
          await track(report(item));
        } else if (item) {
          take();
          if (item.loss) options.onEphemeralLoss?.();
          if (item.event) yield item.event as GaplessEvent<Data>;
        } else if (subscription.state !== "closed") {
          await new Promise<void>((resolve) => {
            subscription.wake = resolve;
          });
        } else if (subscription.cause) throw subscription.cause;
        else return;
      }
    } finally {
      removeListener();
      if (current === loop) current = undefined;
    }
  }

  return {
    get state() {
      return subscription.state;
    },
    get cause() {
      return subscription.cause;
    },
    get cursor() {
      return formatCursor(taken);
    },
    get firstReplay() {
      return inFirstReplay();
    },
    get buffered() {
      return subscription.inbox.events;
    },
    onState: subscription.onState,
    events,
    [Symbol.asyncIterator]: () => events(),
    close: () => subscription.end(),
  };
}
