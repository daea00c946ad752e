import { abort, onAbort } from "./abort.js";
import { connectionFailed, GaplessError, hasCode } from "./errors.js";
import { now, SILENT_INTERVALS, STAGE_MS, type Timer } from "./timing.js";
import type { Socket, SocketClass } from "./types.js";
import { errorIn, type Frame, isWellFormed, type Welcome } from "./wire.js";

/** Frames are packed together up to this many characters, each of at most three bytes. */
const MESSAGE_TARGET = 128 << 10;
const MAX_RETRY_AFTER_MS = 600_000;
export const CLOSE_SILENT = 4000;
export const CLOSE_UNAUTHORIZED = 4001;
const CLOSE_REVOKED = 4003;

interface Refused {
  statusCode: number;
  headers: { "retry-after"?: string };
}

/** What the `ws` package offers beyond a browser's socket. */
interface NodeSocket extends Socket {
  on?(type: "unexpected-response", listener: (request: unknown, response: Refused) => void): void;
  terminate?(): void;
}

/** A Link is one connection: its greeting, its heartbeats and its deadlines. */
export class Link {
  readonly #end = new AbortController();
  /** Aborts, with the cause, when the connection is of no more use. */
  readonly ended = this.#end.signal;
  readonly welcomed: Promise<Welcome>;
  /** Set if the upgrade was refused with Retry-After, which browsers do not reveal. */
  retryAfterMs = 0;
  onFrames: (frames: Frame[], bytesEach: number) => void = () => {};
  onBeat = () => {};

  readonly #socket: NodeSocket;
  #welcome: ((frame: Welcome) => void) | undefined;
  #out: string[] = [];
  #outLength = 0;
  #heard = 0;
  #lastError = "";
  #deadline: Timer | undefined;
  #beat: Timer | undefined;
  #silence: Timer | undefined;

  constructor(
    WebSocket: SocketClass,
    readonly url: string,
    readonly token: string | undefined,
    readonly heartbeatMs: number,
  ) {
    this.#socket = new WebSocket(url);
    this.welcomed = new Promise((resolve, reject) => {
      this.#welcome = resolve;
      onAbort(this.ended, reject);
    });
    this.#expect("the upgrade");
    this.#listen(this.#socket);
  }

  #listen(socket: NodeSocket): void {
    socket.addEventListener("open", () => {
      this.#expect("HELLO");
      this.send({ type: "HELLO", token: this.token, features: ["sync"], heartbeat_ms: this.heartbeatMs });
    });
    socket.addEventListener("message", ({ data }) => this.#receive(`${data}`));
    socket.addEventListener("close", ({ code, reason }) => this.fail(this.#explain(code, this.#lastError || reason)));
    socket.addEventListener("error", (event: { message?: string }) => {
      this.#lastError ||= event.message ?? "";
      if (this.#welcome) this.fail(this.#explain(1006, this.#lastError));
    });
    socket.on?.("unexpected-response", (_, response) => this.#refused(response));
  }

  /** Sends a frame, in one message with others of the same turn. No timer is involved, as hidden tabs delay those. */
  send(frame: object | string): void {
    const text = typeof frame === "string" ? frame : JSON.stringify(frame);
    if (this.#outLength + text.length > MESSAGE_TARGET) this.#flush();
    this.#outLength += text.length;
    if (this.#out.push(text) === 1) queueMicrotask(() => this.#flush());
  }

  #flush(): void {
    const out = this.#out;
    this.#out = [];
    this.#outLength = 0;
    if (out.length > 0 && !this.ended.aborted) this.#socket.send(out.length > 1 ? `[${out}]` : `${out}`);
  }

  /** Finds out soon whether the relay is still there. */
  check(): void {
    if (this.#deadline !== undefined) return;
    this.#expect("a heartbeat");
    this.send({ type: "HEARTBEAT" });
  }

  fail(cause: Error, code = 1000): void {
    if (this.ended.aborted) return;
    for (const timer of [this.#deadline, this.#silence]) clearTimeout(timer);
    clearInterval(this.#beat);
    abort(this.#end, cause);
    this.#socket.close(code);
    if (!hasCode(cause, "closed")) this.#socket.terminate?.();
  }

  #expect(what: string): void {
    clearTimeout(this.#deadline);
    if (this.ended.aborted) return;
    const late = () => this.fail(connectionFailed(`${this.url} did not answer ${what} in time`), CLOSE_SILENT);
    this.#deadline = setTimeout(late, STAGE_MS);
  }

  #receive(text: string): void {
    if (this.ended.aborted) return;
    const frames = decode(text);
    if (!frames) {
      // It may have held an event, and reading on would skip that.
      this.fail(connectionFailed(`${this.url} sent a malformed message; check that it is a Gapless relay`));
      return;
    }
    this.#heard = now();
    for (const frame of frames) {
      if (frame.type === "WELCOME") this.#start(frame);
      if (frame.type !== "ERROR" || frame.ref) continue;
      this.#lastError = frame.message;
      if (this.#welcome) this.fail(errorIn(frame));
    }
    if (this.#welcome || this.ended.aborted) return;
    clearTimeout(this.#deadline);
    this.#deadline = undefined;
    this.onFrames(frames, text.length / frames.length);
  }

  #start(welcome: Welcome): void {
    if (!this.#welcome || this.ended.aborted) return;
    this.#welcome(welcome);
    this.#welcome = undefined;
    this.#beat = setInterval(() => {
      this.send({ type: "HEARTBEAT" });
      this.onBeat();
    }, this.heartbeatMs);
    this.#watchSilence();
  }

  #watchSilence(): void {
    const patience = SILENT_INTERVALS * this.heartbeatMs;
    const left = patience - (now() - this.#heard);
    if (left > 0) this.#silence = setTimeout(() => this.#watchSilence(), left);
    else this.fail(connectionFailed(`${this.url} has been silent for ${patience / 1000} s`), CLOSE_SILENT);
  }

  #refused({ statusCode: status, headers }: Refused): void {
    const header = headers["retry-after"] ?? "";
    const wait = Number(header) * 1000 || Date.parse(header) - Date.now();
    if ((status === 429 || status === 503) && wait > 0) this.retryAfterMs = Math.min(wait, MAX_RETRY_AFTER_MS);
    const code = status === 429 ? "too_many" : status >= 500 ? "unavailable" : "connection_failed";
    this.fail(new GaplessError(code, `${this.url} answered HTTP ${status}; check the address and the relay's log`));
  }

  #explain(code: number, reason: string): GaplessError {
    const detail = `${code} ${reason}`.trim();
    if (code === CLOSE_UNAUTHORIZED || code === CLOSE_REVOKED) {
      return new GaplessError("unauthorized", `the token was refused (${detail}); connect with a new one`);
    }
    return connectionFailed(
      this.#welcome
        ? `cannot connect to ${this.url} (${detail}); check that a relay runs there, and that its --allow-origin lets this page in`
        : `the connection was lost (${detail})`,
    );
  }
}

function decode(text: string): Frame[] | undefined {
  try {
    const frames: Frame[] = [JSON.parse(text)].flat();
    return frames.every(isWellFormed) ? frames : undefined;
  } catch {
    return undefined;
  }
}
