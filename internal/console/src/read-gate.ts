import type { Socket, SocketClass } from "served:client.js";

interface SocketStream {
  opened: Promise<{ readable: ReadableStream<string>; writable: WritableStream<string> }>;
  closed: Promise<{ closeCode: number; reason: string }>;
  close(info: { closeCode: number }): void;
}

const { WebSocketStream } = globalThis as { WebSocketStream?: new (url: string) => SocketStream };

/** A ReadGate holds up a reader for as long as it is closed. */
export class ReadGate {
  /** Resolves when the gate opens, and is undefined while it is open. */
  wait: Promise<void> | undefined;
  #release = () => {};

  close(): void {
    this.wait ??= new Promise((resolve) => {
      this.#release = resolve;
    });
  }

  open(): void {
    this.wait = undefined;
    this.#release();
  }
}

/**
 * A plain WebSocket reads on whatever its page does, so the relay never feels a stall. A WebSocketStream reads
 * only on demand: behind a closed gate, the kernel's buffers fill, and then the relay's.
 * Returns undefined in a browser that has none.
 */
export function gatedSocket(gate: ReadGate, onMessage: (message: string) => void): SocketClass | undefined {
  if (!WebSocketStream) return undefined;
  const open = (url: string) => new WebSocketStream(url);
  return class implements Socket {
    readonly #stream: SocketStream;
    readonly #events = new EventTarget();
    #writer: WritableStreamDefaultWriter<string> | undefined;

    constructor(url: string) {
      this.#stream = open(url);
      const closed = this.#stream.closed.catch(() => ({ closeCode: 1006, reason: "" }));
      // A failure to read or write is also one of `closed`, which reports it after the last message.
      void this.#read()
        .catch(() => {})
        .then(() => closed)
        .then(({ closeCode: code, reason }) => this.#events.dispatchEvent(new CloseEvent("close", { code, reason })));
    }

    async #read(): Promise<void> {
      const { readable, writable } = await this.#stream.opened;
      const reader = readable.getReader();
      this.#writer = writable.getWriter();
      this.#events.dispatchEvent(new Event("open"));
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        await gate.wait;
        onMessage(next.value);
        this.#events.dispatchEvent(new MessageEvent("message", { data: next.value }));
      }
    }

    send(text: string): void {
      this.#writer?.write(text).catch(() => {});
    }

    close(closeCode = 1000): void {
      this.#stream.close({ closeCode });
    }

    addEventListener(type: string, listener: (event: never) => void): void {
      this.#events.addEventListener(type, listener as EventListener);
    }
  };
}
