import { SHARED_GRACE_MS, type Timer } from "./timing.js";

/** The fields that JOIN and LEAVE share. */
export interface SessionFields {
  stream?: string | undefined;
  session?: string | undefined;
  member?: string | undefined;
}

/** A shared connection, as its sessions see it. */
export interface Carrier {
  /** Names the relay and the subject. */
  readonly scope: string;
  /** Sends a LEAVE of its own, unless it has ended. */
  endSession(fields: SessionFields): void;
}

interface Held {
  fields: SessionFields;
  /** The tab that joined last. */
  tab: object;
  carriers: Set<Carrier>;
  timer?: Timer;
}

/**
 * The presence sessions of all of a worker's tabs.
 *
 * The relay ends a connection's sessions when it closes, but a shared connection outlives its tabs. So the worker stands
 * in for that, with a grace of its own: a reloaded page has joined by then, and a tab that merely reconnected has taken
 * its session back. It may have done so on another connection, as it does when its rights change. A LEAVE on the old
 * one would end the session on both, so that is sent only when the session really ends.
 */
export class SharedSessions {
  readonly #held = new Map<string, Held>();

  join(carrier: Carrier, tab: object, { stream, session, member }: SessionFields): void {
    const fields = { stream, session, member };
    const key = keyOf(carrier, fields);
    const { carriers = new Set<Carrier>(), timer } = this.#held.get(key) ?? {};
    clearTimeout(timer);
    this.#held.set(key, { fields, tab, carriers: carriers.add(carrier) });
  }

  /** Notes a tab's own LEAVE, which goes to this carrier. */
  leave(carrier: Carrier, fields: SessionFields): void {
    const key = keyOf(carrier, fields);
    this.#held.get(key)?.carriers.delete(carrier);
    this.#end(key);
  }

  tabGone(tab: object): void {
    for (const [key, held] of this.#held) {
      if (held.tab === tab) held.timer ??= setTimeout(() => this.#end(key), SHARED_GRACE_MS);
    }
  }

  carrierGone(carrier: Carrier): void {
    for (const [key, { carriers }] of this.#held) {
      if (carriers.delete(carrier) && carriers.size === 0) this.#end(key);
    }
  }

  #end(key: string): void {
    const held = this.#held.get(key);
    if (!held) return;
    this.#held.delete(key);
    clearTimeout(held.timer);
    for (const carrier of held.carriers) carrier.endSession(held.fields);
  }
}

const keyOf = ({ scope }: Carrier, { stream, session, member }: SessionFields) =>
  JSON.stringify([scope, stream, session, member]);
