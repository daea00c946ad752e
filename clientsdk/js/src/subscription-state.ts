import type { Connection } from "./connection.js";
import { GaplessError, unsupported } from "./errors.js";
import { Inbox, type Item } from "./inbox.js";
import { type State, Status } from "./status.js";
import {
  LAG_TOLERANCE_MS,
  now,
  progressTimeout,
  repairDelay,
  replayTimeout,
  STABLE_AFTER_MS,
  type Timer,
  TURN_TIMEOUT_MS,
} from "./timing.js";
import type { Erasure, GaplessEvent, Stats, SubscribeOptions } from "./types.js";
import { afterFields, type Delivery, errorIn, newestFeature, type Position } from "./wire.js";

/** How many failed repairs in a row make a subscription degraded. */
const DEGRADED_AFTER = 3;
/** Roughly the memory that an event takes beyond its text. */
const EVENT_OVERHEAD = 128;

/** What a client shares with its subscriptions. */
export interface Host {
  connection: Connection | undefined;
  /** When any subscription that was not live last got a frame, or was retried. */
  lastReplayActivity: number;
  readonly routes: Map<number, SubscriptionState>;
  readonly bufferBytes: number;
  readonly stats: Stats;
  nextRef(): number;
  stateChanged(subscription: SubscriptionState): void;
}

export interface Start {
  after?: Position | undefined;
  since?: number | undefined;
  last?: number | undefined;
  from?: string | undefined;
}

/** Where it stands with the relay: a SUBSCRIBE is due while `unsubscribed`, and a SYNC while `paused`. */
type Phase = "unsubscribed" | "subscribing" | "replaying" | "live" | "paused";

const repairFailed = (message: string) => new GaplessError("repair_failed", message);

/**
 * The state machine of one subscription.
 *
 * All subscriptions share one socket, which a browser cannot stop reading, so a slow application cannot slow the relay
 * down. A subscription whose inbox is full unsubscribes instead, and subscribes again when the inbox is half empty.
 * A gap that the relay reports, and a reconnect, resume from the same position, `received`. Every matching durable
 * event up to it has been put in the inbox exactly once, and any repeat is dropped.
 */
export class SubscriptionState extends Status {
  inbox = new Inbox();
  started = false;
  received: Position = { id: 0, ts: 0 };
  /**
   * A start that asked for what is kept skips removed events up to here: for ever at first, and then up to where it
   * first went live. For any other start it is 0.
   */
  firstReplayEnd: number;
  /** Called when the start is fixed, the inbox grows or the subscription ends. */
  wake = () => {};

  readonly #skipRemoved: boolean | undefined;
  readonly #latest: true | undefined;
  readonly #allowed: true | undefined;
  /** The furthest skip that was put in the inbox. A replay that starts over reports it again. */
  #skippedThrough = 0;
  readonly #createdAt = now();
  #id = 0;
  #phase: Phase = "unsubscribed";
  /** The position of the last SUBSCRIBE or SYNC. */
  #requestedAfter = 0;
  #lastActivity = 0;
  #liveAt = 0;
  /** It lost events or its connection, so the next SYNCED counts as a repair. */
  #interrupted = false;
  /** A repair began, and has made no progress yet. */
  #repairPending = false;
  #failedRepairs = 0;
  #failureCause: Error | undefined;
  #retryTimer: Timer | undefined;

  constructor(
    readonly host: Host,
    readonly streams: readonly string[],
    readonly start: Start,
    { skipRemoved, firstReplay, latest, allowed }: SubscribeOptions,
  ) {
    super();
    this.#skipRemoved = skipRemoved;
    this.#latest = latest ? true : undefined;
    this.#allowed = allowed ? true : undefined;
    const asksForKept =
      start.after || start.since != null ? firstReplay : start.last != null || start.from === "earliest";
    this.firstReplayEnd = asksForKept ? Infinity : 0;
  }

