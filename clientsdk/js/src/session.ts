import { abort, onAbort, throwIfAborted, unlessAborted } from "./abort.js";
import type { Address } from "./address.js";
import { type Connection, Dialer } from "./dialer.js";
import { badRequest, closed, connectionFailed, hasCode } from "./errors.js";
import type { Feed, Host } from "./feed.js";
import type { Link } from "./link.js";
import { watchPage } from "./page.js";
import { Requests } from "./requests.js";
import { Status } from "./status.js";
import { LASTED_MS, now, reconnectDelay, refusedTokenDelay, sleep } from "./timing.js";
import { keepFresh } from "./token.js";
import type { ClientOptions, Stats } from "./types.js";
import { type Frame, isAnswer } from "./wire.js";

function size(name: string, bytes: number): number {
  if (Number.isFinite(bytes) && bytes > 0) return bytes;
  throw badRequest(`${name} is ${bytes}; use a positive number of bytes`);
}

/** A Session keeps a connection, and carries requests and subscriptions from each to the next. */
export class Session extends Status implements Host {
  link: Link | undefined;
  syncs = false;
  readonly bufferBytes: number;
  readonly requests: Requests;
  readonly feeds = new Set<Feed>();
  readonly routes = new Map<number, Feed>();
  readonly stats: Stats = { events: 0, signals: 0, dropped: 0, overflows: 0, repairs: 0, reconnects: 0 };

  readonly #dialer: Dialer;
  readonly #token: ClientOptions["token"];
  readonly #life = new AbortController();
  /** Cuts the wait before a reconnect short. */
  #hurry = new AbortController();
  #refreshFailure: Error | undefined;
  /** Replaces the token of the current connection. */
  #refresh: (() => Promise<void>) | undefined;
  /** Set during a batch of changes, so that only the state after it is announced. */
  #batching = false;
  #stale = false;

  constructor(address: Address, options: ClientOptions) {
    super();
    this.bufferBytes = size("bufferBytes", options.bufferBytes ?? 8 << 20);
    this.requests = new Requests(size("queueBytes", options.queueBytes ?? 64 << 20));
    this.#dialer = new Dialer(address, options);
    this.#token = options.token;
    onAbort(
      this.#life.signal,
      onAbort(options.signal, () => this.end()),
    );
  }

  /** Makes the first connection, or with `keepTrying` only starts to. */
  async open(keepTrying: boolean | undefined): Promise<void> {
    const { signal } = this.#life;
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
    const wake = () => (this.link ? this.link.check() : this.#hurry.abort());
    watchPage(signal, wake, (why) => this.link?.fail(connectionFailed(why)));
  }

  #dial(): Promise<Connection | Error> {
    return this.#dialer.dial(this.#life.signal).catch((error: Error) => error);
  }

