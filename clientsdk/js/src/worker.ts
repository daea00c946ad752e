// The shared worker's script. See sharedSocket.
import { onAbort } from "./abort.js";
import { identityOf } from "./identity.js";
import { Line, type Member, type Request } from "./line.js";
import { CLOSE_SILENT } from "./link.js";
import { holdLock, onRelease } from "./locks.js";
import { CLOSE_TRY_AGAIN, type ToTab, type ToWorker } from "./port.js";
import { randomText } from "./random.js";
import { HEARTBEAT_MS, now, SILENT_INTERVALS, type Timer } from "./timing.js";
import type { Frame } from "./wire.js";

/** A tab that leaves this much unread is let go. It resumes from its own cursor when it runs again. */
const MAX_UNTAKEN = 8 << 20;

const lines = new Map<string, Line>();
const lockName = `gapless-worker:${randomText()}`;
const locked = holdLock(lockName);

const keyOf = (url: string, token: string | undefined) => `${url} ${identityOf(token)}`;

function lineFor(url: string, token: string | undefined, heartbeatMs: number): Line {
  const key = keyOf(url, token);
  const known = lines.get(key);
  if (known && !known.link.ended.aborted) return known;
  const line = new Line(url, token, heartbeatMs);
  lines.set(key, line);
  onAbort(line.link.ended, () => lines.get(key) === line && lines.delete(key));
  return line;
}

class Tab implements Member {
  token: string | undefined;
  readonly #life = new AbortController();
  #url = "";
  #heartbeatMs = HEARTBEAT_MS;
  #line: Line | undefined;
  #welcomed = false;
  #untaken = 0;
  #heard = now();
  #watch: Timer | undefined;

  constructor(readonly port: MessagePort) {
    port.onmessage = ({ data }) => {
      try {
        if (!this.#life.signal.aborted) this.#receive(data);
      } catch (error) {
        this.close(CLOSE_TRY_AGAIN, `${error}`);
      }
    };
  }

  #receive(message: ToWorker): void {
    this.#heard = now();
    if (message.type === "open") {
      this.#url = message.url;
      if (message.lock) onRelease(message.lock, this.#life.signal, () => this.#leave());
      void locked.then((held) => this.#post({ type: "open", lock: held && lockName }));
    } else if (message.type === "send") {
      for (const frame of [JSON.parse(message.text)].flat()) this.#handle(frame);
    } else if (message.type === "taken") {
      this.#untaken -= message.length;
    } else {
      // The tab heard nothing. It must not come back to a dead line.
      if (message.code === CLOSE_SILENT) this.#line?.link.check();
      this.#leave();
    }
  }

  #handle(frame: Request): void {
    if (this.#life.signal.aborted) return;
    if (!this.#line) this.#greet(frame);
    else if (frame.type === "AUTH" && keyOf(this.#url, frame.token) !== keyOf(this.#url, this.token)) {
      // On this line it would change the other tabs' rights too.
      this.close(CLOSE_TRY_AGAIN, "the new token has another subject or other rights");
    } else this.#line.forward(this, frame);
  }

  #greet(hello: Request): void {
    this.token = hello.token;
    this.#heartbeatMs = hello.heartbeat_ms ?? HEARTBEAT_MS;
    this.#join();
    this.#watch = setInterval(() => {
      if (now() - this.#heard > SILENT_INTERVALS * this.#heartbeatMs) this.close(CLOSE_SILENT, "the tab was silent");
    }, this.#heartbeatMs);
  }

  #join(): void {
    this.#line = lineFor(this.#url, this.token, this.#heartbeatMs);
    void this.#line.join(this);
  }

  displace(reason: string): void {
    // A client does not retry its first connection, so the worker does. Each round rules out one token.
    if (this.#welcomed) this.close(CLOSE_TRY_AGAIN, reason);
    else this.#join();
  }

  send(frames: Frame[]): void {
    this.#welcomed = true;
    if (this.#untaken > MAX_UNTAKEN) {
      this.close(CLOSE_TRY_AGAIN, "the tab fell behind");
      return;
    }
    const text = JSON.stringify(frames);
    this.#untaken += text.length;
    this.#post({ type: "message", text });
  }

  close(code: number, reason: string): void {
    this.#post({ type: "close", code, reason });
    this.#leave();
  }

  #post(message: ToTab): void {
    if (!this.#life.signal.aborted) this.port.postMessage(message);
  }

  #leave(): void {
    if (this.#life.signal.aborted) return;
    this.#life.abort();
    clearInterval(this.#watch);
    this.#line?.leave(this);
    this.port.close();
  }
}

addEventListener("connect", (event) => {
  for (const port of (event as MessageEvent).ports) new Tab(port);
});