  /** Sends the SUBSCRIBE or SYNC that is due, unless there is no connection, a backoff, or a half-full inbox. */
  sendDueRequest(): void {
    const { host } = this;
    const due = this.#phase === "unsubscribed" || this.#phase === "paused";
    if (!due || this.state === "closed" || !host.connection || this.#retryTimer || this.#overHalfFull) return;
    const after = afterFields(this.started ? this.received : this.start.after);
    const usesState = this.#latest || (!after && this.start.since != null);
    const feature = newestFeature(this.#allowed, usesState, this.#skipRemoved);
    if (feature && !host.connection.offers(feature)) {
      this.end(unsupported(feature));
      return;
    }
    // Without a cursor, the relay sees for itself that the start asks for what is kept.
    const skips = this.#skipRemoved || (host.connection.offers("removal") && after && this.#maySkip);
    const subscribes = this.#phase === "unsubscribed";
    if (subscribes) {
      this.#id = host.nextRef();
      host.routes.set(this.#id, this);
    }
    this.#phase = subscribes ? "subscribing" : "replaying";
    this.#requestedAfter = this.received.id;
    this.#lastActivity = now();
    host.connection.send({
      ...(subscribes
        ? {
            type: "SUBSCRIBE",
            streams: this.streams,
            skip_removed: skips || undefined,
            latest: this.#latest,
            allowed: this.#allowed,
          }
        : { type: "SYNC" }),
      sub: this.#id,
      ...(after ?? this.start),
      // A quarter leaves slack for an event costing more here than on the wire.
      max_bytes: host.connection.offers("sync") ? Math.ceil(host.bufferBytes / 4) : undefined,
    });
  }

  get #maySkip(): boolean {
    return this.#skipRemoved || this.firstReplayEnd === Infinity;
  }

  get #awaitsRelay(): boolean {
    return this.#phase === "subscribing" || this.#phase === "replaying";
  }

  get #overHalfFull(): boolean {
    return Math.max(this.inbox.bytes, this.inbox.accessBytes) > this.host.bufferBytes / 2;
  }

