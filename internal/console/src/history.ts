import type { GaplessEvent, Page } from "served:client.js";
import { hasCode } from "./explain.js";
import { get, type Query } from "./relay.js";

/** An event whose data is the JSON text that was stored. */
export type TextEvent = GaplessEvent<string>;

/** A page may be empty although more follow, so one load reads up to this many. */
const LOAD_PAGES = 50;

export interface Stretch {
  events: TextEvent[];
  more: boolean;
  /** The id from which to go on. */
  next: number;
}

/** A History reads the stored events of some patterns. With `allowed`, it takes the part of them that may be read. */
export class History {
  constructor(
    readonly patterns: string[],
    readonly allowed: boolean,
  ) {}

  /** Newest first. */
  before(id: number, count: number): Promise<Stretch> {
    return this.#load({ before: id, reverse: true }, count, (next) => ({ before: next, reverse: true }));
  }

  /** Oldest first. If retention has passed the start, it begins with what is kept. */
  async from(start: { after: number } | { since: string }, count: number): Promise<Stretch> {
    const skipping = { skip_removed: this.allowed || undefined }; // a relay offers both or neither
    const onward = (next: number) => ({ after: next, ...skipping });
    try {
      return await this.#load({ ...start, ...skipping }, count, onward);
    } catch (error) {
      if (!hasCode(error, "cursor_expired")) throw error;
      return this.#load({}, count, onward);
    }
  }

  async event(id: number): Promise<TextEvent | undefined> {
    return (await this.before(id + 1, 1)).events.find((event) => event.id === id);
  }

  async #load(first: Query, count: number, onward: (next: number) => Query): Promise<Stretch> {
    const stretch: Stretch = { events: [], more: true, next: 0 };
    for (let pages = 0; stretch.more && stretch.events.length < count && pages < LOAD_PAGES; pages++) {
      const page = await get<Page<string>>("v1/events", {
        ...(pages === 0 ? first : onward(stretch.next)),
        stream: this.patterns,
        allowed: this.allowed || undefined,
        limit: count - stretch.events.length,
      });
      stretch.events.push(...page.events);
      stretch.more = page.more;
      stretch.next = Number.parseInt(page.next, 10);
    }
    return stretch;
  }
}
