// The shared worker's script. See sharedSocket.
import { onAbort } from "./abort.js";
import { CLOSE_SILENT, CLOSE_TRY_AGAIN } from "./close-codes.js";
import { identityOf } from "./identity.js";
import { holdLock, onRelease } from "./locks.js";
import type { ToTab, ToWorker } from "./port.js";
import { randomText } from "./random.js";
import { type Request, SharedConnection, type Tab } from "./shared-connection.js";
import { HEARTBEAT_MS, now, SILENT_INTERVALS, type Timer } from "./timing.js";
import { FEATURES, type Frame } from "./wire.js";

/** A tab that leaves this much unread is disconnected. It resumes from its own cursor when it runs again. */
const MAX_UNREAD = 8 << 20;

const sharedConnections = new Map<string, SharedConnection>();
const lockName = `gapless-worker:${randomText()}`;
const locked = holdLock(lockName);

const keyOf = (url: string, token: string | undefined) => `${url} ${identityOf(token)}`;

function sharedConnectionFor(url: string, token: string | undefined, heartbeatMs: number): SharedConnection {
  const key = keyOf(url, token);
  const known = sharedConnections.get(key);
  if (known && !known.connection.ended.aborted) return known;
  const shared = new SharedConnection(url, token, heartbeatMs);
  sharedConnections.set(key, shared);
  onAbort(shared.connection.ended, () => sharedConnections.get(key) === shared && sharedConnections.delete(key));
  return shared;
}

/** The worker's end of one tab's port. To the tab it behaves like the relay's end of a socket. */
class TabPort implements Tab {
  token: string | undefined;
  readonly #lifetime = new AbortController();
  #url = "";
  #heartbeatMs = HEARTBEAT_MS;
  #shared: SharedConnection | undefined;
  #welcomed = false;
  #unread = 0;
  #lastActivity = now();
  #silenceTimer: Timer | undefined;

  constructor(readonly port: MessagePort) {
    port.onmessage = ({ data }) => {
      try {
        if (!this.#lifetime.signal.aborted) this.#receive(data);
      } catch (error) {
        this.close(CLOSE_TRY_AGAIN, `${error}`);
      }
    };
  }

  #receive(message: ToWorker): void {
    this.#lastActivity = now();
    if (message.type === "open") {
      this.#url = message.url;
      if (message.lock) onRelease(message.lock, this.#lifetime.signal, () => this.#leave());
      void locked.then((held) => this.#post({ type: "open", lock: held && lockName, features: FEATURES }));
    } else if (message.type === "send") {
      for (const frame of [JSON.parse(message.text)].flat()) this.#handle(frame);
    } else if (message.type === "taken") {
      this.#unread -= message.length;
    } else {
      // The tab timed out, so the shared connection may be dead. The tab must not rejoin it unchecked.
      if (message.code === CLOSE_SILENT) this.#shared?.connection.check();
      this.#leave();
    }
  }

  #handle(frame: Request): void {
    if (this.#lifetime.signal.aborted) return;
    if (!this.#shared) this.#handleHello(frame);
    else if (frame.type === "AUTH" && keyOf(this.#url, frame.token) !== keyOf(this.#url, this.token)) {
      // On the shared connection it would change the other tabs' rights too.
      this.close(CLOSE_TRY_AGAIN, "the new token has another subject or other rights");
    } else this.#shared.forward(this, frame);
  }

  #handleHello(hello: Request): void {
    this.token = hello.token;
    this.#heartbeatMs = hello.heartbeat_ms ?? HEARTBEAT_MS;
    this.#join();
    this.#silenceTimer = setInterval(() => {
      if (now() - this.#lastActivity > SILENT_INTERVALS * this.#heartbeatMs)
        this.close(CLOSE_SILENT, "the tab was silent");
    }, this.#heartbeatMs);
  }

  #join(): void {
    this.#shared = sharedConnectionFor(this.#url, this.token, this.#heartbeatMs);
    void this.#shared.join(this);
  }

  rejoin(reason: string): void {
    // A client does not retry its first connection, so the worker does. Each round rules out one token.
    if (this.#welcomed) this.close(CLOSE_TRY_AGAIN, reason);
    else this.#join();
  }

  send(frames: Frame[]): void {
    this.#welcomed = true;
    if (this.#unread > MAX_UNREAD) {
      this.close(CLOSE_TRY_AGAIN, "the tab fell behind");
      return;
    }
    const text = JSON.stringify(frames);
    this.#unread += text.length;
    this.#post({ type: "message", text });
  }

  close(code: number, reason: string): void {
    this.#post({ type: "close", code, reason });
    this.#leave();
  }

  #post(message: ToTab): void {
    if (!this.#lifetime.signal.aborted) this.port.postMessage(message);
  }

  #leave(): void {
    if (this.#lifetime.signal.aborted) return;
    this.#lifetime.abort();
    clearInterval(this.#silenceTimer);
    this.#shared?.leave(this);
    this.port.close();
  }
}

addEventListener("connect", (event) => {
  for (const port of (event as MessageEvent).ports) new TabPort(port);
});
