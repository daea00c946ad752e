import type { Connection } from "./connection.js";
import { GaplessError } from "./errors.js";
import { Inbox, type Item } from "./inbox.js";
import { type State, Status } from "./status.js";
import { now, repairDelay, replayTimeout, STABLE_AFTER_MS, type Timer } from "./timing.js";
import type { GaplessEvent, Stats } from "./types.js";
import { afterFields, type Delivery, errorIn, type Position } from "./wire.js";

/** How many failed repairs in a row make a subscription degraded. */
const DEGRADED_AFTER = 3;
/** Roughly the memory that an event takes beyond its text. */
const EVENT_OVERHEAD = 128;

/** What a client shares with its subscriptions. */
export interface Host {
  connection: Connection | undefined;
  /** Whether the relay lets the client repair. */
  supportsSync: boolean;
  readonly routes: Map<number, SubscriptionState>;
  readonly bufferBytes: number;
  readonly stats: Stats;
  nextRef(): number;
  stateChanged(subscription: SubscriptionState): void;
}

export interface Start {
  after?: Position | undefined;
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
  /** Called when the start is fixed, the inbox grows or the subscription ends. */
  wake = () => {};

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
  ) {
    super();
  }

  /** Sends the SUBSCRIBE or SYNC that is due, unless there is no connection, a backoff, or a half-full inbox. */
  sendDueRequest(): void {
    const { host } = this;
    const due = this.#phase === "unsubscribed" || this.#phase === "paused";
    if (!due || this.state === "closed" || !host.connection || this.#retryTimer || this.#overHalfFull) return;
    const subscribes = this.#phase === "unsubscribed";
    if (subscribes) {
      this.#id = host.nextRef();
      host.routes.set(this.#id, this);
    }
    this.#phase = subscribes ? "subscribing" : "replaying";
    this.#requestedAfter = this.received.id;
    this.#lastActivity = now();
    host.connection.send({
      ...(subscribes ? { type: "SUBSCRIBE", streams: this.streams } : { type: "SYNC" }),
      sub: this.#id,
      ...(afterFields(this.started ? this.received : this.start.after) ?? this.start),
      // A quarter leaves slack for an event costing more here than on the wire.
      max_bytes: host.supportsSync ? Math.ceil(host.bufferBytes / 4) : undefined,
    });
  }

  get #overHalfFull(): boolean {
    return this.inbox.bytes > this.host.bufferBytes / 2;
  }

  handle(frame: Delivery, bytes: number): void {
    this.#lastActivity = now();
    if (frame.type === "CLOSED") {
      this.#removeRoute();
      if (frame.code === "unavailable") this.#resubscribe(errorIn(frame));
      else this.end(errorIn(frame));
    } else if (this.#phase === "subscribing") {
      if (frame.type === "SUBSCRIBED") this.#handleSubscribed({ id: frame.id, ts: frame.ts });
    } else if (frame.type === "EVENT") {
      const { type: _type, sub: _sub, ...event } = frame;
      this.#handleEvent(event, Math.ceil(bytes) + EVENT_OVERHEAD);
    } else if (frame.type === "SYNCED") {
      this.#handleSynced({ id: frame.id, ts: frame.ts });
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
    const { after, last, from } = this.start;
    this.received = after && (after.id !== at.id || !at.ts) ? after : at;
    this.#requestedAfter = this.received.id;
    this.started = true;
    if (after || last || from === "earliest") this.#setBehind();
    this.wake();
  }

  #handleEvent(event: GaplessEvent, bytes: number): void {
    const durable = event.id >= 0;
    if (durable && (this.#phase === "paused" || event.id <= this.received.id)) return;
    if (this.inbox.events > 0 && this.inbox.bytes + bytes > this.host.bufferBytes) {
      this.host.stats.overflows++;
      this.#unsubscribe(); // it subscribes again once the application has made room
      this.#setBehind();
      return;
    }
    if (durable) this.#advance({ id: event.id, ts: event.ts });
    this.host.stats.events++;
    this.#add({ event, position: this.received, bytes });
  }

  #handleSynced(at: Position): void {
    if (this.#phase === "paused") return;
    this.#skipTo(at);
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

  /** Subscribes again if a relay that is otherwise alive ignores this subscription. */
  checkTimeout(): void {
    const timeout = replayTimeout(this.#failedRepairs);
    if ((this.#phase === "subscribing" || this.#phase === "replaying") && now() - this.#lastActivity >= timeout) {
      this.#resubscribe(repairFailed(`the relay has sent nothing for this subscription in ${timeout / 1000} s`));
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