  handle(frame: Delivery, textBytes: number): void {
    const bytes = Math.ceil(textBytes) + EVENT_OVERHEAD;
    this.#lastActivity = now();
    if (this.#awaitsRelay) this.host.lastReplayActivity = this.#lastActivity;
    if (frame.type === "CLOSED") {
      this.#removeRoute();
      if (frame.code === "unavailable") this.#resubscribe(errorIn(frame));
      else this.end(errorIn(frame));
    } else if (this.#phase === "subscribing") {
      if (frame.type === "SUBSCRIBED") this.#handleSubscribed(frame);
    } else if (frame.type === "EVENT") {
      const { type: _type, sub: _sub, ...event } = frame;
      this.#handleEvent(event, bytes);
    } else if (frame.type === "ERASED") {
      const { type: _type, sub: _sub, ...erasure } = frame;
      this.#handleErased(erasure, bytes);
    } else if (frame.type === "ACCESS") {
      // It neither checks nor moves the position. If it does not fit, the resume makes up for it with the whole set.
      const { type: _type, sub: _sub, ...change } = frame;
      if (this.#overflows(bytes, this.inbox.accessBytes)) return;
      this.#add({ access: { added: [], removed: [], ...change }, position: this.received, bytes });
    } else if (frame.type === "SKIPPED") {
      this.#handleSkipped(frame, bytes);
    } else if (frame.type === "PROGRESS") {
      if (this.#phase !== "paused") this.#skipTo(frame);
    } else if (frame.type === "SYNCED") {
      this.#handleSynced(frame);
    } else if (frame.type === "SYNC_REQUIRED") {
      if (frame.reason !== "limit") this.host.stats.signals++;
      this.host.stats.dropped += frame.dropped ?? 0;
      this.#handleSyncRequired(frame.reason, { id: frame.after, ts: frame.after_ts ?? 0 });
    }
  }

  #handleSubscribed(at: Position): void {
    this.#phase = "replaying";
    if (this.started) {
      this.#addMarker(true);
      return;
    }
    const { after, since, last, from } = this.start;
    this.received = after && (after.id !== at.id || !at.ts) ? after : at;
    this.#requestedAfter = this.received.id;
    this.started = true;
    if (after || since != null || last || from === "earliest") this.#setBehind();
    this.wake();
  }

  #handleEvent(event: GaplessEvent, bytes: number): void {
    const durable = event.id >= 0;
    if ((durable && !this.#isNext(event.id)) || this.#overflows(bytes)) return;
    if (durable) this.#advance({ id: event.id, ts: event.ts });
    this.host.stats.events++;
    this.#add({ event, position: this.received, bytes, arrived: this.#lastActivity });
  }

  #handleErased(erasure: Erasure, bytes: number): void {
    if (!this.#isNext(erasure.id)) return;
    this.inbox.erase(erasure);
    if (this.#overflows(bytes)) return;
    this.#advance({ id: erasure.id, ts: erasure.ts });
    this.#add({ erasure, position: this.received, bytes });
  }

  #handleSkipped(through: Position, bytes: number): void {
    if (!this.#maySkip) {
      // The relay still goes by a SUBSCRIBE from the first replay. Asked afresh, it says why the cursor has expired.
      this.#resubscribe(repairFailed(`events up to ${through.id} were removed`));
    } else if (through.id > this.#skippedThrough && !this.#overflows(bytes)) {
      this.#skippedThrough = through.id;
      this.#add({ skipped: through, position: this.received, bytes });
    }
  }

  #isNext(id: number): boolean {
    return this.#phase !== "paused" && id > this.received.id;
  }

  /** Unsubscribes if the inbox has no room. It subscribes again once the application has made some. */
  #overflows(bytes: number, held = this.inbox.bytes): boolean {
    if (held === 0 || held + bytes <= this.host.bufferBytes) return false;
    this.host.stats.overflows++;
    this.#unsubscribe();
    this.#setBehind();
    return true;
  }

  #handleSynced(at: Position): void {
    if (this.#phase === "paused") return;
    this.#skipTo(at);
    if (this.firstReplayEnd === Infinity) {
      this.firstReplayEnd = this.received.id;
      this.#addMarker(false); // for a checkpoint
    }
    if (this.#phase !== "live") this.#liveAt = now();
    if (this.#interrupted) this.host.stats.repairs++;
    this.#interrupted = false;
    this.#phase = "live";
    this.#cancelRetry();
    this.#setState("live");
  }

  #handleSyncRequired(reason: string, after: Position): void {
    if (reason === "ephemeral") {
      this.#addMarker(true);
    } else if (reason !== "backpressure" && reason !== "limit") {
      // Starting over is right whether it paused or not.
      this.#resubscribe(repairFailed(`the relay reported a gap for the unknown reason "${reason}"`));
    } else if (this.#phase !== "paused" && !this.#retryTimer) {
      this.#interrupted ||= reason === "backpressure";
      this.#pause(after);
    }
  }

  #pause(after: Position): void {
    const noProgress = () => this.#backOff(repairFailed(`repairs make no progress past event ${after.id}`));
    if (this.#phase === "replaying" && after.id <= this.#requestedAfter) {
      // An echo of the signal being repaired, or a repair that failed. Keep listening, and ask again if nothing comes.
      noProgress();
      return;
    }
    this.#resetBackoffIfStable();
    this.#skipTo(after);
    this.#phase = "paused";
    if (this.#repairPending) noProgress();
    else this.#setBehind();
    this.#repairPending = true;
  }

  /**
   * Subscribes again if a relay that is otherwise alive ignores this subscription. A connection's replays take turns,
   * so the short timeout runs only while all are silent. A retry restarts it, so they do not all retry at once.
   */
  checkTimeout(): void {
    const { host } = this;
    const silence = now() - this.#lastActivity;
    const overdue = host.connection?.offers("removal")
      ? silence >= TURN_TIMEOUT_MS ||
        Math.min(silence, now() - host.lastReplayActivity) >= progressTimeout(this.#failedRepairs)
      : silence >= replayTimeout(this.#failedRepairs);
    if (!overdue || !this.#awaitsRelay) return;
    host.lastReplayActivity = now();
    this.#resubscribe(
      repairFailed(`the relay has sent nothing for this subscription in ${Math.round(silence / 1000)} s`),
    );
  }

  /** The relay cannot see an application that does not keep up. During a repair, even an event that has just come is late. */
  reportLag(): void {
    let item = this.inbox.first;
    while (item && !item.event) item = item.next;
    if (item?.event && (this.state !== "live" || now() - (item.arrived as number) >= LAG_TOLERANCE_MS)) {
      const since = Math.ceil(now() - this.#createdAt) * 1000;
      this.host.connection?.send({ type: "BEHIND", streams: this.streams.slice(0, 4), ts: item.event.ts, since });
    }
  }

  /** Moves the received position forward, which is what progress means. */
  #advance(to: Position): void {
    this.received = to;
    this.#resetBackoff();
    this.#cancelRetry();
    if (this.state === "degraded") this.#setBehind();
  }

  /** Notes that every match up to a position has been received. */
  #skipTo(position: Position): void {
    if (position.id <= this.received.id) return;
    this.#advance(position);
    this.#addMarker(false);
  }

  #addMarker(loss: boolean): void {
    this.#add({ position: this.received, bytes: 0, loss });
  }

  #add(item: Item): void {
    this.inbox.add(item);
    this.wake();
  }

  #resubscribe(cause: Error): void {
    this.#unsubscribe();
    this.#backOff(cause);
  }

