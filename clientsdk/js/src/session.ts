import { abort, onAbort, throwIfAborted, unlessAborted } from "./abort.js";
import type { Address } from "./address.js";
import type { Connection } from "./connection.js";
import { type Dialed, Dialer } from "./dialer.js";
import { badRequest, closed, connectionFailed, hasCode } from "./errors.js";
import type { Extension } from "./internals.js";
import { watchPage } from "./page.js";
import { Requests } from "./requests.js";
import { Status } from "./status.js";
import type { Host, SubscriptionState } from "./subscription-state.js";
import { LAG_INTERVAL_MS, now, reconnectDelay, refusedTokenDelay, STABLE_AFTER_MS } from "./timing.js";
import { autoRefresh } from "./token.js";
import type { ClientOptions, Stats } from "./types.js";
import { sleep } from "./wait.js";
import { type Frame, isAnswer } from "./wire.js";

function size(name: string, bytes: number): number {
  if (Number.isFinite(bytes) && bytes > 0) return bytes;
  throw badRequest(`${name} is ${bytes}; use a positive number of bytes`);
}

/**
 * A Session keeps a connection to the relay, and reconnects when it is lost.
 *
 * Requests and subscriptions belong to the session and not to a connection, so they outlast a reconnect: what is
 * unanswered is sent again in order, and each subscription resumes from the last event that it received.
 */
export class Session extends Status implements Host {
  connection: Connection | undefined;
  lastReplayActivity = 0;
  readonly bufferBytes: number;
  readonly requests: Requests;
  readonly subscriptions = new Set<SubscriptionState>();
  readonly routes = new Map<number, SubscriptionState>();
  readonly extensions = new Set<Extension>();
  readonly stats: Stats = { events: 0, signals: 0, dropped: 0, overflows: 0, repairs: 0, reconnects: 0 };

  readonly #dialer: Dialer;
  readonly #token: ClientOptions["token"];
  readonly #lifetime = new AbortController();
  /** Aborting it ends the backoff before a reconnect. */
  #reconnectNow = new AbortController();
  #refreshFailure: Error | undefined;
  /** Replaces the token of the current connection. */
  #refresh: (() => Promise<void>) | undefined;
  /** Set during a batch of changes, so that only the state after it is announced. */
  #batching = false;
  #stateDirty = false;

  constructor(address: Address, options: ClientOptions) {
    super();
    this.bufferBytes = size("bufferBytes", options.bufferBytes ?? 8 << 20);
    this.requests = new Requests(size("queueBytes", options.queueBytes ?? 64 << 20));
    this.#dialer = new Dialer(address, options);
    this.#token = options.token;
    const removeListener = onAbort(options.signal, () => this.end());
    onAbort(this.#lifetime.signal, removeListener);
  }

  /** Makes the first connection, or with `keepTrying` only starts to. */
  async open(keepTrying: boolean | undefined): Promise<void> {
    const { signal } = this.#lifetime;
    throwIfAborted(signal);
    if (keepTrying) {
      void this.#dial().then((first) => this.#run(first));
    } else {
      const first = await this.#dial();
      if (first instanceof Error) {
        this.end();
        throw first;
      }
      void this.#run(first);
    }
    const wake = () => (this.connection ? this.connection.check() : this.skipBackoff());
    watchPage(signal, wake, (why) => this.connection?.fail(connectionFailed(why)));
  }

  skipBackoff(): void {
    this.#reconnectNow.abort();
  }

  #dial(): Promise<Dialed | Error> {
    return this.#dialer.dial(this.#lifetime.signal).catch((error: Error) => error);
  }

