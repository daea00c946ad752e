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
  /** Stops trying. The event may or may not be stored. */
  signal?: AbortSignal | undefined;
}

export interface Receipt {
  id: number;
  ts: number;
  /** Your key was already stored, perhaps by this very publish before a reconnect. */
  duplicate: boolean;
}

/** The first of `after`, `last` and `from` that is given sets the start. */
export interface SubscribeOptions {
  /** A cursor, or an event's id. */
  after?: Cursor | number | null | undefined;
  /** Starts with this many of the newest events, at most 1,000. */
  last?: number | undefined;
  from?: "now" | "earliest" | undefined;
  /** The loop calls and awaits it with each cursor worth saving. */
  onCheckpoint?: ((cursor: Cursor) => unknown) | undefined;
  /** The loop calls it where ephemeral events may have been lost. */
  onEphemeralLoss?: (() => void) | undefined;
  /** Ends the subscription, whose loop throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** Both bounds are exclusive. */
export interface HistoryOptions {
  after?: Cursor | number | null | undefined;
  before?: Cursor | number | null | undefined;
  reverse?: boolean | undefined;
  /** Events in one page, at most 1,000. */
  limit?: number | undefined;
  signal?: AbortSignal | undefined;
}

export interface Page<Data = unknown> {
  /** May be short or empty although `more` is set. */
  events: GaplessEvent<Data>[];
  more: boolean;
  /** Pass it as `after`, or as `before` when in reverse. */
  next: Cursor;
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
