import { onAbort } from "./abort.js";
import { CLOSE_TRY_AGAIN, CLOSE_UNAUTHORIZED } from "./close-codes.js";
import { Connection } from "./connection.js";
import { closed, hasCode } from "./errors.js";
import { mayPass } from "./presence-requests.js";
import { type Carrier, type SessionFields, SharedSessions } from "./shared-sessions.js";
import { presenceDelay } from "./timing.js";
import { claimsOf } from "./token.js";
import { type Answer, type Frame, isAnswer } from "./wire.js";

/** The fields of a client's frame that the worker reads. */
export interface Request extends SessionFields {
  type: string;
  ref?: number;
  sub?: number;
  token?: string;
  heartbeat_ms?: number;
}

/** A tab, as a shared connection sees it. */
export interface Tab {
  token: string | undefined;
  send(frames: Frame[]): void;
  close(code: number, reason: string): void;
  /** Called when the relay has refused the connection for another tab's token. */
  rejoin(reason: string): void;
}

const sessions = new SharedSessions();

/**
 * One connection that several tabs use, each as if it were its own.
 *
 * Running the whole client in the worker would lose every tab's cursors and unanswered publishes when the worker dies.
 * So each tab keeps its own client, which repairs and resends, and this class only renumbers frames: each `ref` and
 * `sub` of a tab gets a number that is unique on the connection, and gets its own back in the relay's frames.
 */
export class SharedConnection implements Carrier {
  readonly scope: string;
  readonly connection: Connection;
  /** The token that the relay accepted last. */
  #token: string | undefined;
  #lastNumber = 0;
  /** Each tab's subscriptions, from its numbers to the connection's. */
  readonly #tabs = new Map<Tab, Map<number, number>>();
  readonly #routes = new Map<number, { tab: Tab; sub: number }>();
  readonly #pending = new Map<number, (answer: Answer) => void>();
  readonly #awaitingHeartbeat = new Set<Tab>();
  #batches = new Map<Tab, Frame[]>();

  constructor(url: string, token: string | undefined, heartbeatMs: number) {
    this.scope = JSON.stringify([url, claimsOf(token)?.sub]);
    this.#token = token;
    this.connection = new Connection(WebSocket, url, token, heartbeatMs);
    this.connection.onFrames = (frames) => this.#distribute(frames);
    onAbort(this.connection.ended, (cause) => {
      sessions.carrierGone(this);
      // Only the token in use was refused. A tab with another may still be accepted.
      for (const tab of [...this.#tabs.keys()]) {
        if (!hasCode(cause, "unauthorized")) tab.close(CLOSE_TRY_AGAIN, cause.message);
        else if (tab.token === this.#token) tab.close(CLOSE_UNAUTHORIZED, cause.message);
        else tab.rejoin(cause.message);
      }
    });
  }

  /** Welcomes a tab once the relay has accepted that tab's own token. */
  async join(tab: Tab): Promise<void> {
    this.#tabs.set(tab, new Map());
    const welcome = await this.connection.welcomed.catch(() => undefined);
    if (!welcome || this.connection.ended.aborted || !this.#tabs.has(tab)) return;
    if (tab.token === this.#token) {
      tab.send([welcome]);
      return;
    }
    this.#forwardRequest(tab, { type: "AUTH", token: tab.token }, (answer) => {
      if (answer.type !== "ERROR") tab.send([welcome]);
      else tab.close(answer.code === "unauthorized" ? CLOSE_UNAUTHORIZED : CLOSE_TRY_AGAIN, answer.message);
    });
  }

  leave(tab: Tab): void {
    for (const sub of this.#tabs.get(tab)?.values() ?? []) {
      this.#routes.delete(sub);
      this.connection.send({ type: "UNSUBSCRIBE", sub });
    }
    sessions.tabGone(tab);
    this.#awaitingHeartbeat.delete(tab);
    this.#tabs.delete(tab);
    if (this.#tabs.size === 0) this.connection.fail(closed());
  }

  forward(tab: Tab, frame: Request): void {
    const { ref, sub } = frame;
    if (frame.type === "JOIN") sessions.join(this, tab, frame);
    if (frame.type === "LEAVE") sessions.leave(this, frame);
    if (ref && sub) this.#forwardStop(tab, frame, ref, sub);
    else if (ref) this.#forwardRequest(tab, frame, (answer) => this.#queue(tab, { ...answer, ref }));
    else if (sub) this.#forwardBySub(tab, frame, sub);
    else if (frame.type === "BEHIND") this.connection.send(frame);
    else if (frame.type === "HEARTBEAT") {
      this.#awaitingHeartbeat.add(tab);
      this.connection.send(frame);
    }
  }

  endSession(fields: SessionFields): void {
    const ref = ++this.#lastNumber;
    this.#pending.set(ref, (answer) => mayPass(answer) && setTimeout(() => this.endSession(fields), presenceDelay()));
    this.connection.send({ type: "LEAVE", ref, ...fields });
  }

  #forwardRequest(tab: Tab, frame: Request, onAnswer: (answer: Answer) => void): void {
    const ref = ++this.#lastNumber;
    const { type, token } = frame;
    this.#pending.set(ref, (answer) => {
      if (type === "AUTH" && answer.type === "OK") {
        this.#token = token;
        tab.token = token;
      }
      onAnswer(answer);
    });
    this.connection.send({ ...frame, ref });
  }

  #forwardStop(tab: Tab, frame: Request, ref: number, tabSub: number): void {
    const sub = this.#tabs.get(tab)?.get(tabSub);
    if (!sub) return; // its CLOSED is on the way to the tab
    this.#forwardRequest(tab, { ...frame, sub }, (answer) => {
      if (answer.type === "OK") this.#removeRoute(sub);
      this.#queue(tab, { ...answer, ref });
    });
  }

  #forwardBySub(tab: Tab, frame: Request, tabSub: number): void {
    const subs = this.#tabs.get(tab);
    if (frame.type === "SUBSCRIBE" || frame.type === "CONSUME") {
      this.#lastNumber++;
      subs?.set(tabSub, this.#lastNumber);
      this.#routes.set(this.#lastNumber, { tab, sub: tabSub });
    }
    const sub = subs?.get(tabSub);
    if (!sub) return;
    this.connection.send({ ...frame, sub });
    if (frame.type === "UNSUBSCRIBE") this.#removeRoute(sub);
  }

  #removeRoute(sub: number): void {
    const route = this.#routes.get(sub);
    if (route) this.#tabs.get(route.tab)?.delete(route.sub);
    this.#routes.delete(sub);
  }

  #distribute(frames: Frame[]): void {
    for (const frame of frames) {
      if (isAnswer(frame)) {
        this.#pending.get(frame.ref)?.(frame);
        this.#pending.delete(frame.ref);
      } else if ("sub" in frame) {
        const route = this.#routes.get(frame.sub);
        if (route) this.#queue(route.tab, { ...frame, sub: route.sub });
        if (frame.type === "CLOSED") this.#removeRoute(frame.sub);
      } else if (frame.type === "HEARTBEAT") {
        for (const tab of this.#awaitingHeartbeat) this.#queue(tab, frame);
        this.#awaitingHeartbeat.clear();
      }
    }
    const batches = this.#batches;
    this.#batches = new Map();
    for (const [tab, batch] of batches) tab.send(batch);
  }

  #queue(tab: Tab, frame: Frame): void {
    const batch = this.#batches.get(tab);
    if (batch) batch.push(frame);
    else this.#batches.set(tab, [frame]);
  }
}
