import { useEffect } from "react";
import type { Client, Patterns } from "./client.js";
import { isErasedBy } from "./erasure.js";
import { badRequest, GaplessError, hasCode } from "./errors.js";
import { type Provided, type StateAndCause, useKey, useProvided } from "./react-client.js";
import { useCommitted, useKeyedState, usePerKey } from "./react-state.js";
import type { Subscription } from "./subscription.js";
import type { AccessChange, Cursor, Erasure, GaplessEvent, SubscribeOptions } from "./types.js";

/** The start is read once for each set of patterns. The callbacks are those of the last render. */
export type SubscriptionOptions = Omit<SubscribeOptions, "signal">;

export interface EventsOptions extends SubscriptionOptions {
  /** How many of the newest events to hold; the default is 1,000. */
  keep?: number | undefined;
}

interface Listener<Data> {
  options: SubscriptionOptions;
  onEvent(event: GaplessEvent<Data>): unknown;
}

/**
 * How far a component has read. React may stop an effect and start it again while it keeps the component's state, as
 * StrictMode, Activity and hot reloading do. The next subscription then goes on from here, and repeats nothing.
 */
interface Progress {
  cursor?: Cursor;
  /** The subscription that the cursor is from. */
  source?: Pick<Subscription, "firstReplay">;
}

async function read<Data>(
  client: Client,
  tokenSwap: Provided["tokenSwap"],
  patterns: Patterns,
  progress: Progress,
  listener: { readonly current: Listener<Data> },
  report: (status: StateAndCause) => void,
  signal: AbortSignal,
): Promise<void> {
  const { options } = listener.current;
  const onEphemeralLoss = () => listener.current.options.onEphemeralLoss?.();
  const onCheckpoint = (cursor: Cursor) => {
    if (signal.aborted) return;
    progress.cursor = cursor;
    progress.source = subscription;
    return listener.current.options.onCheckpoint?.(cursor);
  };
  const onErased = (erasure: Erasure) => listener.current.options.onErased?.(erasure);
  const onSkipped = (through: Cursor) => listener.current.options.onSkipped?.(through);
  const onAccess = (change: AccessChange) => listener.current.options.onAccess?.(change);
  const resume = progress.cursor && { after: progress.cursor, firstReplay: progress.source?.firstReplay };
  const callbacks = { onCheckpoint, onEphemeralLoss, onErased, onSkipped, onAccess };
  const subscribe = () => client.subscribe<Data>(patterns, { ...options, ...resume, ...callbacks, signal });
  const subscription: Subscription<Data> = await subscribe().catch((error: Error) => {
    // Patterns may come in one render with the token that allows them, and a child's effect runs before its provider's.
    if (tokenSwap.current && hasCode(error, "forbidden")) return tokenSwap.current.then(subscribe);
    throw error;
  });
  const removeListener = subscription.onState((state, cause) => report({ state, cause }));
  try {
    report({ state: subscription.state, cause: subscription.cause });
    if (progress.cursor) onEphemeralLoss();
    for await (const event of subscription) {
      if (signal.aborted) return;
      progress.cursor = subscription.cursor;
      await listener.current.onEvent(event);
    }
    report({ state: "closed", cause: undefined });
  } finally {
    removeListener();
    subscription.close();
  }
}

const CONNECTING: StateAndCause = { state: "connecting", cause: undefined };

/**
 * Calls `onEvent` with each event once, in order, and awaits it. Without patterns it does not subscribe.
 * Returns the subscription's state, which is `closed` with a cause if it cannot go on.
 */
export function useSubscription<Data = unknown>(
  patterns: Patterns | null | undefined,
  onEvent: (event: GaplessEvent<Data>) => unknown,
  options: SubscriptionOptions = {},
): StateAndCause {
  if (typeof onEvent !== "function") {
    throw badRequest("useSubscription takes patterns, a function and options; for a list of events, call useEvents");
  }
  const { client, failure, tokenSwap } = useProvided();
  const key = useKey(patterns);
  const progress = usePerKey<Progress>(key, {});
  const [status, setStatus] = useKeyedState(key, CONNECTING);
  const committed = useCommitted({ patterns, options, onEvent, setStatus });

  useEffect(() => {
    const { patterns, setStatus } = committed.current;
    if (!client || patterns === null || patterns === undefined) return;
    const lifetime = new AbortController();
    const report = (status: StateAndCause) => lifetime.signal.aborted || setStatus(() => status);
    read(client, tokenSwap, patterns, progress, committed, report, lifetime.signal).catch((cause: Error) => {
      if (lifetime.signal.aborted) return;
      report({ state: "closed", cause });
      // A fault in the application's own callback also belongs in its console and its error reports.
      if (!(cause instanceof GaplessError)) throw cause;
    });
    return () => {
      lifetime.abort();
      setStatus(() => CONNECTING);
    };
  }, [client, tokenSwap, progress, committed]);

  return failure || patterns === null || patterns === undefined ? { state: "closed", cause: failure } : status;
}

/** Returns a subscription's newest events, oldest first and without the erased, with its state. Other patterns start a new list. */
export function useEvents<Data = unknown>(
  patterns: Patterns | null | undefined,
  { keep = 1000, ...options }: EventsOptions = {},
): StateAndCause & { events: readonly GaplessEvent<Data>[] } {
  if (!(keep >= 1)) throw badRequest(`keep is ${keep}; use a number from 1 up`);
  const [events, setEvents] = useKeyedState<readonly GaplessEvent<Data>[]>(useKey(patterns), []);
  const add = (event: GaplessEvent<Data>) => setEvents((held) => [...held, event].slice(-keep));
  const onErased = (erasure: Erasure) => {
    setEvents((held) => held.filter((event) => !isErasedBy(event, erasure)));
    return options.onErased?.(erasure);
  };
  return { ...useSubscription(patterns, add, { ...options, onErased }), events };
}