  #backOff(cause: Error): void {
    this.#failureCause = cause;
    this.#failedRepairs++;
    this.#retryTimer = setTimeout(() => this.#retry(), repairDelay(this.#failedRepairs));
    this.#setBehind();
  }

  #retry(): void {
    this.#retryTimer = undefined;
    // The relay may not have paused, and waiting for room would skip what it sends.
    if (this.#phase === "replaying" && this.#overHalfFull) this.#unsubscribe();
    else if (this.#phase === "replaying") this.#phase = "paused";
    this.sendDueRequest();
  }

  #cancelRetry(): void {
    clearTimeout(this.#retryTimer);
    this.#retryTimer = undefined;
  }

  #resetBackoffIfStable(): void {
    if (this.#phase === "live" && now() - this.#liveAt >= STABLE_AFTER_MS) this.#resetBackoff();
  }

  #resetBackoff(): void {
    this.#repairPending = false;
    this.#failedRepairs = 0;
  }

  /** Sets the state of a subscription that is not live. */
  #setBehind(): void {
    if (this.#failedRepairs >= DEGRADED_AFTER) this.#setState("degraded", this.#failureCause);
    else if (this.started) this.#setState("repairing");
  }

  #setState(state: State, cause?: Error): void {
    if (state === this.state) return;
    this.announce(state, cause);
    this.host.stateChanged(this);
  }

  #unsubscribe(): void {
    if (this.#phase !== "unsubscribed") this.host.connection?.send({ type: "UNSUBSCRIBE", sub: this.#id });
    this.#removeRoute();
  }

  /** Ignores whatever else comes under the subscription's current number. */
  #removeRoute(): void {
    this.host.routes.delete(this.#id);
    this.#resetBackoffIfStable();
    this.#cancelRetry();
    this.#interrupted = this.started;
    this.#phase = "unsubscribed";
  }

  /** Carries it over to a new connection. */
  resume(): void {
    this.#setBehind();
    this.sendDueRequest();
  }

  disconnect(): void {
    this.#removeRoute();
    this.#resetBackoff();
    this.#setState("connecting");
  }

  /** Without a cause, the application closed it, and wants no more events. */
  end(cause?: Error): void {
    if (!cause) this.inbox = new Inbox();
    if (this.state === "closed") return;
    this.#unsubscribe();
    this.#setState("closed", cause);
    this.wake();
  }
}
