import { onAbort } from "./abort.js";
import { closed, hasCode } from "./errors.js";
import { CLOSE_UNAUTHORIZED, Link } from "./link.js";
import { CLOSE_TRY_AGAIN } from "./port.js";
import { type Answer, type Frame, isAnswer } from "./wire.js";

/** The fields of a client's frame that the worker reads. */
export interface Request {
  type: string;
  ref?: number;
  sub?: number;
  token?: string;
  heartbeat_ms?: number;
}

/** A tab, as a line sees it. */
export interface Member {
  token: string | undefined;
  send(frames: Frame[]): void;
  close(code: number, reason: string): void;
  /** The line was refused for another member's token. */
  displace(reason: string): void;
}

/** A Line is one connection for several tabs. It only renumbers frames: each tab repairs and resends for itself. */
export class Line {
  readonly link: Link;
  /** The token that the relay accepted last. */
  #token: string | undefined;
  #lastNumber = 0;
  /** Each member's subscriptions, from its numbers to the line's. */
  readonly #members = new Map<Member, Map<number, number>>();
  readonly #routes = new Map<number, { member: Member; sub: number }>();
  readonly #pending = new Map<number, (answer: Answer) => void>();
  readonly #awaitingBeat = new Set<Member>();
  #batches = new Map<Member, Frame[]>();

  constructor(url: string, token: string | undefined, heartbeatMs: number) {
    this.#token = token;
    this.link = new Link(WebSocket, url, token, heartbeatMs);
    this.link.onFrames = (frames) => this.#distribute(frames);
    onAbort(this.link.ended, (cause) => {
      // Only the token in use was refused. A member with another may well get in.
      for (const member of [...this.#members.keys()]) {
        if (!hasCode(cause, "unauthorized")) member.close(CLOSE_TRY_AGAIN, cause.message);
        else if (member.token === this.#token) member.close(CLOSE_UNAUTHORIZED, cause.message);
        else member.displace(cause.message);
      }
    });
  }

  /** Welcomes a member once the relay has accepted that member's own token. */
  async join(member: Member): Promise<void> {
    this.#members.set(member, new Map());
    const welcome = await this.link.welcomed.catch(() => undefined);
    if (!welcome || this.link.ended.aborted || !this.#members.has(member)) return;
    if (member.token === this.#token) {
      member.send([welcome]);
      return;
    }
    this.#ask(member, { type: "AUTH", token: member.token }, (answer) => {
      if (answer.type !== "ERROR") member.send([welcome]);
      else member.close(answer.code === "unauthorized" ? CLOSE_UNAUTHORIZED : CLOSE_TRY_AGAIN, answer.message);
    });
  }

  leave(member: Member): void {
    for (const sub of this.#members.get(member)?.values() ?? []) {
      this.#routes.delete(sub);
      this.link.send({ type: "UNSUBSCRIBE", sub });
    }
    this.#awaitingBeat.delete(member);
    this.#members.delete(member);
    if (this.#members.size === 0) this.link.fail(closed());
  }

  forward(member: Member, frame: Request): void {
    const { ref, sub } = frame;
    if (ref) this.#ask(member, frame, (answer) => this.#queue(member, { ...answer, ref }));
    else if (sub) this.#steer(member, frame, sub);
    else if (frame.type === "HEARTBEAT") {
      this.#awaitingBeat.add(member);
      this.link.send(frame);
    }
  }

  #ask(member: Member, frame: Request, onAnswer: (answer: Answer) => void): void {
    const ref = ++this.#lastNumber;
    const { type, token } = frame;
    this.#pending.set(ref, (answer) => {
      if (type === "AUTH" && answer.type === "OK") this.#token = member.token = token;
      onAnswer(answer);
    });
    this.link.send({ ...frame, ref });
  }

  #steer(member: Member, frame: Request, own: number): void {
    const subs = this.#members.get(member);
    if (frame.type === "SUBSCRIBE") {
      subs?.set(own, ++this.#lastNumber);
      this.#routes.set(this.#lastNumber, { member, sub: own });
    }
    const sub = subs?.get(own);
    if (!sub) return;
    this.link.send({ ...frame, sub });
    if (frame.type === "UNSUBSCRIBE") this.#forget(sub);
  }

  #forget(sub: number): void {
    const route = this.#routes.get(sub);
    if (route) this.#members.get(route.member)?.delete(route.sub);
    this.#routes.delete(sub);
  }

  #distribute(frames: Frame[]): void {
    for (const frame of frames) {
      if (isAnswer(frame)) {
        this.#pending.get(frame.ref)?.(frame);
        this.#pending.delete(frame.ref);
      } else if ("sub" in frame) {
        const route = this.#routes.get(frame.sub);
        if (route) this.#queue(route.member, { ...frame, sub: route.sub });
        if (frame.type === "CLOSED") this.#forget(frame.sub);
      } else if (frame.type === "HEARTBEAT") {
        for (const member of this.#awaitingBeat) this.#queue(member, frame);
        this.#awaitingBeat.clear();
      }
    }
    const batches = this.#batches;
    this.#batches = new Map();
    for (const [member, batch] of batches) member.send(batch);
  }

  #queue(member: Member, frame: Frame): void {
    const batch = this.#batches.get(member);
    if (batch) batch.push(frame);
    else this.#batches.set(member, [frame]);
  }
}
