import { abort, onAbort } from "./abort.js";
import { CLOSE_REVOKED, CLOSE_SILENT, CLOSE_UNAUTHORIZED } from "./close-codes.js";
import { connectionFailed, GaplessError, hasCode } from "./errors.js";
import { MAX_RETRY_AFTER_MS, now, SILENT_INTERVALS, STAGE_TIMEOUT_MS, type Timer } from "./timing.js";
import type { Socket, SocketClass } from "./types.js";
import { errorIn, FEATURES, type Frame, isWellFormed, type Welcome } from "./wire.js";

/** Frames are packed together up to this many characters, each of at most three bytes. */
const MESSAGE_TARGET = 128 << 10;

interface Refused {
  statusCode: number;
  headers: { "retry-after"?: string };
}

/** What the `ws` package offers beyond a browser's socket. */
interface NodeSocket extends Socket {
  on?(type: "unexpected-response", listener: (request: unknown, response: Refused) => void): void;
  terminate?(): void;
}

/** A Connection is one WebSocket to the relay, with its handshake, heartbeats and timeouts. */
export class Connection {
  readonly #end = new AbortController();
  /** Aborts, with the cause, when the connection is of no more use. */
  readonly ended = this.#end.signal;
  readonly welcomed: Promise<Welcome>;
  /** Set if the upgrade was refused with Retry-After, which browsers do not reveal. */
  retryAfterMs = 0;
  onFrames: (frames: Frame[], bytesEach: number) => void = () => {};

  readonly #socket: NodeSocket;
  #features: Welcome["features"];
  /** Set until WELCOME has come. */
  #resolveWelcome: ((frame: Welcome) => void) | undefined;
  #sendQueue: string[] = [];
  #queuedLength = 0;
  #lastRead = 0;
  #lastError = "";
  #stageTimer: Timer | undefined;
  #heartbeatTimer: Timer | undefined;
  #silenceTimer: Timer | undefined;

  constructor(
    WebSocket: SocketClass,
    readonly url: string,
    readonly token: string | undefined,
    readonly heartbeatMs: number,
  ) {
    this.#socket = new WebSocket(url);
    this.welcomed = new Promise((resolve, reject) => {
      this.#resolveWelcome = resolve;
      onAbort(this.ended, reject);
    });
    this.#startStageTimer("the upgrade");
    this.#listen(this.#socket);
  }

  #listen(socket: NodeSocket): void {
    socket.addEventListener("open", () => {
      this.#startStageTimer("HELLO");
      this.send({ type: "HELLO", token: this.token, features: FEATURES, heartbeat_ms: this.heartbeatMs });
    });
    socket.addEventListener("message", ({ data }) => this.#receive(`${data}`));
    socket.addEventListener("close", ({ code, reason }) =>
      this.fail(this.#closeError(code, this.#lastError || reason)),
    );
    socket.addEventListener("error", (event: { message?: string }) => {
      this.#lastError ||= event.message ?? "";
      if (this.#resolveWelcome) this.fail(this.#closeError(1006, this.#lastError));
    });
    socket.on?.("unexpected-response", (_, response) => this.#refused(response));
  }

  /** Whether the relay listed a feature in WELCOME. */
  offers(feature: string): boolean {
    return this.#features?.includes(feature) ?? false;
  }

  /** Sends a frame, in one message with others of the same task. No timer is involved, as hidden tabs delay those. */
  send(frame: object | string): void {
    const text = typeof frame === "string" ? frame : JSON.stringify(frame);
    if (this.#queuedLength + text.length > MESSAGE_TARGET) this.flush();
    this.#queuedLength += text.length;
    this.#sendQueue.push(text);
    if (this.#sendQueue.length === 1) queueMicrotask(() => this.flush());
  }

  flush(): void {
    const out = this.#sendQueue;
    this.#sendQueue = [];
    this.#queuedLength = 0;
    if (out.length > 0 && !this.ended.aborted) this.#socket.send(out.length > 1 ? `[${out}]` : `${out}`);
  }

  /** Sends a heartbeat, and fails the connection if nothing comes back in time. */
  check(): void {
    if (this.#stageTimer !== undefined) return;
    this.#startStageTimer("a heartbeat");
    this.send({ type: "HEARTBEAT" });
  }

  fail(cause: Error, code = 1000): void {
    if (this.ended.aborted) return;
    for (const timer of [this.#stageTimer, this.#silenceTimer]) clearTimeout(timer);
    clearInterval(this.#heartbeatTimer);
    abort(this.#end, cause);
    this.#socket.close(code);
    if (!hasCode(cause, "closed")) this.#socket.terminate?.();
  }

  #startStageTimer(what: string): void {
    clearTimeout(this.#stageTimer);
    if (this.ended.aborted) return;
    const timeOut = () => this.fail(connectionFailed(`${this.url} did not answer ${what} in time`), CLOSE_SILENT);
    this.#stageTimer = setTimeout(timeOut, STAGE_TIMEOUT_MS);
  }

  #receive(text: string): void {
    if (this.ended.aborted) return;
    const frames = decode(text);
    if (!frames) {
      // It may have held an event, and reading on would skip that.
      this.fail(connectionFailed(`${this.url} sent a malformed message; check that it is a Gapless relay`));
      return;
    }
    this.#lastRead = now();
    for (const frame of frames) {
      if (frame.type === "WELCOME") this.#start(frame);
      if (frame.type !== "ERROR" || frame.ref) continue;
      this.#lastError = frame.message;
      if (this.#resolveWelcome) this.fail(errorIn(frame));
    }
    if (this.#resolveWelcome || this.ended.aborted) return;
    clearTimeout(this.#stageTimer);
    this.#stageTimer = undefined;
    this.onFrames(frames, text.length / frames.length);
  }

  #start(welcome: Welcome): void {
    if (!this.#resolveWelcome || this.ended.aborted) return;
    this.#resolveWelcome(welcome);
    this.#resolveWelcome = undefined;
    this.#features = welcome.features;
    this.#heartbeatTimer = setInterval(() => this.send({ type: "HEARTBEAT" }), this.heartbeatMs);
    this.#watchSilence();
  }

  #watchSilence(): void {
    const timeout = SILENT_INTERVALS * this.heartbeatMs;
    const left = timeout - (now() - this.#lastRead);
    if (left > 0) this.#silenceTimer = setTimeout(() => this.#watchSilence(), left);
    else this.fail(connectionFailed(`${this.url} has been silent for ${timeout / 1000} s`), CLOSE_SILENT);
  }

  #refused({ statusCode: status, headers }: Refused): void {
    const header = headers["retry-after"] ?? "";
    const wait = Number(header) * 1000 || Date.parse(header) - Date.now();
    if ((status === 429 || status === 503) && wait > 0) this.retryAfterMs = Math.min(wait, MAX_RETRY_AFTER_MS);
    const code = status === 429 ? "too_many" : status >= 500 ? "unavailable" : "connection_failed";
    this.fail(new GaplessError(code, `${this.url} answered HTTP ${status}; check the address and the relay's log`));
  }

  #closeError(code: number, reason: string): GaplessError {
    const detail = `${code} ${reason}`.trim();
    if (code === CLOSE_UNAUTHORIZED || code === CLOSE_REVOKED) {
      return new GaplessError("unauthorized", `the token was refused (${detail}); connect with a new one`);
    }
    return connectionFailed(
      this.#resolveWelcome
        ? `cannot connect to ${this.url} (${detail}); check that a relay runs there, and that its --allow-origin allows this page`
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
