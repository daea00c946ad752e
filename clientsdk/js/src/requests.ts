import { onAbort, throwIfAborted } from "./abort.js";
import type { Connection } from "./connection.js";
import { badRequest, GaplessError, unsupported } from "./errors.js";
import { EPHEMERAL_TIMEOUT_MS, now, type Timer } from "./timing.js";
import { type Answer, byteLength, errorIn, type Limits, type Welcome } from "./wire.js";

/** The client's own bounds. The relay's may be lower. */
const OWN_LIMITS: Limits = {
  max_event_bytes: 1 << 20,
  max_message_bytes: 4 << 20,
  max_in_flight: 8192,
  max_in_flight_bytes: 1_000_000,
};

/** Only a durable publish and a repeatable request are sent again when their answer was lost. */
type Kind = "durable" | "repeatable" | "once" | "ephemeral" | "auth";

interface Extras {
  signal?: AbortSignal | undefined;
  /** An event's data, as JSON. */
  data?: string | undefined;
  /** A relay that does not list this is not sent the request. */
  feature?: string | undefined;
  /** What to send to such a relay instead. Without it, the request fails. */
  fallback?: object | undefined;
}

interface Request extends Pick<Extras, "feature" | "fallback"> {
  ref: number;
  kind: Kind;
  text: string;
  bytes: number;
  /** Its caller has left. It counts as unanswered, as it may still be in the socket's buffer, but is not sent again. */
  abandoned?: boolean;
  /** Set while an ephemeral publish waits for a connection. */
  expiry?: { at: number; timer: Timer } | undefined;
  settle(outcome: Answer | Error): void;
}

/**
 * Sends requests in order, and again after a reconnect.
 *
 * A browser's socket accepts any amount of data, and a heartbeat or a new token would wait behind all of it. So only a
 * bounded amount is unanswered at a time, and each answer makes room for more. That needs no timer, which a hidden tab
 * would delay.
 */
export class Requests {
  #limits = OWN_LIMITS;
  #connection: Connection | undefined;
  #failure: Error | undefined;
  #lastRef = 0;
  #waiting = new Set<Request>();
  #waitingBytes = 0;
  readonly #sent = new Map<number, Request>();
  #sentBytes = 0;

  constructor(readonly queueBytes: number) {}

  /** Also numbers subscriptions. */
  nextRef(): number {
    return ++this.#lastRef;
  }

