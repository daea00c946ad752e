// How the package's other entry points reach a client's session, so that the main one need not hold their code.
import type { badRequest } from "./errors.js";
import type { Requests } from "./requests.js";
import type { errorIn, Frame } from "./wire.js";

/** A registered symbol, since the modules that a relay serves are bundled apart and share no variable. */
export const INTERNALS = Symbol.for("gapless.internals");

/** What a feature hears of the client's connections. Each is called at that very moment, and must not throw. */
export interface Extension {
  /** A connection is ready, and the unanswered requests have been sent on it. */
  onConnect?(): void;
  /** A frame that is no answer, no heartbeat, and of no subscription. */
  onFrame?(frame: Frame): void;
  /** The connection was lost, or an attempt at one failed. */
  onDisconnect?(cause: Error): void;
  /** The client is about to end. What is sent now still goes out, but gets no answer. */
  onClose?(cause: Error): void;
}

export interface Internals {
  submit: Requests["submit"];
  /** Makes an error of the client's own class, which `instanceof` finds. */
  badRequest: typeof badRequest;
  errorIn: typeof errorIn;
  /** A feature adds and deletes its own. */
  extensions: Set<Extension>;
  /** Sends a frame ahead of the requests that wait, or drops it if there is no connection. */
  send(frame: object): void;
  /** Throws if the client has ended, or the frame is too large to send. */
  checkFrame(frame: object): void;
  /** Whether the relay listed a feature, or undefined if there is no connection. */
  hasFeature(feature: string): boolean | undefined;
  /** Sends a heartbeat, and replaces the connection if nothing comes back in time. */
  probe(): void;
  /** Returns a `ref` or `sub` for such a frame. */
  nextNumber(): number;
  /** Ends the backoff, if the client is waiting to reconnect. */
  reconnectNow(): void;
}

export function internalsOf(client: unknown): Internals {
  const internals = (client as { [INTERNALS]?: Internals } | undefined)?.[INTERNALS];
  if (internals) return internals;
  throw new TypeError("the first argument is not a Gapless client of this version; pass what connect resolved with");
}
