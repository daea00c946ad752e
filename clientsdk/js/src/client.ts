import { throwIfAborted } from "./abort.js";
import type { Address } from "./address.js";
import { badRequest } from "./errors.js";
import { readEvents, readPage } from "./history.js";
import { INTERNALS, type Internals } from "./internals.js";
import { randomText } from "./random.js";
import { toJSON } from "./requests.js";
import { Session } from "./session.js";
import type { Stateful } from "./status.js";
import { type Subscription, startSubscription } from "./subscription.js";
import { SubscriptionState } from "./subscription-state.js";
import type {
  ClientOptions,
  GaplessEvent,
  HistoryEventsOptions,
  HistoryOptions,
  Page,
  PublishOptions,
  Receipt,
  Stats,
  SubscribeOptions,
} from "./types.js";
import { type Answer, errorIn, isWholeNumber, parseCursor, parseSince } from "./wire.js";

/** A stream's name, `"*"`, a prefix such as `"chat.*"`, or several of these. */
export type Patterns = string | readonly string[];

export interface Client extends Stateful {
  /** A copy of the counts so far. */
  readonly stats: Stats;
  /** Resolves after the commit, across any reconnects. Events are stored in the order of the calls, awaited or not. */
  publish(stream: string, data: unknown, options?: PublishOptions): Promise<Receipt>;
  /** Resolves once the start is fixed, so that nothing published afterwards is missed. */
  subscribe<Data = unknown>(patterns: Patterns, options?: SubscribeOptions): Promise<Subscription<Data>>;
  /** Reads one page of stored events. */
  history<Data = unknown>(patterns: Patterns, options?: HistoryOptions): Promise<Page<Data>>;
  /** Yields every stored event that is selected, page after page. */
  historyEvents<Data = unknown>(
    patterns: Patterns,
    options?: HistoryEventsOptions,
  ): AsyncGenerator<GaplessEvent<Data>, void>;
  /** Calls the token function now, and resolves once the relay has accepted the result. It waits for a connection. */
  refreshToken(options?: { signal?: AbortSignal | undefined }): Promise<void>;
  /** Ends every subscription. Unanswered publishes fail with `closed`, and may or may not be stored. */
  close(): void;
}

/**
 * Connects to a relay at `host:port`, an http, https, ws or wss URL, a path on the page's origin, or one of several.
 * Without `keepTrying`, it fails if no address gives a connection. The client reconnects by itself until it is closed.
 */
export async function connect(address: Address, options: ClientOptions = {}): Promise<Client> {
  const session = new Session(address, options);
  await session.open(options.keepTrying).catch(orAbort(options.signal));
  return clientOf(session);
}

const orAbort = (signal: AbortSignal | undefined) => (error: unknown) => {
  throwIfAborted(signal);
  throw error;
};

// Closures, because a class's private fields cannot be reached through a proxy such as Vue's `ref` makes.
function clientOf(session: Session): Client & { [INTERNALS]: Internals } {
  const { requests } = session;
  const keyPrefix = randomText();
  let published = 0;

  async function publish(
    stream: string,
    data: unknown,
    { key, ephemeral, expect, final, signal }: PublishOptions = {},
  ): Promise<Receipt> {
    if (key === "") throw badRequest("the key is empty; give it 1 to 255 bytes, or leave it out");
    if (expect !== undefined && !isWholeNumber(expect)) {
      throw badRequest(`expect is ${expect}; use the id of the stream's newest event, or 0 for an empty stream`);
    }
    const fields = {
      type: "PUBLISH",
      stream,
      ephemeral: ephemeral ? true : undefined,
      expect,
      final: final ? true : undefined,
      key: ephemeral ? key : (key ?? keyPrefix + (published++).toString(36)),
    };
    const kind = ephemeral ? "ephemeral" : "durable";
    const feature = final || expect !== undefined ? "state" : undefined;
    const answer = await requests.submit(kind, fields, { signal, feature, data: toJSON(data, "data") });
    const { id, ts, duplicate } = answer as Answer & { type: "OK" };
    return { id, ts, duplicate: Boolean(duplicate && key) };
  }

  async function subscribe<Data>(patterns: Patterns, options: SubscribeOptions = {}): Promise<Subscription<Data>> {
    if (typeof options !== "object") {
      throw badRequest(
        "subscribe takes patterns and options; put several patterns in an array, and read with for await",
      );
    }
    const streams = [patterns].flat();
    const { after, since, last, latest, from = latest ? "earliest" : undefined } = options;
    const start = { after: parseCursor(after), since: parseSince(since), last, from };
    // JSON would turn NaN and Infinity into null, which means "start now".
    if (!Number.isFinite(last ?? 0))
      throw badRequest('last must be a number from 0 to 1000; for all, use from: "earliest"');
    requests.encode({ streams, ...start });
    const subscription = new SubscriptionState(session, streams, start, options);
    session.subscriptions.add(subscription);
    return startSubscription<Data>(subscription, options).catch(orAbort(options.signal));
  }

  return {
    get state() {
      return session.state;
    },
    get cause() {
      return session.cause;
    },
    get stats() {
      return { ...session.stats };
    },
    onState: session.onState,
    publish,
    subscribe,
    history: (patterns, options) => readPage(requests, [patterns].flat(), options),
    historyEvents: (patterns, options) => readEvents(requests, [patterns].flat(), options),
    refreshToken: ({ signal } = {}) => session.refreshToken(signal),
    close: () => session.end(),
    [INTERNALS]: {
      submit: (...request) => requests.submit(...request),
      badRequest,
      errorIn,
      extensions: session.extensions,
      send: (frame) => session.connection?.send(frame),
      checkFrame: (frame) => requests.encode(frame),
      hasFeature: (feature) => session.connection?.offers(feature),
      probe: () => session.connection?.check(),
      nextNumber: () => session.nextRef(),
      reconnectNow: () => session.skipBackoff(),
    },
  };
}
