/** A position in the log, such as `"42-1798178400123456"`. Save it as it is. */
export type Cursor = string;

export interface GaplessEvent<Data = unknown> {
  /** The event's place in the log, or negative for an ephemeral event. */
  id: number;
  /** Microseconds since the Unix epoch. */
  ts: number;
  stream: string;
  data: Data;
  /** The subject of the publisher's token. */
  from?: string;
  /** Set on the event that ended its stream. */
  final?: boolean;
}

/** The notice that an erase leaves in a stream. It has a place of its own in the log, and `ids` or `through`. */
export interface Erasure {
  id: number;
  ts: number;
  stream: string;
  /** The events that were erased. */
  ids?: number[];
  /** All of the stream's events up to this id were erased. */
  through?: number;
}

/**
 * Which patterns a subscription with `allowed` now takes. To keep the whole set, empty it if `reset` is set, delete
 * `removed`, and add `added`.
 */
export interface AccessChange {
  /** Where in the log it takes effect. It does not move the cursor. */
  id: number;
  ts: number;
  added: string[];
  removed: string[];
  /** `added` is the whole set, as at the start and after each resume or repair. */
  reset?: boolean;
}

/** What the client needs of a WebSocket. The browser's and that of the `ws` package both fit. */
export interface Socket {
  send(text: string): void;
  close(code?: number): void;
  addEventListener(type: "open" | "error", listener: (event: object) => void): void;
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  addEventListener(type: "close", listener: (event: { code: number; reason: string }) => void): void;
}

export type SocketClass = new (url: string) => Socket;

export interface ClientOptions {
  /** A fixed token, or a callback that is called for each connection and halfway to a JWT's expiry. */
  token?: string | ((signal: AbortSignal) => string | Promise<string>) | undefined;
  /** The default is the global one, which Node has from version 22. */
  WebSocket?: SocketClass | undefined;
  /** From 100 to 60,000; the default is 25,000. Six silent intervals bring a reconnect. */
  heartbeatMs?: number | undefined;
  /** Events that one subscription holds for its loop; the default is 8 MiB. Past it, they wait on the relay. */
  bufferBytes?: number | undefined;
  /** Requests that wait to be sent; the default is 64 MiB. Past it, they fail with `too_many`. */
  queueBytes?: number | undefined;
  /** Makes `connect` resolve at once, and the first connection be retried like any other. */
  keepTrying?: boolean | undefined;
  /** Closes the client. */
  signal?: AbortSignal | undefined;
}

export interface PublishOptions {
  /** Stores the event only once for this stream and key, however many pages publish it. */
  key?: string | undefined;
  /** Delivers the event at most once, to those subscribed now, and does not store it. It waits 2 s for a connection. */
  ephemeral?: boolean | undefined;
  /**
   * Stores the event only if the newest kept event of its stream has this id, or for 0, if there is none. Otherwise it
   * fails with `conflict`, and the error has that event's id as `newest`. Only `undefined` means no condition.
   */
  expect?: number | undefined;
  /** Ends the stream with this event. While it is kept, later durable publishes fail with `stream_ended`. */
  final?: boolean | undefined;
  /** Stops trying. The event may or may not be stored. */
  signal?: AbortSignal | undefined;
}

export interface Receipt {
  id: number;
  ts: number;
  /** Your key was already stored, perhaps by this very publish before a reconnect. */
  duplicate: boolean;
}

/** The first of `after`, `since`, `last` and `from` that is given sets the start. */
export interface SubscribeOptions {
  /** A cursor, or an event's id. */
  after?: Cursor | number | null | undefined;
  /** Starts with the first event at or after this time. A number is in microseconds, as an event's `ts` is. */
  since?: Date | number | null | undefined;
  /** Starts with this many of the newest events, at most 1,000. */
  last?: number | undefined;
  from?: "now" | "earliest" | undefined;
  /**
   * Every replay leaves out each event that a newer one of its stream has replaced. Live events all come. With no other
   * start, it begins with what is kept. It does not go with `last`.
   */
  latest?: boolean | undefined;
  /** Takes what the subject may read within the patterns, in place of `forbidden`, and follows those rights. */
  allowed?: boolean | undefined;
  /** Carries on where retention has removed a match, which is otherwise `cursor_expired`. */
  skipRemoved?: boolean | undefined;
  /** With `after`, what the subscription's `firstReplay` was when that cursor was saved. */
  firstReplay?: boolean | undefined;
  /** The loop calls and awaits it with each notice of an erase, in order with the events. */
  onErased?: ((erasure: Erasure) => unknown) | undefined;
  /** The loop calls and awaits it before it passes events that retention removed. They lie up to `through`. */
  onSkipped?: ((through: Cursor) => unknown) | undefined;
  /** With `allowed`, the loop calls and awaits it with each change of access, in order with the events. */
  onAccess?: ((change: AccessChange) => unknown) | undefined;
  /** The loop calls and awaits it with each cursor worth saving. */
  onCheckpoint?: ((cursor: Cursor) => unknown) | undefined;
  /** The loop calls it where ephemeral events may have been lost. */
  onEphemeralLoss?: (() => void) | undefined;
  /** Ends the subscription, whose loop throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** `after` and `before` are exclusive. */
export interface HistoryOptions {
  after?: Cursor | number | null | undefined;
  /** Without `after`, starts with the first event at or after this time. A number is in microseconds. */
  since?: Date | number | null | undefined;
  before?: Cursor | number | null | undefined;
  reverse?: boolean | undefined;
  /** Leaves out each event that a newer one of its stream has replaced. It does not go with `before` or `reverse`. */
  latest?: boolean | undefined;
  /** Takes what the subject may read within the patterns, in place of `forbidden`. */
  allowed?: boolean | undefined;
  /** Events in one page, at most 1,000. */
  limit?: number | undefined;
  /** Reads on where retention has removed a match after `after`, which is otherwise `cursor_expired`. */
  skipRemoved?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

export interface HistoryEventsOptions extends HistoryOptions {
  /** Called and awaited with each notice of an erase, in order with the events. */
  onErased?: ((erasure: Erasure) => unknown) | undefined;
  /** Called and awaited before each page from which retention may have removed matches. */
  onSkipped?: (() => unknown) | undefined;
}

export interface Page<Data = unknown> {
  /** May be short or empty although `more` is set. */
  events: GaplessEvent<Data>[];
  more: boolean;
  /** Pass it as `after`, or as `before` when in reverse. */
  next: Cursor;
  /** The notices of erases within the page, if there are any. */
  erased?: Erasure[];
  /** Set if retention may have removed matches. */
  skipped?: boolean;
}

/** Counts over a client's life. */
export interface Stats {
  /** Events received, without duplicates. */
  events: number;
  /** Gaps that the relay signalled, durable or ephemeral. */
  signals: number;
  /** Frames that those signals reported dropped. */
  dropped: number;
  /** Times that a subscription outgrew `bufferBytes`. */
  overflows: number;
  /** Times that a subscription became live again after a gap, an overflow or a reconnect. */
  repairs: number;
  reconnects: number;
}