  /** Writes a frame, unless it cannot be sent. An oversized one would cost this connection and every next one. */
  encode(fields: object, data?: string): { text: string; bytes: number } {
    if (this.#failure) throw this.#failure;
    const head = toJSON(fields, "the request");
    const text = data ? `${head.slice(0, -1)},"data":${data}}` : head;
    const dataBytes = data ? byteLength(data) : 0;
    const bytes = byteLength(head) + dataBytes + 96;
    const { max_event_bytes: maxData, max_message_bytes: maxMessage } = this.#limits;
    if (dataBytes <= maxData && bytes <= maxMessage) return { text, bytes };
    const [size, limit] = dataBytes > maxData ? [dataBytes, maxData] : [bytes, maxMessage];
    throw new GaplessError("too_large", `${size} bytes are over this relay's limit of ${limit}; split them up`);
  }

  submit(kind: Kind, fields: object, { signal, data, ...needs }: Extras = {}): Promise<Answer> {
    return new Promise((resolve, reject) => {
      throwIfAborted(signal);
      const ref = this.nextRef();
      const request: Request = {
        ref,
        kind,
        ...needs,
        ...this.encode({ ...fields, ref }, data),
        settle(outcome) {
          removeListener();
          clearTimeout(request.expiry?.timer);
          if (outcome instanceof Error) reject(outcome);
          else resolve(outcome);
        },
      };
      // A token must not expire behind an upload.
      if (kind === "auth") this.#send(request);
      else this.#enqueue(request);
      const removeListener = onAbort(signal, (reason) => {
        request.abandoned = true;
        reject(reason);
        this.#dequeue(request);
        this.flush();
      });
    });
  }

  #enqueue(request: Request): void {
    if (this.#waiting.size > 0 && this.#waitingBytes + request.bytes > this.queueBytes) {
      throw new GaplessError("too_many", "too many requests wait to be sent; await some, or raise queueBytes");
    }
    this.#waitingBytes += request.bytes;
    if (!this.#connection) this.#startExpiry(request);
    this.#waiting.add(request);
    if (this.#waiting.size === 1) this.flush();
  }

  #dequeue(request: Request): void {
    clearTimeout(request.expiry?.timer);
    if (this.#waiting.delete(request)) this.#waitingBytes -= request.bytes;
  }

  #startExpiry(request: Request): void {
    if (request.kind !== "ephemeral") return;
    request.expiry ??= {
      at: now() + EPHEMERAL_TIMEOUT_MS,
      timer: setTimeout(() => this.#expire(request), EPHEMERAL_TIMEOUT_MS),
    };
  }

  #expire(request: Request): void {
    this.#dequeue(request);
    const message = "there was no connection for 2 s, so the ephemeral event was not sent; try again";
    request.settle(new GaplessError("unavailable", message));
  }

  /** Sends what there is room for. */
  flush(): void {
    const { max_in_flight: maxCount, max_in_flight_bytes: maxBytes } = this.#limits;
    for (const request of this.#waiting) {
      const count = this.#sent.size;
      if (!this.#connection || (count > 0 && (count >= maxCount || this.#sentBytes + request.bytes > maxBytes))) return;
      this.#dequeue(request);
      this.#send(request);
    }
  }

  #send(request: Request): void {
    const { ref, feature, fallback } = request;
    const lacking = feature && !this.#connection?.offers(feature);
    if (lacking && !fallback) {
      // A request may be sent at once, before submit has finished with it.
      queueMicrotask(() => request.settle(unsupported(feature)));
      return;
    }
    this.#sent.set(ref, request);
    this.#sentBytes += request.bytes;
    this.#connection?.send(lacking ? { ...fallback, ref } : request.text);
  }

  answer(frame: Answer): void {
    const request = this.#sent.get(frame.ref);
    if (!request) return;
    if (frame.type === "ERROR" && frame.code === "unavailable" && request.kind === "durable") {
      // Only a new connection can resend it ahead of those that followed.
      this.#connection?.fail(errorIn(frame));
      return;
    }
    this.#sent.delete(frame.ref);
    this.#sentBytes -= request.bytes;
    request.settle(frame.type === "ERROR" ? errorIn(frame) : frame);
  }

  attach(connection: Connection, { limits }: Welcome): void {
    this.#connection = connection;
    this.#limits = { ...OWN_LIMITS };
    for (const name of Object.keys(OWN_LIMITS) as (keyof Limits)[]) {
      this.#limits[name] = Math.min(limits?.[name] || Infinity, OWN_LIMITS[name]);
    }
    for (const request of this.#waiting) {
      // A hidden tab's timer may be a minute late.
      if (request.expiry && now() > request.expiry.at) this.#expire(request);
      clearTimeout(request.expiry?.timer);
      request.expiry = undefined;
    }
    this.flush();
  }

  detach(): void {
    const again: Request[] = [];
    for (const request of this.#sent.values()) {
      if (request.abandoned || (request.kind !== "durable" && request.kind !== "repeatable")) {
        request.settle(new GaplessError("unavailable", "the connection was lost before the answer; try again"));
      } else {
        again.push(request);
        this.#waitingBytes += request.bytes;
      }
    }
    for (const request of this.#waiting) this.#startExpiry(request);
    this.#waiting = new Set([...again, ...this.#waiting]);
    this.#connection = undefined;
    this.#sent.clear();
    this.#sentBytes = 0;
  }

  end(failure: Error): void {
    this.#failure = failure;
    for (const request of [...this.#sent.values(), ...this.#waiting]) request.settle(failure);
    this.#sent.clear();
    this.#waiting.clear();
  }
}

export function toJSON(value: unknown, what: string): string {
  let problem: unknown = `it is ${typeof value}`;
  try {
    const text: string | undefined = JSON.stringify(value);
    if (text) return text;
  } catch (error) {
    problem = error;
  }
  throw badRequest(`${what} cannot be written as JSON (${problem}); pass a value that JSON.stringify takes`);
}
