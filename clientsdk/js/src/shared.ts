import { CLOSE_TRY_AGAIN } from "./close-codes.js";
import { holdLock, onRelease } from "./locks.js";
import { type ToTab, type ToWorker, WORKER_NAME } from "./port.js";
import { randomText } from "./random.js";
import type { SocketClass } from "./types.js";
import { FEATURES } from "./wire.js";

function startWorker(url: string | URL | undefined): SharedWorker {
  if (url) return new SharedWorker(url, { type: "module", name: WORKER_NAME });
  // Bundlers build the worker only if they find this very form, with nothing but literals.
  return new SharedWorker(new URL("./worker.js", import.meta.url), {
    type: "module",
    name: "gapless-2" satisfies typeof WORKER_NAME,
  });
}

/**
 * Returns a class for the client's `WebSocket` option, by which the tabs of one user and relay share a connection.
 * The worker's script must be on the page's origin. If the worker cannot start, or is too old, the tab uses a socket
 * of its own.
 */
export function sharedSocket(workerURL?: string | URL): SocketClass {
  class SharedSocket extends EventTarget {
    readonly #lifetime = new AbortController();
    #port: MessagePort | undefined;
    #ownSocket: WebSocket | undefined;

    constructor(readonly url: string) {
      super();
      void this.#open();
    }

    async #open(): Promise<void> {
      const name = `gapless-socket:${randomText()}`;
      const lock = (await holdLock(name, this.#lifetime.signal)) && name;
      if (this.#lifetime.signal.aborted) return;
      try {
        const worker = startWorker(workerURL);
        worker.onerror = () => this.#openOwnSocket();
        worker.port.onmessage = ({ data }) => this.#receive(data);
        this.#port = worker.port;
        this.#post({ type: "open", url: this.url, lock });
      } catch {
        this.#openOwnSocket();
      }
    }

    #openOwnSocket(remedy = "serve it from this origin"): void {
      if (this.#lifetime.signal.aborted) return;
      if (globalThis.SharedWorker) {
        const script = workerURL ?? "its worker.js";
        console.warn(`Gapless cannot start ${script}, so this tab has its own socket; ${remedy}`);
      }
      this.close();
      this.#ownSocket = new WebSocket(this.url);
      this.#ownSocket.onopen = () => this.#emit("open");
      this.#ownSocket.onmessage = ({ data }) => this.#emit("message", { data });
      this.#ownSocket.onclose = ({ code, reason }) => this.#emit("close", { code, reason });
    }

    #receive(message: ToTab): void {
      if (message.type === "open" && !FEATURES.every((feature) => message.features?.includes(feature))) {
        // The relay would not send that worker all that this client expects, such as the notices of erases.
        this.#openOwnSocket("it is from an older release, so serve the current one");
      } else if (message.type === "open") {
        // The worker may live in the process of another tab, and die with it.
        const died = () => this.#emit("close", { code: CLOSE_TRY_AGAIN, reason: "the shared worker has ended" });
        if (message.lock) onRelease(message.lock, this.#lifetime.signal, died);
        this.#emit("open");
      } else if (message.type === "message") {
        this.#post({ type: "taken", length: message.text.length });
        this.#emit("message", { data: message.text });
      } else {
        this.#emit("close", { code: message.code, reason: message.reason });
      }
    }

    #post(message: ToWorker): void {
      this.#port?.postMessage(message);
    }

    #emit(type: string, fields?: object): void {
      this.dispatchEvent(Object.assign(new Event(type), fields));
    }

    send(text: string): void {
      this.#ownSocket?.send(text);
      this.#post({ type: "send", text });
    }

    close(code = 1000): void {
      this.#ownSocket?.close(code);
      this.#post({ type: "close", code });
      this.#port?.close();
      this.#port = undefined;
      this.#lifetime.abort();
    }
  }
  // EventTarget's types cannot say that the events carry a socket's fields.
  return SharedSocket as unknown as SocketClass;
}