  async #run(first: Dialed | Error): Promise<void> {
    let outcome = first;
    let hasConnected = false;
    for (let failures = 0; ; failures++) {
      if (!(outcome instanceof Error)) {
        if (hasConnected) this.stats.reconnects++;
        hasConnected = true;
        const began = now();
        outcome = await this.#serve(outcome);
        if (now() - began >= STABLE_AFTER_MS) failures = 0;
      }
      const refused = hasCode(outcome, "unauthorized");
      if (refused && typeof this.#token !== "function") this.end(outcome);
      if (this.#lifetime.signal.aborted) return;
      this.#detach(outcome);
      const delay = refused ? refusedTokenDelay(failures) : reconnectDelay(failures);
      await sleep(this.#dialer.retryAfterMs + delay, this.#reconnectNow.signal);
      // If the page wakes during this attempt, its sleep may be why the attempt fails. The next then has no backoff.
      this.#reconnectNow = new AbortController();
      outcome = await this.#dial();
    }
  }

  /** Resolves with the cause of the connection's end. */
  #serve({ connection, welcome }: Dialed): Promise<Error> {
    if (connection.ended.aborted) return Promise.resolve(connection.ended.reason);
    this.connection = connection;
    this.#reconnectNow = new AbortController();
    this.#refreshFailure = undefined;
    connection.onFrames = (frames, bytesEach) => this.#batch(() => this.#dispatch(connection, frames, bytesEach));
    this.#batch(() => {
      // The relay holds a SUBSCRIBE behind earlier publishes. One that resumes need not wait, but a new one must.
      for (const subscription of this.subscriptions) if (subscription.started) subscription.resume();
      this.requests.attach(connection, welcome);
      for (const subscription of this.subscriptions) subscription.sendDueRequest();
      for (const extension of this.extensions) extension.onConnect?.();
      this.#stateDirty = true;
    });
    if (typeof this.#token === "function") {
      const authenticate = (token?: string) => this.requests.submit("auth", { type: "AUTH", token });
      this.#refresh = autoRefresh(this.#token, connection, authenticate, (failure) => {
        this.#refreshFailure = failure;
        this.#updateState();
      });
    }
    if (connection.offers("lag")) {
      const timer = setInterval(() => {
        for (const subscription of this.subscriptions) subscription.reportLag();
      }, LAG_INTERVAL_MS);
      onAbort(connection.ended, () => clearInterval(timer));
    }
    return new Promise((resolve) => onAbort(connection.ended, resolve));
  }

  async refreshToken(signal: AbortSignal | undefined): Promise<void> {
    if (typeof this.#token !== "function") {
      throw badRequest("there is no function to get a token from; give one as the option token");
    }
    const connection = await this.#connected(signal);
    try {
      await unlessAborted(signal, this.#refresh?.());
    } catch (error) {
      if (!connection.ended.aborted) throw error;
      // The next connection gets a token of its own. This is also how a tab with new rights leaves a shared socket.
      await this.#connected(signal);
    }
  }

  /** Waits for a connection, and skips the backoff if there is none. */
  async #connected(signal: AbortSignal | undefined): Promise<Connection> {
    if (!this.connection || this.connection.ended.aborted) this.skipBackoff();
    for (;;) {
      throwIfAborted(signal);
      throwIfAborted(this.#lifetime.signal);
      if (this.connection && !this.connection.ended.aborted) return this.connection;
      let removeListener = () => {};
      const changed = new Promise((resolve) => {
        removeListener = this.onState(resolve);
      });
      await unlessAborted(signal, changed).finally(removeListener);
    }
  }

  #dispatch(connection: Connection, frames: Frame[], bytesEach: number): void {
    const paused: SubscriptionState[] = [];
    // An average would let one subscription's large events hide among another's small ones.
    const mixed = new Set(frames.map((frame) => "sub" in frame && frame.sub)).size > 1;
    for (const frame of frames) {
      if (connection.ended.aborted) return;
      if (isAnswer(frame)) {
        this.requests.answer(frame);
      } else if ("sub" in frame && this.routes.has(frame.sub)) {
        const subscription = this.routes.get(frame.sub);
        subscription?.handle(frame, mixed ? JSON.stringify(frame).length : bytesEach);
        if (subscription && frame.type === "SYNC_REQUIRED") paused.push(subscription);
      } else if (frame.type === "HEARTBEAT") {
        // It came after all that the relay had sent, so a slow network does not pass for a silent replay.
        for (const subscription of this.subscriptions) subscription.checkTimeout();
      } else {
        for (const extension of this.extensions) extension.onFrame?.(frame);
      }
    }
    // Nothing in this message can be the answer to a SYNC, so none is sent before its end.
    for (const subscription of paused) subscription.sendDueRequest();
    this.requests.flush();
  }

  #detach(cause: Error): void {
    this.connection = undefined;
    this.requests.detach();
    for (const subscription of this.subscriptions) subscription.disconnect();
    for (const extension of this.extensions) extension.onDisconnect?.(cause);
    this.announce("connecting", cause);
  }

  /** Without a cause, the application closed it. */
  end(cause?: Error): void {
    if (this.state === "closed") return;
    const failure = cause ?? closed();
    const extended = this.extensions.size > 0;
    for (const extension of this.extensions) extension.onClose?.(failure);
    if (extended) this.connection?.flush();
    this.connection = undefined;
    abort(this.#lifetime, failure);
    this.skipBackoff();
    this.requests.end(failure);
    for (const subscription of this.subscriptions) subscription.end(cause);
    this.announce("closed", cause);
  }

  nextRef(): number {
    return this.requests.nextRef();
  }

  stateChanged(subscription: SubscriptionState): void {
    if (subscription.state === "closed") this.subscriptions.delete(subscription);
    this.#stateDirty = true;
    if (!this.#batching) this.#updateState();
  }

  #batch(changes: () => void): void {
    this.#batching = true;
    changes();
    this.#batching = false;
    if (this.#stateDirty) this.#updateState();
  }

  /** While connected, the state is the worst among the subscriptions. */
  #updateState(): void {
    this.#stateDirty = false;
    if (!this.connection) return;
    const subscriptions = [...this.subscriptions];
    const cause =
      this.#refreshFailure ?? subscriptions.find((subscription) => subscription.state === "degraded")?.cause;
    const state = cause
      ? "degraded"
      : subscriptions.some((subscription) => subscription.state === "repairing")
        ? "repairing"
        : "live";
    if (state !== this.state) this.announce(state, cause);
  }
}