  async #run(first: Connection | Error): Promise<void> {
    let outcome = first;
    let hasConnected = false;
    for (let failures = 0; ; failures++) {
      if (!(outcome instanceof Error)) {
        if (hasConnected) this.stats.reconnects++;
        hasConnected = true;
        const began = now();
        outcome = await this.#serve(outcome);
        if (now() - began >= LASTED_MS) failures = 0;
      }
      const refused = hasCode(outcome, "unauthorized");
      if (refused && typeof this.#token !== "function") this.end(outcome);
      if (this.#life.signal.aborted) return;
      this.#detach(outcome);
      const delay = refused ? refusedTokenDelay(failures) : reconnectDelay(failures);
      await sleep(this.#dialer.embargoMs + delay, this.#hurry.signal);
      // A page that wakes during this attempt may have spoilt it by sleeping, so the next is hurried.
      this.#hurry = new AbortController();
      outcome = await this.#dial();
    }
  }

  /** Resolves with the cause of the connection's end. */
  #serve({ link, welcome }: Connection): Promise<Error> {
    if (link.ended.aborted) return Promise.resolve(link.ended.reason);
    this.link = link;
    this.#hurry = new AbortController();
    this.syncs = welcome.features?.includes("sync") ?? false;
    this.#refreshFailure = undefined;
    link.onFrames = (frames, bytesEach) => this.#batch(() => this.#dispatch(link, frames, bytesEach));
    link.onBeat = () => {
      for (const feed of this.feeds) feed.checkAnswered();
    };
    this.#batch(() => {
      // The relay holds a SUBSCRIBE behind earlier publishes. One that resumes need not wait, but one that starts must.
      for (const feed of this.feeds) if (feed.started) feed.resume();
      this.requests.attach(link, welcome);
      for (const feed of this.feeds) feed.proceed();
      this.#stale = true;
    });
    if (typeof this.#token === "function") {
      const authenticate = (token?: string) => this.requests.submit("auth", { type: "AUTH", token });
      this.#refresh = keepFresh(this.#token, link, authenticate, (failure) => {
        this.#refreshFailure = failure;
        this.#reckon();
      });
    }
    return new Promise((resolve) => onAbort(link.ended, resolve));
  }

  async refreshToken(signal: AbortSignal | undefined): Promise<void> {
    if (typeof this.#token !== "function") {
      throw badRequest("there is no function to get a token from; give one as the option token");
    }
    const link = await this.#connected(signal);
    try {
      await unlessAborted(signal, this.#refresh?.());
    } catch (error) {
      if (!link.ended.aborted) throw error;
      // The next connection gets a token of its own. This is also how a tab with new rights leaves a shared socket.
      await this.#connected(signal);
    }
  }

  /** Waits for a connection, without sitting out the backoff. */
  async #connected(signal: AbortSignal | undefined): Promise<Link> {
    if (!this.link || this.link.ended.aborted) this.#hurry.abort();
    for (;;) {
      throwIfAborted(signal);
      throwIfAborted(this.#life.signal);
      if (this.link && !this.link.ended.aborted) return this.link;
      let forget = () => {};
      const changed = new Promise((resolve) => {
        forget = this.onState(resolve);
      });
      await unlessAborted(signal, changed).finally(forget);
    }
  }

  #dispatch(link: Link, frames: Frame[], bytesEach: number): void {
    const paused: Feed[] = [];
    // An average would let one subscription's large events hide among another's small ones.
    const mixed = new Set(frames.map((frame) => "sub" in frame && frame.sub)).size > 1;
    for (const frame of frames) {
      if (link.ended.aborted) return;
      if (isAnswer(frame)) {
        this.requests.answer(frame);
      } else if ("sub" in frame) {
        const feed = this.routes.get(frame.sub);
        feed?.handle(frame, mixed ? JSON.stringify(frame).length : bytesEach);
        if (feed && frame.type === "SYNC_REQUIRED") paused.push(feed);
      }
    }
    // Nothing in this message can be the answer to a SYNC, so none is sent before its end.
    for (const feed of paused) feed.proceed();
    this.requests.pump();
  }

  #detach(cause: Error): void {
    this.link = undefined;
    this.requests.detach();
    for (const feed of this.feeds) feed.disconnect();
    this.announce("connecting", cause);
  }

  /** Without a cause, the application closed it. */
  end(cause?: Error): void {
    if (this.state === "closed") return;
    const failure = cause ?? closed();
    this.link = undefined;
    abort(this.#life, failure);
    this.#hurry.abort();
    this.requests.end(failure);
    for (const feed of this.feeds) feed.end(cause);
    this.announce("closed", cause);
  }

  nextRef(): number {
    return this.requests.nextRef();
  }

  stateChanged(feed: Feed): void {
    if (feed.state === "closed") this.feeds.delete(feed);
    this.#stale = true;
    if (!this.#batching) this.#reckon();
  }

  #batch(changes: () => void): void {
    this.#batching = true;
    changes();
    this.#batching = false;
    if (this.#stale) this.#reckon();
  }

  /** While connected, the state is the worst among the subscriptions. */
  #reckon(): void {
    this.#stale = false;
    if (!this.link) return;
    const feeds = [...this.feeds];
    const cause = this.#refreshFailure ?? feeds.find((feed) => feed.state === "degraded")?.cause;
    const state = cause ? "degraded" : feeds.some((feed) => feed.state === "repairing") ? "repairing" : "live";
    if (state !== this.state) this.announce(state, cause);
  }
}
